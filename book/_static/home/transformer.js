// The transformer of tokenbook/model/, for one token at a time, with a KV cache.
// The book's letters: D the width, H query heads, K KV heads, C the head size, F the MLP's width.

import { softmax } from "./sampling.js";

/** The dot product of `x` with as many numbers of `table`, from `start` on. */
function dot(x, table, start) {
  let sum = 0;
  for (let i = 0; i < x.length; i++) sum += x[i] * table[start + i];
  return sum;
}

function linear(x, matrix) {
  const y = new Float32Array(matrix.length / x.length);
  for (let row = 0; row < y.length; row++) y[row] = dot(x, matrix, row * x.length);
  return y;
}

const add = (x, y) => x.map((value, i) => value + y[i]);

/** RoPE: rotate each pair (i, i + C/2) by an angle that grows with the position. */
function rotate(x, position, theta) {
  const half = x.length / 2;
  const turned = new Float32Array(x.length);
  for (let i = 0; i < half; i++) {
    const angle = position / theta ** (i / half);
    turned[i] = x[i] * Math.cos(angle) - x[half + i] * Math.sin(angle);
    turned[half + i] = x[i] * Math.sin(angle) + x[half + i] * Math.cos(angle);
  }
  return turned;
}

/** Average the first `count` values, weighted by how well their keys match the query. */
function attend(query, { keys, values }, count) {
  const C = query.length;
  const scores = Float32Array.from({ length: count }, (_, s) => dot(query, keys, s * C));
  const mixed = new Float32Array(C);
  softmax(scores, Math.sqrt(C)).forEach((weight, s) => {
    for (let c = 0; c < C; c++) mixed[c] += weight * values[s * C + c];
  });
  return mixed;
}

/** The bytes that one token takes in the cache: a key and a value, in each KV head of each layer. */
export function bytesPerToken({ layers, kv_heads, head_size }) {
  return 2 * layers * kv_heads * head_size * Float32Array.BYTES_PER_ELEMENT;
}

export class Transformer {
  constructor(config, weights) {
    this.config = config;
    this.weights = weights;
    this.cached = []; // the token in each slot of the cache
    const slots = () => new Float32Array(config.window * config.head_size);
    this.cache = Array.from({ length: config.layers }, () =>
      Array.from({ length: config.kv_heads }, () => ({ keys: slots(), values: slots() })),
    );
  }

  /** The logits of the token after `ids`. Only what the cache does not hold yet is read. */
  logits(ids) {
    if (!ids.length || ids.length > this.config.window) {
      throw new RangeError(`The model reads 1 to ${this.config.window} tokens, not ${ids.length}.`);
    }
    let kept = 0;
    while (kept < ids.length - 1 && ids[kept] === this.cached[kept]) kept++;
    this.cached.length = kept;
    let x;
    for (const token of ids.slice(kept)) x = this.read(token);
    return linear(this.norm(x, "norm"), this.weights.head);
  }

  /** Pass one more token through the blocks, and return its hidden state. */
  read(token) {
    const { width: D, layers } = this.config;
    const position = this.cached.push(token) - 1;
    let x = this.weights.embedding.slice(token * D, (token + 1) * D);
    for (let layer = 0; layer < layers; layer++) {
      x = add(x, this.attention(this.norm(x, `blocks.${layer}.attention_norm`), layer, position));
      x = add(x, this.feedForward(this.norm(x, `blocks.${layer}.feed_forward_norm`), layer));
    }
    return x;
  }

  /** RMSNorm. */
  norm(x, name) {
    const size = Math.sqrt(dot(x, x, 0) / x.length + this.config.norm_eps);
    return this.weights[`${name}.weight`].map((weight, i) => (weight * x[i]) / size);
  }

  attention(x, layer, position) {
    const { heads: H, kv_heads: K, head_size: C, rope_theta: theta } = this.config;
    const qkv = linear(x, this.weights[`blocks.${layer}.attention.qkv.weight`]);
    const head = (h) => qkv.subarray(h * C, (h + 1) * C);
    const cache = this.cache[layer];
    for (let k = 0; k < K; k++) {
      cache[k].keys.set(rotate(head(H + k), position, theta), position * C);
      cache[k].values.set(head(H + K + k), position * C);
    }
    const mixed = new Float32Array(H * C);
    for (let h = 0; h < H; h++) {
      const query = rotate(head(h), position, theta);
      mixed.set(attend(query, cache[Math.floor((h * K) / H)], position + 1), h * C);
    }
    return linear(mixed, this.weights[`blocks.${layer}.attention.out.weight`]);
  }

  /** The MLP, with SwiGLU as its activation. */
  feedForward(x, layer) {
    const F = this.config.hidden_width;
    const up = linear(x, this.weights[`blocks.${layer}.feed_forward.up.weight`]);
    const gated = up.subarray(0, F).map((gate, i) => (gate / (1 + Math.exp(-gate))) * up[F + i]);
    return linear(gated, this.weights[`blocks.${layer}.feed_forward.down.weight`]);
  }
}
