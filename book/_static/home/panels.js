// Drawing the machine. Its markup is in tokenbook/course/publishing/home_page.html.

import { element } from "../dom.js";
import { bytesPerToken } from "./transformer.js";

const BARS = 6;

export const part = (name) => document.getElementById(`machine-${name}`);
export const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

export function percent(probability) {
  if (probability > 0 && probability < 0.001) return "<0.1%";
  if (probability > 0.999 && probability < 1) return ">99.9%";
  return `${(100 * probability).toFixed(1)}%`;
}

/** A token's label for a screen reader, which would skip the marks or misname them. */
export function spoken(label) {
  return label.replaceAll("·", " space ").replaceAll("↵", " new line ").trim();
}

/** The prompt's tokens, the written ones, and a place for the next if one can come. */
export function drawTokens(tokenizer, prompt, written, open) {
  const chips = [...prompt, ...written].flatMap((id, i) => {
    const label = tokenizer.label(id);
    const kind = i < prompt.length ? "prefill" : "decode";
    const chip = element("span", { class: `machine-token ${kind}`, title: `token ${id}` }, label);
    return label.includes("↵") ? [chip, element("br")] : [chip];
  });
  if (open) chips.push(element("span", { class: "machine-next", "aria-hidden": "true" }, "?"));
  const box = part("tokens");
  box.replaceChildren(...chips);
  box.scrollTop = box.scrollHeight;
}

/** The rows are made once and then rewritten, so that the keyboard's focus stays on its row. */
export function makeBars(onPick) {
  const cells = () => [element("span", {}, element("span")), element("span", {}, element("i")), element("span")];
  const rows = Array.from({ length: BARS }, () => element("button", { type: "button" }, ...cells()));
  for (const row of rows) row.addEventListener("click", () => onPick(Number(row.value)));
  part("bars").replaceChildren(...rows, element("div", {}, ...cells()));
}

export function drawBars(tokenizer, logits, probabilities) {
  const ranked = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
  const others = ranked.slice(BARS);
  [...part("bars").children].forEach((row, i) => {
    const [name, bar, figure] = row.children;
    const ids = i < BARS ? [ranked[i]] : others;
    const probability = ids.reduce((sum, id) => sum + probabilities[id], 0);
    name.firstChild.textContent = i < BARS ? tokenizer.label(ids[0]) : counted(others.length, "other");
    bar.firstChild.style.width = `${100 * probability}%`;
    figure.textContent = percent(probability);
    if (i < BARS) {
      row.value = ids[0];
      row.ariaLabel = `${spoken(name.textContent)}, ${figure.textContent}`;
    }
  });
}

/** Light the row on which the draw fell, or none for `null`. */
export function markBar(token) {
  const rows = [...part("bars").children];
  const marked = rows.find((row) => row.value === String(token)) ?? rows.at(-1);
  for (const row of rows) row.classList.toggle("picked", token !== null && row === marked);
}

/** One square for each slot of the window, filled if the cache holds a token there. */
export function drawCache(config, prefill, decode) {
  const slots = part("slots");
  while (slots.children.length < config.window) slots.append(element("i"));
  const held = prefill + decode;
  [...slots.children].forEach((slot, i) => {
    slot.className = i < prefill ? "prefill" : i < held ? "decode" : "";
  });
  const each = bytesPerToken(config);
  // With no cache, each of the decode + 1 predictions would compute every token before it.
  const uncached = (decode + 1) * prefill + (decode * (decode + 1)) / 2;
  const work = decode
    ? `The model has processed ${counted(held, "token")}, each once. With no cache it would start ` +
      `over at every step, and would have processed ${uncached.toLocaleString("en")}.`
    : "Each square keeps what the model worked out for one token, so that a step computes only the newest.";
  part("saved").replaceChildren(
    element("b", { class: "prefill" }, `${counted(prefill, "token")} read (prefill)`),
    " + ",
    element("b", { class: "decode" }, `${decode} written (decode)`),
    `, at ${counted(each, "byte")} each, take ${counted(held * each, "byte")}. ${work}`,
  );
}
