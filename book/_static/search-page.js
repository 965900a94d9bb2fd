// The search page: the sections that teach a term, and then the pages that Sphinx's index finds.
/* global Search, Stemmer */

import { element } from "./dom.js";
import { lookUp, termResult } from "./search-terms.js";

const EXCERPT_CHARACTERS = 220;
const NOT_TEXT = "script, style, nav, iframe, .headerlink, .tokenbook-origin";
const KINDS = [
  ["chapters/", "Chapter"],
  ["book/manual/api", "API"],
  ["book/manual/", "Manual"],
  ["exercises/solutions/", "Solutions"],
  ["exercises/", "Exercises"],
  ["", "Reference"],
];
const ORDER = ["Chapter", "Manual", "Exercises", "Reference", "API", "Solutions"];

const kindOf = (page) => KINDS.find(([folder]) => page.startsWith(folder))[1];
const chapterOf = (page) => Number(/^chapters\/(\d+)/.exec(page)?.[1]);

/** The index holds Chinese as pairs of neighbouring characters. */
function inPairs(query) {
  const pairs = (run) => Array.from(run.slice(1), (second, i) => run[i] + second).join(" ") || run;
  return query.replace(/[\u3400-\u9fff]+/g, (run) => ` ${pairs(run)} `);
}

/** What Sphinx finds. A hit is a name of the API, a heading, or a page that has all the words. */
function hits(query) {
  const [, stems, excluded, words, names] = Search._parseQuery(inPairs(query));
  // Sphinx would mark the words on the next page that opens, even inside formulas, breaking them.
  localStorage.removeItem("sphinx_highlight_terms");
  return Search._performSearch(query, stems, excluded, words, names).map(
    ([page, title, anchor, isName, score]) => ({ page, title, anchor, isName, score, stems, words }),
  );
}

/** The names of the API that are exactly the query: `Engine`, `tokenbook.load`, `fit()`. */
function apiNames(query) {
  const parts = query.replace(/^[`"'“]|(\(.*\))?[`"'”]?$/g, "").toLowerCase().split(".");
  const is = (full) => full.at(-1) === parts.at(-1) && parts.every((part) => full.includes(part));
  return Search.performObjectSearch(parts.at(-1), new Set())
    .filter(([, name]) => is(name.toLowerCase().split(".")))
    .filter(([, name]) => !(/^[a-z]+$/.test(query) && /[A-Z]/.test(name))) // "cost" is not Bill.cost
    .map(([page, title, anchor]) => ({ page, title, anchor, isName: true, words: new Set() }));
}

/** The chapter that "8", "chapter 8" or "第8章" names, as a hit. */
function numbered(query) {
  const number = Number(/^(?:ch(?:apter)?\.?|第)?\s*(\d+)\s*章?$/i.exec(query)?.[1]);
  const pages = Search._index.docnames.filter((page) => chapterOf(page) === number);
  return pages.map((page) => ({ page, anchor: "", words: new Set() }));
}

/** Each page once, best first. */
function rankedPages(query, { exact, subject, usage }) {
  const found = hits(query);
  // The chapters say "hallucination" for 幻觉, and "rotary positions" for RoPE.
  if (subject && (exact.length || !found.length)) found.push(...hits(subject.names[0]));
  const uses = (stem, page) => Math.log1p(usage.get(stem)?.[chapterOf(page)] ?? 0);
  const criteria = [
    ({ page }) => query.startsWith("--") && kindOf(page) === "Manual", // a command's flag
    ({ page }) => -ORDER.indexOf(kindOf(page)),
    ({ page }) => Boolean(subject?.address.startsWith(`${page}.`)),
    ({ anchor, isName }) => Boolean(anchor) && !isName, // a heading
    ({ page, stems }) => [...stems].reduce((sum, stem) => sum + uses(stem, page), 0),
    ({ score }) => score,
  ];
  found.sort(
    (a, b) => criteria.map((of) => of(b) - of(a)).find(Boolean) ?? a.page.localeCompare(b.page),
  );
  const seen = new Set();
  return found.filter(({ page }) => !seen.has(page) && seen.add(page));
}

/** Having all the words counts for more than having one of them often, and prose more than code. */
function relevance(node, starts) {
  const prose = node.matches("p") ? [node] : Array.from(node.querySelectorAll("p, h1, h2, h3"));
  const said = prose.map((part) => part.textContent.toLowerCase()).join(" ");
  const all = node.textContent.toLowerCase();
  const uses = (start) => said.split(start).length - 1 + (all.includes(start) ? 0.3 : 0.001);
  return starts.reduce((sum, start) => sum + Math.log(uses(start)), 0);
}

/** The index knows only the page. Find the section on it that has most of the words. */
async function locate({ page, anchor, words }) {
  const html = await (await fetch(`${page}.html`)).text();
  const article = new DOMParser().parseFromString(html, "text/html").querySelector("article");
  for (const part of article.querySelectorAll(NOT_TEXT)) part.remove();
  const stemmer = new Stemmer();
  const starts = Array.from(words, (word) => stemmer.stemWord(word).replace(/(?<=..)i$/, ""));
  const best = (nodes) =>
    nodes.map((node) => [node, relevance(node, starts)]).sort((a, b) => b[1] - a[1])[0][0];

  const sections = Array.from(article.querySelectorAll("section[id], dl.py, tr[id]"));
  for (const section of sections) section.remove(); // which leaves each with its own text
  const idOf = (section) => section.id || section.querySelector("dt").id;
  const section = sections.find((one) => `#${idOf(one)}` === anchor) ?? best(sections);
  const heading = section.querySelector("h2, h3, h4, dt .descname, td")?.textContent;
  const passages = Array.from(section.querySelectorAll("p, pre, td"));
  const text = best(passages.length ? passages : [section]).textContent;
  const line = text.replace(/\\[()]/g, "").replace(/\s+/g, " "); // \( and \) enclose a formula
  return { id: idOf(section), heading, excerpt: excerpt(line, starts) };
}

/** The text round the first of the words, as strings and <mark>s. The words hold no punctuation. */
function excerpt(text, starts) {
  const word = new RegExp(`((?:${starts.join("|") || "(?!)"})[a-z]*)`, "i");
  const from = text.lastIndexOf(" ", text.search(word) - EXCERPT_CHARACTERS / 3) + 1;
  const to = from + EXCERPT_CHARACTERS;
  const shown = `${from ? "… " : ""}${text.slice(from, to)}${to < text.length ? "…" : ""}`;
  return shown.split(word).map((part, i) => (i % 2 ? element("mark", {}, part) : part));
}

function pageResult(hit) {
  const { docnames, titles } = Search._index;
  const [title, kind] = [titles[docnames.indexOf(hit.page)], kindOf(hit.page)];
  // Sphinx keeps its titles as HTML.
  const text = new DOMParser().parseFromString(hit.isName ? hit.title : title, "text/html");
  const link = element("a", { href: `${hit.page}.html${hit.anchor}` }, text.body.textContent);
  const [passage, place] = [element("p"), element("p", { class: "search-place" }, kind)];
  const item = element("li", { class: "search-result" }, link, passage, place);
  // A page is fetched only when its result comes into view.
  const observer = new IntersectionObserver(async (entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    const { id, heading, excerpt } = await locate(hit);
    if (!hit.isName) link.hash = id;
    if (heading && !hit.isName) place.append(` › ${heading}`);
    passage.append(...excerpt);
  });
  observer.observe(item);
  return item;
}

export async function results(typed) {
  const query = typed.normalize("NFKC").trim();
  const terms = await lookUp(query);
  const named = [...apiNames(query), ...numbered(query)];
  const pages = rankedPages(query, terms).filter(
    ({ page }) => !named.some((hit) => hit.page === page),
  );
  return [
    ...terms.exact.map(termResult),
    ...named.map(pageResult),
    ...terms.related.map(termResult),
    ...pages.map(pageResult),
  ];
}

// Sphinx looks words up in plain objects, where "constructor" would find a function.
const bare = Object.assign(Object.create(null), { hasOwnProperty: {}.hasOwnProperty });
for (const table of [Search._index.terms, Search._index.titleterms]) {
  Object.setPrototypeOf(table, bare);
}

// Sphinx calls this with the query in the address, once the page has loaded.
Search.performSearch = async (query) => {
  const status = element("p", { class: "search-summary", role: "status" }, "Searching…");
  const list = element("ul", { class: "search-list" });
  document.getElementById("search-results").replaceChildren(status, list);
  list.append(...(await results(query)));
  const count = list.children.length;
  const glossary = element("a", { href: "book/glossary.html" }, "glossary");
  if (count) status.replaceChildren(`${count} ${count > 1 ? "results" : "result"} for “${query}”`);
  else status.replaceChildren(`Nothing for “${query}”. Try fewer words, or the `, glossary, ".");
};
