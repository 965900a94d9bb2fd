// Which terms of the glossary, and which command, a query asks about.

import { element } from "./dom.js";

const MOST_TERMS = 5;
const UNIT = /\p{Script=Han}|\p{Number}+|[^\P{Letter}\p{Script=Han}]+/gu;

/** One spelling for a word's singular and plural, British and American. It need not be a word. */
function plain(word) {
  return word
    .replace(/^(..+)(?<!s)s$/, "$1")
    .replace(/(?<=..)ie$/, "y")
    .replace(/(?<=ch|sh|ss|x)e$/, "")
    .replace(/^(bia|len)se$/, "$1")
    .replace(/(?<=...)iz(?=e|a|ing)/, "is");
}

/** Words, numbers and Chinese characters, whatever their case, width and punctuation. */
function units(text) {
  return text.normalize("NFKC").toLowerCase().match(UNIT) ?? [];
}

/** `key` is the text run together, and `edges` the places in it between one unit and the next. */
function spelling(text) {
  const edges = new Set([0]);
  let key = "";
  for (const unit of units(text)) edges.add((key += plain(unit)).length);
  return { key, edges, letters: units(text).join("") };
}

/** Where `part` lies in `whole` as a run of whole units, or -1. */
function position(part, whole) {
  let at = -1;
  do at = whole.key.indexOf(part.key, at + 1);
  while (at >= 0 && !(whole.edges.has(at) && whole.edges.has(at + part.key.length)));
  return at;
}

let loading = null;

function load() {
  loading ??= fetch(new URL("search-terms.json", import.meta.url))
    .then((response) => response.json())
    .then(({ terms, commands, usage }) => ({
      names: terms.flatMap((term) =>
        term.names.map((name, order) => ({ term, order, ...spelling(name) })),
      ),
      titles: terms.flatMap((term) =>
        [term.title, term.chinese].map((title) => ({ term, order: -1, ...spelling(title) })),
      ),
      commands,
      usage: new Map(Object.entries(usage)),
    }))
    .catch((error) => {
      loading = null;
      throw error;
    });
  return loading;
}

/** The terms that are called just this. Several may be, and then the closest spelling leads. */
function called(asked, names) {
  const singular = asked.letters.replace(/s$/, "");
  const differs = (name) => Number(name.letters !== asked.letters);
  return names
    .filter((name) => name.key === asked.key || !differs(name) || singular === name.letters)
    .sort((a, b) => differs(a) - differs(b) || a.order - b.order);
}

/** The names that the query begins, or is a part of: "hallu", or "cache" for "KV cache". */
function completing(asked, names) {
  if (/^[a-z\d]?$/.test(asked.key)) return [];
  const begun = (name) => name.letters.startsWith(asked.letters);
  return names
    .filter((name) => begun(name) || position(asked, name) >= 0)
    .sort((a, b) => (a.order > 1) - (b.order > 1) || a.key.length - b.key.length);
}

/** The names in a longer query, leaving out one that is only a part of another. */
function mentioned(asked, names, query) {
  const words = () => new Intl.Segmenter("zh", { granularity: "word" }).segment(query);
  // A single character such as 值 is more often a part of some other word.
  const alone = ({ key }) => key.length > 1 || [...words()].some(({ segment }) => segment === key);
  const found = names.filter((name) => position(name, asked) >= 0 && alone(name));
  return found
    .filter((name) => !found.some(({ key }) => key !== name.key && key.includes(name.key)))
    .sort((a, b) => a.term.spread - b.term.spread || b.key.length - a.key.length);
}

/**
 * `exact`: the terms or the command that the query names. `related`: terms that it may mean.
 * `subject`: the term that it is about, if any. `usage`: word stems' counts, by chapter.
 */
export async function lookUp(query) {
  const { names, titles, commands, usage } = await load();
  const asked = spelling(query);
  if (!asked.key) return { exact: [], related: [], usage };
  const terms = (found) => [...new Set(found.map((name) => name.term))];
  const exact = terms(called(asked, [...titles, ...names]));
  const isCode = /^\w+[_.][\w.]+$/.test(query); // `max_tokens` is no question about tokens
  const within = isCode ? [] : mentioned(asked, names, query);
  const related = terms([...completing(asked, names), ...within])
    .filter((term) => !exact.includes(term))
    .slice(0, Math.max(0, MOST_TERMS - exact.length));
  const [first, second] = units(query);
  const command = `tokenbook ${first === "tokenbook" ? second : units(query).join(" ")}`;
  const subject = exact[0] ?? within[0]?.term;
  exact.push(...commands.filter(({ title }) => title === command));
  return { exact, related, subject, usage };
}

/** A list item with one link, to the section that teaches the term or describes the command. */
export function termResult({ title, chinese, meaning, address, place }) {
  const link = element("a", { href: new URL(`../${address}`, import.meta.url) }, title);
  if (chinese) link.append(element("span", { lang: "zh" }, chinese));
  return element(
    "li",
    { class: "search-result search-term" },
    link,
    element("p", {}, meaning ?? "A command."),
    element("p", { class: "search-place" }, `${meaning ? "Chapter" : "Manual:"} ${place}`),
  );
}
