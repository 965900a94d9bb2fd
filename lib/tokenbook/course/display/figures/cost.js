// The bill for one chat that only grows, by the rules of tokenbook.context.bill.
// data.prices maps each model's name to the fields of its Price.

const KINDS = { input: "input", cache_write: "cache writes", cache_read: "cache reads", output: "output" };
const total = (values) => values.reduce((sum, value) => sum + value, 0);
const whole = (value) => value.toLocaleString("en");

/** Each turn's tokens, by the price that they pay. */
function usages(price, { turns, system, message, reply, pause }) {
  const inBlocks = (tokens) => tokens - (tokens % price.block_size);
  const calls = [];
  let kept = 0;
  for (let turn = 0; turn < turns; turn++) {
    const prompt = system + message + turn * (message + reply);
    const cacheable = inBlocks(prompt);
    if (price.cache_read === null || cacheable < price.min_cached_tokens) {
      calls.push({ input: prompt, cache_write: 0, cache_read: 0, output: reply });
      continue;
    }
    const read = pause < (price.expiry ?? Infinity) ? kept : 0;
    calls.push({ input: prompt - cacheable, cache_write: cacheable - read, cache_read: read, output: reply });
    kept = price.caches_replies ? inBlocks(prompt + reply - 1) : cacheable;
  }
  return calls;
}

const charge = (price, kind, tokens) => (tokens * (price[kind] ?? price.input)) / 1e6;
const cost = (price, usage) => total(Object.keys(KINDS).map((kind) => charge(price, kind, usage[kind])));

function column(price, usage, plain, tallest) {
  const part = (kind) =>
    element("span", { class: kind, style: `height:${(100 * charge(price, kind, usage[kind])) / tallest}%` });
  const parts = ["output", "input", "cache_write", "cache_read"].map(part);
  const tick = element("span", { class: "plain", style: `bottom:${(100 * plain) / tallest}%` });
  return element("span", { class: "column" }, ...parts, tick);
}

function row(price, kind, calls) {
  const tokens = total(calls.map((usage) => usage[kind]));
  return element(
    "tr",
    {},
    element("th", { scope: "row" }, element("span", { class: `swatch ${kind}` }), KINDS[kind]),
    element("td", {}, whole(tokens)),
    element("td", {}, charge(price, kind, tokens).toFixed(4)),
  );
}

function rules(price) {
  const source = `${price.example ? "Example prices" : "Prices"}${price.date ? ` of ${price.date}` : ""}`;
  if (price.cache_read === null) return `${source}. There is no cache.`;
  const life = price.expiry === null ? "for ever" : `for ${whole(price.expiry)} s`;
  const least = Math.max(price.min_cached_tokens, price.block_size);
  return `${source}. Prefixes of ${whole(least)} tokens or more are kept ${life}.`;
}

function draw() {
  const [name, price] = Object.entries(data.prices)[modelMenu.value];
  const chat = Object.fromEntries(Object.entries(sliders).map(([key, control]) => [key, control.value]));
  const calls = usages(price, chat);
  const paid = calls.map((usage) => cost(price, usage));
  const plain = usages({ ...price, cache_read: null }, chat).map((usage) => cost(price, usage));
  const tallest = Math.max(...paid, ...plain) || 1;
  scale.textContent = `Each turn's cost, up to ${tallest.toPrecision(2)} ${price.currency}. A black tick is its cost with no cache.`;
  chart.replaceChildren(...calls.map((usage, i) => column(price, usage, plain[i], tallest)));
  head.replaceChildren(...["kind", "tokens", price.currency].map((text) => element("th", { scope: "col" }, text)));
  body.replaceChildren(...Object.keys(KINDS).map((kind) => row(price, kind, calls)));
  summary.textContent =
    `With “${name}”, this chat costs ${total(paid).toFixed(4)} ${price.currency}. ` +
    `With no cache it would cost ${total(plain).toFixed(4)}.`;
  note.textContent = rules(price);
}

const tokens = (label, min, max, step, value) => slider(label, { min, max, step, value, format: whole }, draw);
const sliders = {
  turns: slider("turns", { min: 1, max: 80, value: 40 }, draw),
  pause: slider("pause", { min: 0, max: 900, step: 10, value: 60, format: (s) => `${s} s` }, draw),
  system: tokens("system prompt", 0, 20000, 100, 400),
  message: tokens("each message", 10, 2000, 10, 100),
  reply: tokens("each reply", 10, 2000, 10, 200),
};
const modelMenu = menu("model", Object.keys(data.prices), draw);
const [head, body] = [element("tr"), element("tbody")];
const [scale, note] = [0, 1].map(() => element("p", { class: "muted key" }));
const chart = element("div", { class: "chart", "aria-hidden": "true" });
const summary = statusLine();

root.append(
  element("div", { class: "controls" }, ...[...Object.values(sliders), modelMenu].map((c) => c.node)),
  scale,
  chart,
  element("table", {}, element("thead", {}, head), body),
  summary,
  note,
);
draw();
