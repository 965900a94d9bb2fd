// Records in localStorage. Each has a key of its own, so one tab never writes over another's.
import { siteRoot } from "../cells.js";

const FORMAT = 1;
const PREFIX = `tokenbook-exercises ${siteRoot.pathname} `; // sites may share an origin
const unsaved = new Map(); // what the browser would not take, for as long as the page is open
let trouble = "";

/** Sends "change" when a record may have changed, in this tab or in another. */
export const records = new EventTarget();
const changed = () => records.dispatchEvent(new Event("change"));

function stored(name) {
  try {
    return JSON.parse(localStorage.getItem(PREFIX + name));
  } catch {
    return null; // a denial is told of when there is something to save
  }
}

export function read(name) {
  if (unsaved.has(name)) return unsaved.get(name);
  const record = stored(name);
  return record?.tokenbook_format === FORMAT ? record : null;
}

/** The names of the records that start so. */
export function names(start) {
  let keys = [];
  try {
    keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX + start));
  } catch {
    // as in `stored`
  }
  const all = new Set([...keys.map((key) => key.slice(PREFIX.length)), ...unsaved.keys()]);
  return [...all].filter((name) => name.startsWith(start) && read(name));
}

/** Save a record, or with null remove it. Whatever could not be saved before is tried again. */
export function write(name, record) {
  unsaved.set(name, record);
  for (const [key, value] of unsaved) {
    try {
      if (stored(key)?.tokenbook_format > FORMAT) {
        trouble = "A newer version of this site saved your work. Reload the page.";
        continue;
      }
      const text = JSON.stringify({ tokenbook_format: FORMAT, ...value });
      if (value) localStorage.setItem(PREFIX + key, text);
      else localStorage.removeItem(PREFIX + key);
      unsaved.delete(key);
    } catch (error) {
      const full = error.name === "QuotaExceededError";
      trouble = full ? "This browser's storage is full." : "This browser allows no storage here.";
    }
  }
  changed();
}

/** Why some work is not saved, or "" if it all is. */
export function unsavedReason() {
  return unsaved.size ? `Your work is not being saved. ${trouble} Export it before you leave.` : "";
}

addEventListener("storage", (event) => (event.key ?? PREFIX).startsWith(PREFIX) && changed());
addEventListener("pageshow", changed); // a page that Back brings back has heard nothing meanwhile
addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
