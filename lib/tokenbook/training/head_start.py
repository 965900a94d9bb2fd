"""Initialisation from bigram counts, for a run too short to learn everything by gradient.

Counting finds in a second what would take hundreds of steps: which tokens are used alike. And any
model soon learns to look at the last few tokens, so its first layer may as well begin that way.
"""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from tokenbook.core.config import ModelConfig
from tokenbook.core.errors import InputError
from tokenbook.model.splitting import SplitModel

COUNTED_TOKENS = 2**22  # the rest of a longer text would add little, and take much memory
_SCALE = 0.3  # of an entry of the embedding: large enough that the first steps do not erase it


def with_head_start(
    model: SplitModel, tokens: Int[np.ndarray, " N"], seed: int, unigram_head: bool = False
) -> SplitModel:
    """An untrained model, with its tables and its first layer's queries and keys replaced.

    An untied head begins as a copy of the embedding, or with `unigram_head` from token counts.
    """
    config, qkv = model.config, "blocks.0.attention.qkv.weight"
    embedding = _SCALE * neighbour_vectors(tokens[:COUNTED_TOKENS], config, seed)
    weights = {"embedding": embedding, "norm.weight": np.full(config.width, _SCALE)}
    if not config.tied_head:
        weights["head"] = embedding * (np.arange(config.width) > 0)
    if config.positions == "rotary":
        embedding[:, 0] = _SCALE * config.width**0.5 / 2  # the same in every token
        weights[qkv] = previous_token_heads(np.array(model.weights[qkv]), config)
    if unigram_head:
        if config.tied_head or config.positions != "rotary":
            raise InputError("unigram_head needs a model with rotary positions and an untied head.")
        # The entry that is the same in every token makes the head's first column a bias.
        log_counts = np.log(np.bincount(tokens[:COUNTED_TOKENS], minlength=config.vocab_size) + 1)
        weights["head"] = np.array(model.weights["head"])
        weights["head"][:, 0] = (log_counts - log_counts.mean()) / (
            _SCALE * (config.width / 5) ** 0.5
        )
    new = {name: jnp.asarray(w, jnp.float32) for name, w in weights.items()}
    return replace(model, weights=model.weights | new)


def neighbour_vectors(
    tokens: Int[np.ndarray, " N"], config: ModelConfig, seed: int
) -> Float[np.ndarray, "V D"]:
    """Embeddings from co-occurrence counts: similar neighbours, similar vectors, of RMS 1."""
    V, random = config.vocab_size, np.random.default_rng(seed)
    counts = np.bincount(tokens, minlength=V) + 1.0
    pairs = sparse.coo_array((np.ones(len(tokens) - 1), (tokens[:-1], tokens[1:])), (V, V))
    pairs.sum_duplicates()
    # Smoothed pointwise mutual information: how much commoner a pair is than by chance.
    pairs.data = np.log1p(pairs.data * len(tokens) / (counts[pairs.row] * counts[pairs.col]))
    trust = sparse.diags_array(counts**0.25)  # a common neighbour says more than a rare one
    table = sparse.hstack([pairs @ trust, pairs.T @ trust]).tocsr()
    # Power iteration, to shrink each row from 2V numbers to D: repeated products with the table
    # turn random directions into its principal components.
    directions = random.normal(size=(2 * V, config.width))
    for _ in range(4):
        vectors = table @ directions
        vectors -= vectors.mean(axis=0)
        directions = _whiten(table.T @ vectors, 1)
    vectors = _unit_rows(_whiten(vectors, 0.5))
    return _unit_rows(vectors + 0.1 * random.normal(size=vectors.shape))  # unseen tokens differ too


def previous_token_heads(qkv: Float[np.ndarray, "D outputs"], config: ModelConfig) -> np.ndarray:
    """Make head h attend to the token h + 1 places back, if entry 0 is the same in every token.

    That entry gives every position one key and one query, which RoPE then rotates.
    Head h's query is rotated back by h + 1 places beforehand, so it meets that key exactly.
    """
    H, K, C = config.heads, config.kv_heads, config.head_size
    fast = np.arange(min(8, C // 2))  # the pairs that turn most from one place to the next
    angles = -np.outer([*range(1, H + 1), *[0] * K], config.rope_theta ** (-fast / (C // 2)))
    strength = 5 * C**0.25 / config.width**0.5  # so each pair adds about 5 to the score
    heads = qkv.reshape(config.width, -1, C)
    heads[:, : H + K] *= 0.3  # what the token itself adds
    heads[0, : H + K][:, fast] = strength * np.cos(angles)
    heads[0, : H + K][:, C // 2 + fast] = strength * np.sin(angles)
    return heads.reshape(qkv.shape)


def _whiten(x: np.ndarray, power: float) -> np.ndarray:
    """Whitening: divide each principal direction of x by its singular value, to this power."""
    squares, axes = np.linalg.eigh(x.T @ x)
    squares = np.maximum(squares, 1e-10 * squares.max() + 1e-30)
    return x @ (axes * squares ** (-power / 2)) @ axes.T


def _unit_rows(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-30)
