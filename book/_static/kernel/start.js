// Find out whether this page can run its cells, and load the rest only if it can.
import { cells } from "../cells.js";
import { element } from "../dom.js";
import { offer } from "./server.js";

const code = (text) => element("code", {}, text);
const hint = element("p", { class: "kernel-hint" });
const isLocal = ["127.0.0.1", "localhost", "[::1]"].includes(location.hostname);

async function start() {
  const { served, jupyter, workspace } = isLocal ? await offer().catch(() => ({})) : {};
  if (jupyter) {
    removeEventListener("storage", start);
    if (document.documentElement.dataset.kernel) return;
    document.documentElement.dataset.kernel = "local";
    hint.remove();
    (await import("./page.js")).makeLive(workspace);
    return;
  }
  const command = code("tokenbook book --serve");
  if (served) {
    hint.replaceChildren("To run cells here, open the link that ", command, " printed in your terminal.");
    addEventListener("storage", start); // which that link's page sets off
  } else {
    hint.replaceChildren("On your own machine, ", command, " runs every cell in this page.");
  }
  document.querySelector(".tokenbook-run").after(hint);
}

if (cells.length) start();
