// The page's Python. It loads on first use, and runs one request at a time.
import { course } from "./course.js";

const MOST_SECONDS = 60; // for one cell or one check, as `tokenbook grade` allows
const waiting = [];
let worker = null;
let ready = false;
let loaded = 0;
let running = null;
let watchdog;

/**
 * Resolves to the reply of page_checks.py. `tell` hears {loading: bytes} while Python loads,
 * {started: true}, and then the news of each step. `signal` stops the request.
 */
export function askPython(request, tell, signal) {
  return new Promise((resolve, reject) => {
    const job = { request, tell, resolve, reject };
    signal.addEventListener("abort", () => {
      if (job === running) return restart(signal.reason);
      if (waiting.includes(job)) waiting.splice(waiting.indexOf(job), 1);
      reject(signal.reason);
    });
    waiting.push(job);
    if (!ready) tell({ loading: worker ? loaded : 0 });
    advance();
  });
}

function advance() {
  if (!worker) start();
  if (!ready || running || !waiting.length) return;
  running = waiting.shift();
  running.tell({ started: true });
  worker.postMessage({ request: running.request });
  watch();
}

function start() {
  loaded = 0;
  worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  worker.onerror = (event) => hear({ failed: event.message ?? "its script did not arrive" });
  worker.onmessage = ({ data }) => hear(data);
  worker.postMessage({ library: course.library });
}

function hear(message) {
  if ("failed" in message) {
    const cause = message.failed.trim().split("\n").pop().slice(0, 200);
    if (running) restart(new Error(`Your code crashed Python (${cause}). Your answer is kept.`));
    else giveUp(`Python could not be loaded (${cause}). Check your connection, and try again.`);
  } else if ("loaded" in message) {
    loaded = message.loaded;
    if (!ready) for (const job of waiting) job.tell({ loading: loaded });
  } else if (message.news) {
    running.tell(message.news);
    watch();
  } else {
    clearTimeout(watchdog);
    running?.resolve(message.reply);
    [ready, running] = [true, null];
    advance();
  }
}

function watch() {
  clearTimeout(watchdog);
  const text = `Your code ran for over ${MOST_SECONDS} seconds and was stopped. Is a loop endless?`;
  watchdog = setTimeout(() => restart(new Error(text)), 1000 * MOST_SECONDS);
}

function end() {
  clearTimeout(watchdog);
  worker.onmessage = worker.onerror = null;
  worker.terminate();
  [worker, ready, running] = [null, false, null];
}

/** Python cannot be interrupted on a static site. A new one starts while the learner edits. */
function restart(reason) {
  running.reject(reason);
  end();
  advance();
}

function giveUp(text) {
  const error = Object.assign(new Error(text), { isLoading: true });
  end();
  for (const job of waiting.splice(0)) job.reject(error);
}
