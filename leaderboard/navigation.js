// The server writes a choice into the address only once it has drawn the page. Until then, its widget has it.
const CHOSEN_IN = {
  board: (widget) => {
    const titlesAndKeys = decodeURIComponent(document.querySelector("[data-boards]").dataset.boards);
    return new Map(JSON.parse(titlesAndKeys)).get(widget.querySelector("input").value);
  },
  view: (widget) => widget.querySelector("[aria-checked=true]")?.textContent,
};
const widgetOf = (key) => document.querySelector(`[class*=st-key-${key}]`);
const touched = new Set();
for (const kind of ["pointerdown", "keydown"]) {
  const note = ({ target }) => Object.keys(CHOSEN_IN).forEach((key) => widgetOf(key)?.contains(target) && touched.add(key));
  document.addEventListener(kind, note, true);
}
addEventListener("popstate", () => touched.clear()); // Now the address is ahead of the widgets.

function chosen(key) {
  const widget = touched.has(key) && widgetOf(key);
  return (widget && CHOSEN_IN[key](widget)) || new URL(location).searchParams.get(key);
}

// Follows a link within the app as the Back button would, which spares loading the whole app again.
document.addEventListener("click", (event) => {
  const link = event.target.closest(".clbench a[href]");
  if (!link || link.origin !== location.origin || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const [here, there] = [new URL(location), new URL(link.href)];
  for (const key of link.dataset.keeps?.split(" ") ?? []) {
    if (chosen(key)) there.searchParams.set(key, chosen(key));
  }
  if (there.href === here.href) return;
  history.pushState({}, "", there);
  dispatchEvent(new PopStateEvent("popstate"));
  if (there.pathname !== here.pathname) document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
});
