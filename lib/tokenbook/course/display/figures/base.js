// What every figure's script starts with: its data, its root element, and a few controls.
// Controls are native elements, so that they work by keyboard and with screen readers.
"use strict";

const root = document.getElementById("figure");
addEventListener("error", (event) => {
  if (!event.error) return; // a browser's notice, such as one about resizing, and no failure
  const why = `This figure could not be drawn from its data (${event.error.message}).`;
  root.prepend(element("p", { role: "alert" }, why));
});
const data = JSON.parse(document.getElementById("data").textContent);

/** An element. Children that are strings become text, never markup. */
function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function button(label, onClick) {
  const node = element("button", { type: "button" }, label);
  node.addEventListener("click", onClick);
  return node;
}

/** A labelled slider. Returns {node, value, set}; `set` moves it and calls `onChange`. */
function slider(label, { min, max, step = 1, value, format = String }, onChange) {
  const input = element("input", { type: "range", min, max, step, value });
  const shown = element("span", { class: "value" }, format(value));
  const changed = () => {
    shown.textContent = format(input.valueAsNumber);
    input.setAttribute("aria-valuetext", shown.textContent);
    onChange();
  };
  input.addEventListener("input", changed);
  return {
    node: element("label", { class: "control" }, element("span", {}, label), input, shown),
    get value() {
      return input.valueAsNumber;
    },
    set(to) {
      input.value = to;
      changed();
    },
  };
}

/** A labelled menu. Returns {node, value}, where `value` is the index of the choice. */
function menu(label, choices, onChange) {
  const select = element("select", {}, ...choices.map((text) => element("option", {}, text)));
  select.addEventListener("change", onChange);
  return {
    node: element("label", { class: "control" }, element("span", {}, label), select),
    get value() {
      return select.selectedIndex;
    },
  };
}

/** A line that screen readers announce when it changes. */
function statusLine() {
  return element("p", { class: "status", role: "status" });
}

// The site listens for this, and fits the frame to its contents.
new ResizeObserver(() => {
  parent.postMessage({ tokenbookHeight: Math.ceil(root.getBoundingClientRect().height) }, "*");
}).observe(root);
