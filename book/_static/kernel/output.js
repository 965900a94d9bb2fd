// What a running cell puts out, in the markup of the stored outputs so that it looks the same.
import { element } from "../dom.js";
import { ask } from "./server.js";

const MAX_CHARACTERS = 50_000; // of one stretch of text
const MAX_OUTPUTS = 200; // of one cell
// eslint-disable-next-line no-control-regex
const ANSI = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))/g;

/** The outputs that a later message may redraw, by their display_id. */
const displays = new Map();

export class Output {
  node = element("div", { class: "cell_output kernel-output tex2jax_ignore mathjax_ignore" });
  #stream = null;
  #clearOnNext = false;
  #dropped = null;

  /** Everything printed, and any error. */
  get text() {
    return [...this.node.querySelectorAll("pre")].map((pre) => pre.textContent.trim()).join("\n");
  }

  receive(type, content) {
    const id = content.transient?.display_id;
    if (type === "clear_output") {
      if (content.wait) this.#clearOnNext = true;
      else this.#clear();
    } else if (type === "update_display_data") {
      displays.get(id)?.replaceChildren(rich(content));
    } else if (type === "stream") {
      if (this.#clearOnNext || this.#stream?.name !== content.name) {
        const stream = new Stream(content.name);
        this.#add(stream.node);
        this.#stream = stream;
      }
      this.#stream.write(content.text);
    } else if (type === "error") {
      const text = content.traceback.join("\n") || `${content.ename}: ${content.evalue}`;
      this.#add(listing("traceback", text.replace(ANSI, "").replace(/^-{20,}\n/, "")));
    } else if (type === "display_data" || type === "execute_result") {
      const holder = element("div", {}, rich(content));
      if (id) displays.set(id, holder);
      this.#add(holder);
    }
  }

  #clear() {
    this.node.replaceChildren();
    this.#stream = this.#dropped = null;
    this.#clearOnNext = false;
  }

  #add(node) {
    if (this.#clearOnNext) this.#clear();
    this.#stream = null;
    this.node.append(node);
    if (this.node.childElementCount > MAX_OUTPUTS) {
      this.#dropped ??= element("p", {}, "[Earlier outputs are left out.]");
      this.node.prepend(this.#dropped);
      this.#dropped.nextElementSibling.remove();
    }
  }
}

/** Printed text, as a terminal would leave it. */
class Stream {
  #raw = "";

  constructor(name) {
    this.name = name;
    this.node = listing(name === "stderr" ? "stderr" : "stream", "");
  }

  write(text) {
    // Only the last line can still change. A code or a \r\n may be split between two messages.
    const start = this.#raw.lastIndexOf("\n") + 1;
    const lines = (this.#raw.slice(start) + text).replace(ANSI, "").split("\n");
    const last = lines.pop();
    const cursor = last.lastIndexOf("\r");
    const open = cursor < 0 ? last : overwritten(last.slice(0, cursor)) + last.slice(cursor);
    const whole = this.#raw.slice(0, start) + [...lines.map(overwritten), open].join("\n");
    this.#raw = capped(whole);
    this.node.querySelector("pre").textContent = this.#raw.split("\n").map(overwritten).join("\n");
  }
}

/** A carriage return goes back to the start of the line, and what follows writes over it. */
function overwritten(line) {
  return line.split("\r").reduce((shown, part) => part + shown.slice(part.length));
}

function capped(text) {
  if (text.length <= MAX_CHARACTERS) return text;
  const half = MAX_CHARACTERS / 2;
  return `${text.slice(0, half)}\n[The middle of this output is left out.]\n${text.slice(-half)}`;
}

function listing(kind, text) {
  const pre = element("pre", {}, capped(text));
  return element("div", { class: `output ${kind}` }, element("div", { class: "highlight" }, pre));
}

/** The richest form of an output that the page can draw. */
function rich({ data, metadata = {} }) {
  const plain = String(data["text/plain"] ?? "").replace(ANSI, "");
  if ("text/html" in data) {
    // A cell asks for this form on purpose, as in Jupyter. Scripts run only inside a frame.
    const node = element("div", { class: "output text_html" });
    node.innerHTML = data["text/html"];
    return node;
  }
  const image = ["image/svg+xml", "image/png", "image/jpeg", "image/gif"].find((t) => t in data);
  if (image) {
    const isText = image === "image/svg+xml";
    const body = isText ? `,${encodeURIComponent(data[image])}` : `;base64,${data[image]}`;
    const { width, alt = plain } = metadata[image] ?? {};
    return element("img", { src: `data:${image}${body}`, alt, ...(width && { width }) });
  }
  if ("text/markdown" in data) {
    const node = element("div", { class: "kernel-markdown" });
    ask("tokenbook/markdown", { markdown: capped(data["text/markdown"]) }).then(
      ({ html }) => {
        node.innerHTML = html;
        for (const pre of node.querySelectorAll("pre")) {
          const frame = element("div", { class: "highlight" });
          pre.replaceWith(frame);
          frame.append(element("pre", { tabindex: "0" }, ...pre.firstChild.childNodes));
        }
      },
      () => node.append(listing("text_plain", plain)),
    );
    return node;
  }
  return listing("text_plain", plain);
}
