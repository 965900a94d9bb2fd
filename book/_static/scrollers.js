// A phone draws no scroll bar. So whatever is cut off at a side is marked there, and takes the focus.

import { element } from "./dom.js";

const SCROLLERS = [
  "pre",
  ".pst-scrollable-table-container",
  ".math > mjx-container",
  ".cell_output .output",
  ".cell_output [style*='overflow-x']",
  ".cm-scroller",
].join();
// These have a tab stop of their own.
const FOCUSABLE = "mjx-container[tabindex], .cm-scroller";

const main = document.getElementById("main-content");

/** The sides at which there is more to see. A pixel or two is only rounding. */
function hiddenSides(scroller) {
  const { scrollLeft, scrollWidth, clientWidth } = scroller;
  const sides = { left: scrollLeft, right: scrollWidth - clientWidth - scrollLeft };
  const cut = Object.keys(sides).filter((side) => sides[side] > 2);
  return cut.length && /auto|scroll/.test(getComputedStyle(scroller).overflowX) ? cut : [];
}

/** The marks would scroll away with the content, so they are drawn by a frame of the same size. */
function frameOf(scroller) {
  const parent = scroller.parentElement;
  if (parent.matches(".highlight, .math, .cm-editor, .scroll-frame")) return parent;
  const [frame, { scrollLeft }] = [element("div", { class: "scroll-frame" }), scroller];
  scroller.replaceWith(frame);
  frame.append(scroller);
  scroller.scrollLeft = scrollLeft;
  return frame;
}

function mark(scroller, sides) {
  if (sides.length) frameOf(scroller).dataset.more = sides.join(" ");
  else delete scroller.parentElement.dataset.more;
  if (scroller.matches(FOCUSABLE)) return;
  if (sides.length) scroller.tabIndex = 0;
  else if (scroller.tabIndex === 0 && scroller.scrollHeight <= scroller.clientHeight + 2) {
    scroller.tabIndex = -1;
  }
}

let due = false;

/** Measure everything and then mark it, so that the page is laid out once. */
function markAll() {
  if (due) return;
  due = true;
  requestAnimationFrame(() => {
    due = false;
    const scrollers = Array.from(main.querySelectorAll(SCROLLERS));
    scrollers.map(hiddenSides).forEach((sides, i) => mark(scrollers[i], sides));
  });
}

new ResizeObserver(markAll).observe(main);
new MutationObserver(markAll).observe(main, { childList: true, subtree: true });
document.fonts.addEventListener("loadingdone", markAll);
main.addEventListener(
  "scroll",
  ({ target }) => target.matches(SCROLLERS) && mark(target, hiddenSides(target)),
  { capture: true },
);
