// Follows a link within the app as the Back button would, which spares loading the whole app again.
document.addEventListener("click", (event) => {
  const link = event.target.closest(".clbench a[href]");
  if (!link || link.origin !== location.origin || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.hash) return Object.assign(document.getElementById(link.hash.slice(1)), { open: true }).scrollIntoView();
  if (link.href === location.href) return;
  const leavesPage = link.pathname !== location.pathname;
  history.pushState({}, "", link.href);
  dispatchEvent(new PopStateEvent("popstate"));
  if (leavesPage) document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
});
