// A notebook's page with a kernel on offer: the buttons, and the strip that says what it is doing.
import { cells, notebookPath } from "../cells.js";
import { button, element } from "../dom.js";
import { copyToWorkspace, keepEdits, unsaved } from "./edits.js";
import { Runner } from "./runner.js";
import { message, View } from "./view.js";

const isSolutions = notebookPath.startsWith("exercises/solutions/");

export function makeLive(workspace) {
  const views = new Map();
  const runner = new Runner(views, say);
  const status = element("span", { role: "status" });
  const interrupt = button("Interrupt", () => runner.interrupt());
  const restart = button("Restart", () =>
    runner.end("The kernel has ended, and its variables are gone. Run a cell to start a new one."),
  );
  const strip = element("section", { class: "kernel-strip", "aria-label": "Kernel", hidden: "" });
  strip.append(status, interrupt, restart);
  document.querySelector("article.bd-article").append(strip);

  function say(...parts) {
    status.replaceChildren(...message(parts));
    strip.hidden = false;
    strip.toggleAttribute("data-busy", runner.busy);
    interrupt.hidden = !runner.busy;
    restart.hidden = !runner.started;
  }

  for (const cell of cells) {
    const isAnswer = cell.marks.solution && !isSolutions; // which the exercises' own script keeps
    if (!isAnswer) {
      keepEdits(cell, () => say("The browser has no room for your edit. Copy it before you leave."));
    }
    views.set(cell, new View(cell, () => runner.run(cell), !isAnswer));
  }

  const row = document.querySelector(".tokenbook-run");
  const note = element("p", { class: "kernel-hint", "aria-live": "polite" });
  note.append("Click any code to edit it, and press Shift+Enter to run it on this machine.");
  row.after(note);
  if (!isSolutions) row.prepend(button("Open in JupyterLab", () => openLab(note, workspace)));
  row.prepend(button("Run all", () => runner.runAll()));

  addEventListener("beforeunload", (event) => (runner.busy || unsaved.size) && event.preventDefault());
  // A browser may keep a page alive for its Back button, and the kernel would live on with it.
  addEventListener("pagehide", () => {
    if (runner.started) runner.end("The kernel ended when you left. Run a cell to start a new one.");
  });
}

async function openLab(note, workspace) {
  const tab = window.open(); // now, while the click still allows it
  tab?.document.body.append("Preparing your copy of the notebook…");
  try {
    const { address, refused } = await copyToWorkspace();
    const link = element("a", { href: address, target: "_blank" }, `${workspace}/${notebookPath}`);
    note.replaceChildren("Your copy is ", link, ". What you change there does not show here.");
    if (!refused.length) return tab?.location.replace(new URL(address, location.href));
    tab?.close(); // it would hide this warning
    const list = refused.flatMap((cell, i) => (i ? [", ", { cell }] : [{ cell }]));
    const open = element("a", { href: address, target: "_blank" }, "Open the copy as it is");
    const parts = ["Your copy has other work of yours in ", ...list, ", which was kept. "];
    parts.push("What you typed there in this page was not carried over. ", open, ".");
    note.replaceChildren(element("strong", {}, ...message(parts)));
  } catch (error) {
    tab?.close();
    note.replaceChildren(element("strong", {}, error.message));
  }
}
