// Building parts of a page.

/** An element. Children that are strings become text, never markup. */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function button(label, onClick) {
  const node = element("button", { type: "button", class: "tokenbook-button" }, label);
  node.addEventListener("click", onClick);
  return node;
}
