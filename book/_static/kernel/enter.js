// The link that the command prints ends here. A browser sends a fragment nowhere, not even as a Referer.
import { element } from "../dom.js";
import { keepToken, offer } from "./server.js";

const token = new URLSearchParams(location.hash.slice(1)).get("token") ?? "";
history.replaceState(null, "", location.pathname);
addEventListener("hashchange", () => location.reload());
try {
  if (!/^\w+$/.test(token) || !(await offer(token)).jupyter) {
    throw new Error("The link is cut short, or from an earlier run. Copy it from the terminal again.");
  }
  keepToken(token);
  location.replace("/");
} catch (error) {
  const read = element("a", { href: "/" }, "Read the book without running cells.");
  document.querySelector("main").append(`Cells cannot be run. ${error.message} `, read);
}
