// The code cells of a notebook's page. Whatever edits or runs them shares one editor for each.

const described = document.getElementById("tokenbook-notebook");
const notebook = described ? JSON.parse(described.textContent) : { path: null, cells: [] };

/** The address of the site's top folder. */
export const siteRoot = new URL("..", import.meta.url);
/** Such as "exercises/02_bpe.ipynb", or null if this page is no notebook. */
export const notebookPath = notebook.path;

/**
 * A cell sends "change" when its source changes, and "run" on Shift+Enter in its editor.
 * `marks` is nbgrader's metadata, `original` the source as published, `element` its div.cell.
 */
class Cell extends EventTarget {
  #source;
  #editor = null;
  #loading = null;

  constructor({ id, source, marks }, number) {
    super();
    this.id = id;
    this.marks = marks;
    this.original = this.#source = source;
    this.label = `Code cell ${number}`;
    this.element = document.getElementById(`cell-${id}`);
  }

  get source() {
    return this.#source;
  }

  set source(text) {
    if (text === this.#source) return;
    if (this.#editor) this.#editor.text = text;
    else this.#changed(text);
  }

  #changed(text) {
    this.#source = text;
    this.dispatchEvent(new Event("change"));
  }

  /** Swap the listing for an editor, once. Resolves to the editor. */
  edit() {
    this.#loading ??= import("./vendor/editor.js").then(({ createEditor }) => {
      const holder = document.createElement("div");
      holder.className = "tokenbook-editor tex2jax_ignore mathjax_ignore";
      this.element.querySelector(".cell_input").replaceChildren(holder);
      this.#editor = createEditor(holder, {
        text: this.#source,
        label: this.label,
        onChange: () => this.#changed(this.#editor.text),
        onRun: () => this.dispatchEvent(new Event("run")),
      });
      return this.#editor;
    });
    return this.#loading;
  }
}

export const cells = notebook.cells.map((cell, index) => new Cell(cell, index + 1));
