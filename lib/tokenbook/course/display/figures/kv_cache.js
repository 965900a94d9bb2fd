// Step through one generation, and see which slots of the cache are computed, kept or masked.
// data: {tokens, prompt, layers, steps}. `tokens` is the prompt, of `prompt` tokens, and then the
// reply. steps[step][layer] is {keys, values}, each a few numbers from -1 to 1 for every slot.

const last = data.steps.length - 1;
const step = slider(
  "Step",
  { min: 0, max: last, value: 0, format: (n) => (n ? `decode ${n}` : "prefill") },
  draw,
);
const layer = menu("Layer", data.layers, draw);
const method = menu("Loop", ["with the cache", "naive"], draw);
const summary = statusLine();
const body = element("tbody");
const headings = ["slot", "token", "key", "value", "this step"];
const head = element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)));
root.append(
  element("div", { class: "controls" }, step.node, layer.node, method.node),
  summary,
  element("table", {}, element("thead", {}, head), body),
  element("p", { class: "muted" }, "Green is above zero and purple below. Darker is larger."),
);

/** A vector as a row of tinted squares. */
function strip(numbers) {
  const squares = numbers.map((number) => {
    const square = element("span");
    square.style.background = number > 0 ? "var(--green)" : "var(--purple)";
    square.style.opacity = Math.sqrt(Math.abs(number));
    return square;
  });
  const label = numbers.join(", ");
  return element("div", { class: "strip", role: "img", "aria-label": label }, ...squares);
}

function draw() {
  const n = step.value;
  const naive = method.value === 1;
  const held = data.prompt + n;
  const firstComputed = naive || n === 0 ? 0 : held - 1;
  const { keys, values } = data.steps[n][layer.value];

  const rows = keys.map((key, slot) => {
    const used = slot < held;
    let [style, state] = ["unused", naive ? "" : "masked"];
    if (used && slot < firstComputed) [style, state] = ["kept", "read"];
    else if (used && n === 0) [style, state] = ["prefill", "computed"];
    else if (slot === held - 1) [style, state] = ["decode", "computed"];
    else if (used) [style, state] = ["again", "redone"];
    const cells = [
      String(slot),
      used ? element("span", { class: "token" }, data.tokens[slot]) : "",
      ...[key, values[slot]].map((numbers) => (used || !naive ? strip(numbers) : "")),
      state,
    ];
    return element("tr", { class: style }, ...cells.map((cell) => element("td", {}, cell)));
  });
  body.replaceChildren(...rows);

  const computed = held - firstComputed;
  const total = naive ? ((n + 1) * (data.prompt + held)) / 2 : held;
  summary.replaceChildren(
    `The model runs on ${computed} of ${held} tokens, and chooses `,
    element("span", { class: "token" }, data.tokens[held]),
    `. Tokens run so far: ${total}.`,
  );
}

draw();
