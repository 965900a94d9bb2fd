// SentencePiece's BPE, as in tokenbook/tokenization/sentencepiece_bpe.py.

export const END_OF_TEXT = 1;
const FIRST_BYTE = 2; // then come the 256 bytes, and then the learnt tokens, earliest merge first
const FIRST_LEARNT = FIRST_BYTE + 256;
const utf8 = new TextEncoder();
// eslint-disable-next-line no-control-regex -- the same characters as tokenbook/core/terminal.py
const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const isByte = (id) => id >= FIRST_BYTE && id < FIRST_LEARNT;

function escaped(code) {
  if (code === 13) return "\\r";
  return (code < 256 ? "\\x" : "\\u") + code.toString(16).padStart(2, "0");
}

export class Tokenizer {
  /** `record` is the contents of tokenizer.json, in which ▁ stands for a space. */
  constructor(record) {
    this.pieces = [];
    this.learnt = new Map();
    for (const [name, id] of Object.entries(record.model.vocab)) {
      this.pieces[id] = name.replaceAll("▁", " ");
      if (id >= FIRST_LEARNT) this.learnt.set(this.pieces[id], id);
    }
    this.longest = Math.max(...this.pieces.map((piece) => piece.length));
  }

  /** Start from characters, and keep joining the two neighbours that spell the earliest token. */
  encode(text) {
    const parts = [...text];
    const joined = (i) => (i + 1 < parts.length && this.learnt.get(parts[i] + parts[i + 1])) || Infinity;
    const ranks = parts.map((_, i) => joined(i));
    for (let best; (best = Math.min(...ranks)) < Infinity; ) {
      const i = ranks.indexOf(best);
      parts.splice(i, 2, parts[i] + parts[i + 1]);
      ranks.splice(i, 1);
      ranks[i] = joined(i);
      if (i > 0) ranks[i - 1] = joined(i - 1);
    }
    const inBytes = (part) => Array.from(utf8.encode(part), (byte) => FIRST_BYTE + byte);
    return parts.flatMap((part) => this.learnt.get(part) ?? inBytes(part));
  }

  /** The first character of `text` that has no token and is spelt in bytes, if there is one. */
  firstUnknown(text) {
    return [...text].find((character) => !this.learnt.has(character));
  }

  decode(ids) {
    const bytes = ids.flatMap((id) => (isByte(id) ? id - FIRST_BYTE : [...utf8.encode(this.pieces[id])]));
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(Uint8Array.from(bytes));
  }

  /** The library's `token_label`: · for a space, ↵ for a line end, \xe4 for part of a character. */
  label(id) {
    if (isByte(id) && id - FIRST_BYTE > 127) return escaped(id - FIRST_BYTE);
    return visible(this.decode([id]));
  }
}

export function visible(text) {
  const printable = text.replace(CONTROLS, (control) => escaped(control.charCodeAt(0)));
  return printable.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "⇥");
}
