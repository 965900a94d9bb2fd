"""Block diffusion: a BLT whose decoder also fills in masked bytes, and so writes whole blocks."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from tokenbook.core.errors import InputError, check_integer
from tokenbook.frontier.blt import BLT, PatchConfig
from tokenbook.frontier.byte_transformer import START, guide_entropy
from tokenbook.frontier.contest import STEP_TOKENS, Batch, Entrant, train
from tokenbook.frontier.self_speculation import (
    Draft,
    Summaries,
    Written,
    padded,
    prompt_ids,
    summarise,
)
from tokenbook.frontier.stack import block_flops, nearby
from tokenbook.model.splitting import SplitModel
from tokenbook.training.step import cross_entropy, masked_mean

BLOCK = 8  # K
SPACING = 16  # training takes one block for every so many bytes


class DiffusionBLT(BLT):
    """A BLT with a mask embedding, `blank`. Everything else is shared with plain decoding."""

    def __init__(self, config: PatchConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.blank = nnx.Param(0.02 * jax.random.normal(rngs.params(), (config.local.width,)))

    def restore(
        self,
        x: Float[Array, "B T d"],
        summaries: Float[Array, "B T d"],
        after: Int[Array, "B N"],
        blocks: Int[Array, "B N K"],
        hidden: Bool[Array, "B N K"],
    ) -> Float[Array, "B N K V"]:
        """The logits for the bytes of blocks that follow the positions `after`.

        A block sees the text just before it, and all of itself: to the right as well as the left.
        Each byte is read from the place before it, as in plain decoding, so the two share a skill.
        """
        (B, N, K), W = blocks.shape, self.config.reach
        rows, before = jnp.arange(B)[:, None, None], after[..., None] + jnp.arange(1 - W, 1)
        context = (x + summaries)[rows, jnp.maximum(before, 0)]
        slots = jnp.where(hidden[..., None], self.blank[...], self.embedding[...][blocks])
        joined = jnp.concatenate([context, slots + summaries[rows, after[..., None]]], axis=2)
        mask = nearby(W + K, W).at[W - 1 :].set(True)
        scores = self.decode(joined.reshape(B * N, W + K, -1), mask)
        return scores[:, W - 1 : -1].reshape(B, N, K, -1)


def diffusion_loss(model: SplitModel, batch: Batch) -> Float[Array, ""]:
    """The next-byte loss, plus the loss on bytes that were masked at random in some blocks."""
    blt, ids, (B, T) = model.merge(), batch.windows[:, :-1], batch.windows[:, 1:].shape
    entropy, x = guide_entropy(batch.guide, ids), blt.encode(ids)
    summaries = blt.summarise(x, blt.ends(x, entropy), entropy)
    next_byte = cross_entropy(blt.decode(x + summaries), batch.windows[:, 1:]).mean()

    place_key, share_key, mask_key = jax.random.split(jax.random.key(batch.seed), 3)
    after = jax.random.randint(place_key, (B, T // SPACING), 0, T - BLOCK + 1)
    places = after[..., None] + 1 + jnp.arange(BLOCK)
    blocks = batch.windows[jnp.arange(B)[:, None, None], places]
    share = jax.random.uniform(share_key, (*after.shape, 1))
    hidden = jax.random.uniform(mask_key, blocks.shape) < share
    losses = cross_entropy(blt.restore(x, summaries, after, blocks, hidden), blocks)
    return next_byte + masked_mean(losses, hidden)


def train_diffusion(
    model: SplitModel, tokens: Int[np.ndarray, " N"], flops: float, **options: Any
) -> Entrant:
    """The steps that `flops` buy a plain BLT in `contest.train`. The blocks are charged on top."""
    config: Any = model.config
    check_integer("The window", config.window, SPACING)
    entrant = train(model, tokens, flops, loss=diffusion_loss, **options)
    local, rows = config.local, config.reach + BLOCK
    one_block = rows * (block_flops(local, rows) + 2 * local.width * local.vocab_size)
    blocks = max(1, STEP_TOKENS // config.window) * (config.window // SPACING)
    return replace(entrant, flops=entrant.flops + 3 * len(entrant.losses) * blocks * one_block)


def surest(
    chances: Float[np.ndarray, "K V"], hidden: Bool[np.ndarray, " K"], passes_left: int
) -> Int[np.ndarray, " n"]:
    """The masked places that this pass unmasks: its share of them, the most confident first."""
    order = np.argsort(np.where(hidden, -chances.max(axis=-1), 1), kind="stable")
    return order[: math.ceil(hidden.sum() / passes_left)]


def fill_block(
    blt: Entrant, ids: list[int], summaries: Summaries, count: int, passes: int = 4
) -> Draft:
    """Up to a block of bytes after `ids`. As `speculate`'s drafter, its mistakes are caught."""
    check_integer("passes", passes, 1, BLOCK)
    block, hidden = np.zeros(BLOCK, np.int32), np.ones(BLOCK, bool)
    for left in range(passes, 0, -1):
        chances = block_chances(blt, ids, summaries, block, hidden)
        places = surest(chances, hidden, left)
        block[places], hidden[places] = chances.argmax(axis=-1)[places], False
    return block[:count].tolist(), passes


def diffuse(blt: Entrant, prompt: bytes, count: int, passes: int = 4) -> Written:
    """Write block by block, with one global call for each. Nothing checks the result."""
    ids, blocks = prompt_ids(blt, prompt, count), range(0, count, BLOCK)
    for written in blocks:
        ids += fill_block(blt, ids, summarise(blt, ids), count - written, passes)[0]
    return Written(bytes(ids[len(prompt) + 1 :]), len(blocks), len(blocks) * passes)


def block_bits(blt: Entrant, prompt: bytes, block: bytes, passes: int) -> float:
    """The negative log-likelihood of a block, in bits, if each pass sampled what it reveals.

    The order depends only on bytes already revealed, so this is an exact probability.
    """
    check_integer("passes", passes, 1, BLOCK)
    check_integer("The block's length", len(block), BLOCK, BLOCK)
    ids, truth = prompt_ids(blt, prompt, BLOCK), np.array(list(block), np.int32)
    summaries, hidden, bits = summarise(blt, ids), np.ones(BLOCK, bool), 0.0
    for left in range(passes, 0, -1):
        chances = block_chances(blt, ids, summaries, truth, hidden)
        places = surest(chances, hidden, left)
        bits -= float(np.log2(chances[places, truth[places]]).sum())
        hidden[places] = False
    return bits


def block_chances(
    blt: Entrant, ids: list[int], summaries: Summaries, block: np.ndarray, hidden: np.ndarray
) -> Float[np.ndarray, "K V"]:
    """One local call: for each place of the block after `ids`, the probability of each byte."""
    if "blank" not in blt.model.weights:
        raise InputError("Only a DiffusionBLT can fill in a block.")
    return np.asarray(
        _probabilities(blt.model, padded(blt, ids), summaries, len(ids), block, hidden)
    )


@jax.jit
def _probabilities(
    model: SplitModel, ids: Array, summaries: Summaries, length: int, block: Array, hidden: Array
) -> Float[Array, "K V"]:
    blt, after = model.merge(), jnp.full((1, 1), length - 1)
    scores = blt.restore(blt.encode(ids), summaries, after, block[None, None], hidden[None, None])
    return jax.nn.softmax(scores[0, 0, :, :START])
