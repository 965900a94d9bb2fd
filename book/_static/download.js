// A downloaded notebook installs Tokenbook from this site, whose address only the browser knows.
import { notebookPath, siteRoot } from "./cells.js";

const folder = new URL("notebooks/", siteRoot);

/** The published copy of a notebook such as "exercises/02_bpe.ipynb", with this site's address. */
export async function publishedNotebook(path) {
  const response = await fetch(new URL(path, folder), { cache: "no-cache" });
  if (!response.ok) throw new Error(`${path} could not be fetched (${response.status}).`);
  const notebook = await response.json();
  const install = notebook.cells.find((cell) => cell.id === "install");
  const address = `site=${JSON.stringify(folder.origin + folder.pathname)}`;
  install.source = install.source.map((line) => line.replace('site=""', () => address));
  return notebook;
}

/** An address from which a link can download `notebook`. */
export function notebookUrl(notebook) {
  const text = `${JSON.stringify(notebook, null, 1)}\n`;
  return URL.createObjectURL(new Blob([text], { type: "application/x-ipynb+json" }));
}

// Not on the click, which "Save link as" never sends.
const link = document.querySelector(".tokenbook-run a[download]");
if (link) {
  publishedNotebook(notebookPath).then(
    (notebook) => (link.href = notebookUrl(notebook)),
    () => {}, // the plain link still works
  );
}
