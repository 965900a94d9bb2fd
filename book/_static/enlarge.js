// A figure enlarges on a tap, a click or Enter. That includes one which a kernel draws later.

import { button, element } from "./dom.js";

const IMAGES = "img:not(a img, button img, .cm-editor img)";
// A drawing that is part of the page may hold links, so it cannot be made a button as a whole.
const DRAWINGS = ".tokenbook-map, .cell_output svg:not(button svg)";
const DIAGRAM_WIDTH = 640; // what the book's diagrams are drawn for, if a file gives no size

const main = document.getElementById("main-content");

function enlarge(figure, tap) {
  const shown = figure.getBoundingClientRect();
  const fitting = Math.min(innerWidth, ((innerHeight - 64) * shown.width) / shown.height) - 32;
  // At its own size or more, a figure's text is as large as it was meant to be.
  const width = Math.max(figure.naturalWidth ?? 0, DIAGRAM_WIDTH, shown.width, fitting);
  const height = (width * shown.height) / shown.width;
  const copy = figure.matches(IMAGES)
    ? element("img", { src: figure.currentSrc, alt: figure.alt })
    : figure.cloneNode(true);
  Object.assign(copy.style, { width: `${width}px`, height: `${height}px` });

  const view = element("div", { tabindex: 0, role: "group", "aria-label": "Figure" }, copy);
  const hint = element("span", {}, width > innerWidth ? "Drag to see the rest." : "");
  const bar = element("header", {}, hint, button("Close", () => dialog.close()));
  const dialog = element("dialog", { class: "enlarged", "aria-label": "Enlarged figure" }, bar, view);
  view.addEventListener("click", () => dialog.close());
  // Sphinx takes Escape for itself, which would keep the dialog open.
  dialog.addEventListener("keydown", ({ key }) => key === "Escape" && dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  view.focus();
  if (tap) {
    view.scrollLeft = ((tap.clientX - shown.left) / shown.width) * width - view.clientWidth / 2;
    view.scrollTop = ((tap.clientY - shown.top) / shown.height) * height - view.clientHeight / 2;
  }
}

function offer() {
  for (const figure of main.querySelectorAll(`${IMAGES}:not([aria-haspopup])`)) {
    Object.assign(figure, { tabIndex: 0, role: "button", ariaHasPopup: "dialog" });
  }
}

offer();
new MutationObserver(offer).observe(main, { childList: true, subtree: true });
main.addEventListener("click", (event) => {
  const figure = event.target.closest(`${IMAGES}, ${DRAWINGS}`);
  if (figure && !event.target.closest("a")) enlarge(figure, event);
});
main.addEventListener("keydown", (event) => {
  if (event.target.matches(IMAGES) && ["Enter", " "].includes(event.key)) {
    event.preventDefault();
    enlarge(event.target);
  }
});
