// On a narrow screen the two lists of contents are drawers, which the theme leaves open on a choice.
for (const drawer of document.querySelectorAll("dialog[id$='-sidebar-modal']")) {
  drawer.addEventListener("click", ({ target }) => target.closest("a[href]") && drawer.close());
}
