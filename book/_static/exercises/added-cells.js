// Cells that the learner added in a notebook. They come with an import, and leave with an export.
import { button, element } from "../dom.js";
import { live, setText } from "./parts.js";
import { addedCells, codeCells, removeAdded, saveAdded } from "./work.js";

/** Show them beside their exercises' `panels`, or after `last`, the page's last cell. */
export function showAddedCells(set, panels, last) {
  const holders = new Map([["null false", element("div")]]);
  last.after(holders.get("null false"));
  for (const { exercise, cell, element: panel } of panels) {
    const [above, below] = [element("div"), element("div")];
    cell.element.before(above);
    panel.after(below);
    holders.set(`${exercise.id} true`, above).set(`${exercise.id} false`, below);
  }
  const views = new Map();
  live(() => {
    const cells = addedCells(set);
    for (const [id, view] of views) {
      if (cells.some((cell) => cell.id === id)) continue;
      view.element.remove();
      views.delete(id);
    }
    const labels = new Map(codeCells(set).map((cell) => [cell.id, cell.label]));
    for (const cell of cells) {
      if (!views.has(cell.id)) {
        const panel = panels.find(({ exercise }) => exercise.id === cell.beside);
        views.set(cell.id, viewOf(set, cell, () => panel?.check()));
        const holder = holders.get(`${cell.beside} ${cell.above}`) ?? holders.get("null false");
        holder.append(views.get(cell.id).element);
      }
      views.get(cell.id).show(cell, labels.get(cell.id));
    }
  });
}

function viewOf(set, cell, onRun) {
  const [caption, body] = [element("span"), element("div", { class: "tokenbook-editor" })];
  const remover = button("Remove", () => {
    if (confirm("Remove this cell? That cannot be undone.")) removeAdded(set, cell.id);
  });
  const listing = body.appendChild(element("pre"));
  let editor = null;
  if (cell.type === "code") {
    import("../vendor/editor.js").then(({ createEditor }) => {
      const onChange = () =>
        editor.text !== cell.source && saveAdded(set, { ...cell, source: editor.text });
      listing.remove();
      editor = createEditor(body, { text: cell.source, label: "An added cell", onChange, onRun });
    });
  }
  const bar = element("div", { class: "exercise-bar" }, caption, remover);
  return {
    element: element("div", { class: "exercise-added mathjax_ignore" }, bar, body),
    show(latest, label) {
      cell = latest;
      const role = label ? `${label}. It runs when an answer needs it.` : "A note of yours.";
      setText(caption, role);
      if (!editor) setText(listing, cell.source);
      else if (editor.text !== cell.source) editor.text = cell.source;
    },
  };
}
