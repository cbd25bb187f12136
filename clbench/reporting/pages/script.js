// Copy buttons, and tooltips for static charts. A page reads the same without them.
document.addEventListener("click", async (event) => {
  const button = event.target.closest(".clbench button.copy");
  if (!button) return;
  const [label, text] = button.children;
  try {
    await navigator.clipboard.writeText(text.textContent);
  } catch {
    // Browsers keep that interface from pages that are served over plain HTTP.
    const area = Object.assign(document.createElement("textarea"), { value: text.textContent });
    button.after(area);
    area.select();
    document.execCommand("copy");
    area.remove();
  }
  button.dataset.label ??= label.textContent;
  label.textContent = "Copied";
  setTimeout(() => (label.textContent = button.dataset.label), 1500);
});

document.addEventListener("mouseover", ({ target }) => {
  if (target.matches(".clbench .role-mark > [aria-label]") && !target.querySelector("title")) {
    const title = document.createElementNS(target.namespaceURI, "title");
    title.textContent = target.getAttribute("aria-label");
    target.append(title);
  }
});

addEventListener("beforeprint", () => document.querySelectorAll(".clbench details").forEach((d) => (d.open = true)));
