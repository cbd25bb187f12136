// Follows a link within the app as the Back button would, which spares loading the whole app again.
document.addEventListener("click", (event) => {
  const link = event.target.closest(".clbench a[href]");
  if (!link || link.origin !== location.origin || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const [here, there] = [new URL(location), new URL(link.href)];
  for (const key of link.dataset.keeps?.split(" ") ?? []) {
    if (here.searchParams.has(key)) there.searchParams.set(key, here.searchParams.get(key));
  }
  if (there.href === here.href) return;
  history.pushState({}, "", there);
  dispatchEvent(new PopStateEvent("popstate"));
  if (there.pathname !== here.pathname) document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
});
