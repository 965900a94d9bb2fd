// Edit two prompts, and see which blocks of the second are found in the cache that the first left.
// data: {examples}, each {name, first, second}. The matching is that of `BlockPool.match`.

const LONGEST = 1000;
// No model's vocabulary is here, so a rule stands in for it. The note under the figure states it.
const TOKEN = /\p{Script=Han}| ?(?:(?!\p{Script=Han})[\p{L}\p{M}])+|[^]/gu;
const STATES = {
  hit: "✓ hit",
  differs: "✗ miss",
  follows: "✗ after a miss",
  last: "has the last token",
  partial: "not full",
  stored: "stored",
};

const size = slider("Block size", { min: 1, max: 16, value: 4 }, draw);
const example = menu("Example", data.examples.map(({ name }) => name), choose);
const first = request("First request, which fills the cache");
const second = request("Second request");
const summary = statusLine();
root.append(
  element("div", { class: "controls" }, size.node, example.node),
  first.node,
  second.node,
  summary,
  element(
    "p",
    { class: "muted" },
    "Each full block shows its chained hash, and prefill reads the blue ones. A token here is a " +
      "word with the space before it, or any other single character, such as a digit or a " +
      "Chinese one. A real tokenizer cuts differently. " +
      `Each box takes up to ${LONGEST.toLocaleString("en")} characters.`,
  ),
);

/** A box to type a prompt in, with its blocks below. */
function request(title) {
  const box = element("textarea", { rows: 3, maxlength: LONGEST, spellcheck: false, dir: "auto" });
  box.addEventListener("input", draw);
  const list = element("ol", { class: "blocks", "aria-label": `Blocks: ${title}` });
  return { box, list, node: element("section", {}, element("label", {}, title, box), list) };
}

function choose() {
  first.box.value = data.examples[example.value].first;
  second.box.value = data.examples[example.value].second;
  draw();
}

/** FNV-1a, over the hash before and the block's tokens. It is only shown: the tokens decide. */
function chainHash(before, tokens) {
  let hash = 0x811c9dc5;
  for (const character of JSON.stringify([before, tokens])) {
    hash = Math.imul(hash ^ character.codePointAt(0), 0x01000193) >>> 0;
  }
  return hash;
}

function blocksOf(tokens) {
  const blocks = [];
  for (let start = 0; start < tokens.length; start += size.value) {
    const own = tokens.slice(start, start + size.value);
    const hash = chainHash(blocks.at(-1)?.hash ?? 0, own);
    blocks.push({ tokens: own, hash, full: own.length === size.value });
  }
  return blocks;
}

function card({ tokens, hash, full }, state) {
  const visible = (token) => token.replace(" ", "·").replace("\n", "↵").replace("\t", "⇥");
  const chips = tokens.map((token) => element("bdi", { class: "token" }, visible(token)));
  const name = full ? `#${hash.toString(16).padStart(8, "0").slice(0, 4)} ` : "";
  const caption = element("div", { class: "caption" }, element("code", {}, name), STATES[state]);
  return element("li", { class: state }, element("div", {}, ...chips), caption);
}

function draw() {
  const [old, sent] = [first, second].map(({ box }) => box.value.match(TOKEN) ?? []);
  const differing = sent.findIndex((token, i) => token !== old[i]);
  const shared = differing < 0 ? sent.length : differing;
  const sharedBlocks = Math.floor(shared / size.value);

  const blocks = blocksOf(sent);
  const states = blocks.map(({ full }, i) => {
    if (!full) return "partial";
    if (i < sharedBlocks) return i < blocks.length - 1 ? "hit" : "last";
    return i === sharedBlocks ? "differs" : "follows";
  });
  first.list.replaceChildren(...blocksOf(old).map((b) => card(b, b.full ? "stored" : "partial")));
  second.list.replaceChildren(...blocks.map((block, i) => card(block, states[i])));

  const cached = size.value * states.filter((state) => state === "hit").length;
  summary.textContent = sent.length
    ? `Tokens sent: ${sent.length}. Shared with the start of the first request: ${shared}. ` +
      `Found in the cache: ${cached} (${Math.round((100 * cached) / sent.length)}%). ` +
      `Read by prefill: ${sent.length - cached}.`
    : "The second request is empty. Type a prompt.";
}

choose();
