// A reader's edits: kept in this browser across reloads, and carried into the workspace.
import { cells, notebookPath } from "../cells.js";
import { ask } from "./server.js";

// One entry for each cell, so that two tabs with the same page do not undo each other.
const key = (kind, cell) => `tokenbook:${kind}:${notebookPath}:${cell.id}`;

function read(kind, cell) {
  try {
    const { source } = JSON.parse(localStorage.getItem(key(kind, cell)));
    return typeof source === "string" ? source : cell.original;
  } catch {
    return cell.original;
  }
}

function write(kind, cell, source) {
  if (source === cell.original) localStorage.removeItem(key(kind, cell));
  else localStorage.setItem(key(kind, cell), JSON.stringify({ tokenbook_format: 1, source }));
}

/** The cells whose edits the browser had no room for. */
export const unsaved = new Set();

/** Bring back a cell's edit, and keep each later one. */
export function keepEdits(cell, onFailure) {
  const show = () => {
    cell.source = read("edit", cell);
    if (cell.source !== cell.original) cell.edit();
  };
  show();
  addEventListener("storage", (event) => event.key === key("edit", cell) && show());
  cell.addEventListener("change", () => {
    try {
      write("edit", cell, cell.source);
      unsaved.delete(cell);
    } catch {
      unsaved.add(cell);
      onFailure();
    }
  });
}

/** Make the workspace's copy. Resolves to its address, and the cells whose edits it did not take. */
export async function copyToWorkspace() {
  const edits = {};
  for (const cell of cells.filter(({ source, original }) => source !== original)) {
    edits[cell.id] = { source: cell.source, original: cell.original, carried: read("carried", cell) };
  }
  const { jupyter, refused } = await ask("tokenbook/copy", { path: notebookPath, edits });
  const sent = cells.filter(({ id }) => id in edits);
  for (const cell of sent.filter(({ id }) => !refused.includes(id))) {
    try {
      write("carried", cell, edits[cell.id].source);
    } catch {
      // Without this note, the copy's cell counts as the learner's own work, and is left alone.
    }
  }
  const address = `${jupyter}lab/tree/${notebookPath}`;
  return { address, refused: sent.filter(({ id }) => refused.includes(id)) };
}
