// The theme's search dialog (Ctrl+K) suggests terms as the reader types. Enter searches all pages.

import { element } from "./dom.js";

const dialog = document.getElementById("pst-search-dialog");
const input = dialog.querySelector("input");
const list = element("ul", { class: "search-list", "aria-label": "Suggestions" });
const everywhere = element("button", { class: "tokenbook-button" }, "Search all pages");
const panel = element("div", { class: "search-suggestions", hidden: "" }, list, everywhere);
dialog.append(panel);

input.addEventListener("input", async () => {
  const query = input.value;
  const { lookUp, termResult } = await import("./search-terms.js");
  const { exact, related } = await lookUp(query);
  if (query !== input.value) return;
  list.replaceChildren(...[...exact, ...related].map(termResult));
  panel.hidden = !query.trim();
});

everywhere.addEventListener("click", () => input.form.requestSubmit());

// A section of this same page is reached with no loading, which would leave the dialog over it.
list.addEventListener("click", ({ target }) => target.closest("a") && dialog.close());

dialog.addEventListener("keydown", (event) => {
  if (event.isComposing) return; // the keys are choosing Chinese characters
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) {
    const stops = [input, ...panel.querySelectorAll("a, button")];
    stops.at((stops.indexOf(event.target) + step) % stops.length).focus();
    event.preventDefault();
  } else if (event.key === "Escape") {
    dialog.close(); // Sphinx takes this key for itself when a link has the focus
  }
});
