// The home page's loop: tokenize, predict, pick, append, and predict again.

import { fetchFile, fetchWeights, startModel } from "./loading.js";
import { counted, drawBars, drawCache, drawTokens, makeBars, markBar, part, percent, spoken } from "./panels.js";
import { sample, softmax } from "./sampling.js";
import { END_OF_TEXT, Tokenizer, visible } from "./tokenizer.js";

// The milliseconds for which a stream shows each draw. The model needs far fewer.
const PAUSE = matchMedia("(prefers-reduced-motion: reduce)").matches ? 800 : 220;
const HINT = "Step draws one token at random, by these probabilities. Stream keeps drawing.";
const machine = document.getElementById("machine");
const examples = [...machine.querySelectorAll("[data-prompt]")];
const [message, progress, retry] = part("loading").children;

let config, tokenizer, ask;
let prompt = []; // empty only if the text is too long to read
let written = [];
let logits = null; // of the next token, or null until the model has answered
let streaming = false;
let stepDue = false; // Step was pressed while the model was still reading
let timer;

const temperature = () => part("temperature").valueAsNumber;
const probabilities = () => softmax(logits, temperature());

/** Why no further token can come, or "" if one can. */
function ending() {
  if (!prompt.length) return "Shorten the text to go on.";
  if (written.at(-1) === END_OF_TEXT) return "The model picked its end-of-text token, which ends the loop.";
  if (prompt.length + written.length < config.window) return "";
  return `The window is full: this model can hold no more than ${config.window} tokens.`;
}

function readPrompt() {
  if (!tokenizer) return;
  const text = part("prompt").value;
  // Text that could not fit even in the longest tokens is refused without the work of encoding it.
  const ids = text.length <= config.window * tokenizer.longest ? tokenizer.encode(text) : null;
  const fits = ids && ids.length < config.window;
  const unknown = fits && tokenizer.firstUnknown(text);
  let note = examples.find((example) => example.dataset.prompt === text)?.dataset.note ?? "";
  if (!fits) {
    const size = ids ? counted(ids.length, "token") : `over ${config.window} tokens`;
    note = `This text has ${size}. The model's window of ${config.window} must also hold the reply, so shorten it.`;
  } else if (!text) {
    note = "With no text, the model starts from the token that came before each play in training.";
  } else if (unknown) {
    note = `This model has read only Shakespeare, and has no token for “${visible(unknown)}”. It gets such characters as UTF-8 bytes, and can make no sense of them.`;
  }
  if (part("note").textContent !== note) part("note").textContent = note;
  prompt = !fits ? [] : text ? ids : [END_OF_TEXT];
  written = [];
  setStreaming(false);
  predict(HINT);
}

/** Show the tokens as they now stand, and ask the model what follows them. */
function predict(event) {
  const end = ending();
  logits = null;
  if (end) setStreaming(false);
  drawTokens(tokenizer, prompt, written, !end);
  part("count").textContent = prompt.length
    ? `${counted(prompt.length + written.length, "token")}. A dot is a space, and ↵ ends a line.`
    : "";
  part("event").textContent = event;
  part("end").textContent = ask ? end : "";
  if (end && part("bars").contains(document.activeElement)) part("reset").focus();
  part("reset").ariaDisabled = !written.length;
  allowPicking(ask && !end);
  if (ask) machine.dataset.state = end ? "ended" : "thinking";
  if (ask && end) part("loading").hidden = part("bars").hidden = true;
  if (end) drawCache(config, prompt.length, Math.max(written.length - 1, 0));
  if (end && written.length) part("saved").append(" The last token was never fed back in.");
  ask?.(end ? null : [...prompt, ...written]);
}

function allowPicking(allowed) {
  const buttons = [part("step"), part("stream"), ...part("bars").querySelectorAll("button")];
  for (const button of buttons) button.ariaDisabled = !allowed;
}

function receive(answer) {
  logits = answer;
  machine.dataset.state = "ready";
  part("loading").hidden = true;
  part("bars").hidden = false;
  drawBars(tokenizer, logits, probabilities());
  drawCache(config, prompt.length, written.length);
  if (streaming) drawNext();
  else if (stepDue) pick();
}

function drawNext() {
  const token = sample(probabilities());
  markBar(token);
  timer = setTimeout(() => append(token, "Drew"), PAUSE);
}

function append(token, verb) {
  const label = tokenizer.label(token);
  const chance = `whose probability was ${percent(probabilities()[token])}.`;
  written.push(token);
  markBar(null);
  if (!streaming) part("spoken").textContent = `${verb} ${spoken(label)}, ${chance} ${ending()}`;
  predict(`${verb} “${label}”, ${chance}`);
}

/** Add one token by hand: `token`, or else a random draw. */
function pick(token) {
  setStreaming(false);
  if (!logits) stepDue = Boolean(ask) && token === undefined;
  else if (token === undefined) append(sample(probabilities()), "Drew");
  else append(token, "You picked");
}

function setStreaming(on) {
  // A screen reader hears a stream once, when it stops, and not five tokens a second.
  if (streaming && written.length) {
    part("spoken").textContent = `The model wrote: ${tokenizer.decode(written)} ${ending()}`;
  }
  streaming = on;
  stepDue = false;
  clearTimeout(timer);
  markBar(null);
  part("stream").textContent = on ? "Stop" : "Stream";
  if (on && logits) drawNext();
}

function fail(error) {
  ask = logits = null;
  setStreaming(false);
  allowPicking(false);
  machine.dataset.state = "failed";
  message.textContent = `The model did not load (${error.message}). The chapters work without it.`;
  progress.hidden = part("bars").hidden = true;
  part("end").textContent = "";
  retry.hidden = part("loading").hidden = false;
}

async function load() {
  const { version } = machine.dataset;
  const json = async (name) => (await fetchFile(name, version)).json();
  machine.dataset.state = "loading";
  message.textContent = "Loading the model…";
  progress.value = 0;
  progress.hidden = false;
  retry.hidden = true;
  try {
    const [record, vocabulary] = await Promise.all([json("model.json"), json("tokenizer.json")]);
    config = record.config;
    tokenizer = new Tokenizer(vocabulary);
    drawCache(config, 0, 0);
    readPrompt();
    const weights = await fetchWeights(version, record.bytes, (share) => (progress.value = share));
    ask = startModel(config, weights, receive, fail);
    message.textContent = "The model is ready.";
    predict(HINT);
  } catch (error) {
    fail(error);
  }
}

makeBars(pick);
// While an input method is composing, the box holds its spelling, such as pinyin, and not the text.
part("prompt").addEventListener("input", (event) => event.isComposing || readPrompt());
part("prompt").addEventListener("compositionend", readPrompt);
for (const example of examples) {
  example.addEventListener("click", () => {
    part("prompt").value = example.dataset.prompt;
    readPrompt();
  });
}
part("step").addEventListener("click", () => pick());
part("stream").addEventListener("click", () => ask && !ending() && setStreaming(!streaming));
part("reset").addEventListener("click", readPrompt);
part("temperature").addEventListener("input", () => {
  part("degrees").textContent = temperature().toFixed(1);
  if (!logits) return;
  drawBars(tokenizer, logits, probabilities());
  part("event").textContent = "A low temperature favours the likeliest token. A high one evens the odds.";
  if (streaming) {
    clearTimeout(timer); // that token was drawn at the old temperature
    drawNext();
  }
});
retry.addEventListener("click", load);
requestAnimationFrame(() => setTimeout(load)); // after the first paint
