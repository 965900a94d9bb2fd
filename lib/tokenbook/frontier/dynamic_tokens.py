"""Dynamic tokenization: merge what is frequent in this batch, for a model that stays frozen.

The merges are chosen with the whole prompt in view, so a merged token gives away what comes later.
Only a continuation, which had no say in them, can be scored fairly.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from tokenbook.core.config import ModelConfig
from tokenbook.core.errors import InputError, check_integer
from tokenbook.frontier.phrases import LONGEST, Composer, Phrase, Phrases, read_vectors
from tokenbook.model.splitting import SplitModel
from tokenbook.tokenization.base import check_ids
from tokenbook.training.step import cross_entropy


def merge_batch(rows: Sequence[Sequence[int]], merges: int) -> list[list[Phrase]]:
    """Merge the batch's most frequent pair, up to `merges` times, while some pair occurs twice."""
    check_integer("merges", merges, 0)
    merged: list[list[Phrase]] = [[(int(token),) for token in row] for row in rows]
    for _ in range(merges):
        pairs = (pair for row in merged for pair in pairwise(row))
        counts = Counter(pair for pair in pairs if len(pair[0]) + len(pair[1]) <= LONGEST)
        if max(counts.values(), default=0) < 2:
            break
        ((best, _),) = counts.most_common(1)
        merged = [_join(row, best) for row in merged]
    return merged


def _join(row: list[Phrase], pair: tuple[Phrase, Phrase]) -> list[Phrase]:
    joined: list[Phrase] = []
    for phrase in row:
        if joined and (joined[-1], phrase) == pair:
            joined[-1] += phrase
        else:
            joined.append(phrase)
    return joined


class Embedder(nnx.Module):
    """The only part that trains: it makes the frozen model's input for each merged token."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config, self.composer = config, Composer(config.width, rngs)


class Prompted(NamedTuple):
    """A frozen model, merged prompts with their plain continuations, and where those start."""

    frozen: SplitModel
    phrases: Phrases
    starts: Int[Array, " B"]
    continuations: Int[Array, "B S"]


def prompted(
    frozen: SplitModel,
    prompts: Sequence[Sequence[Phrase]],
    continuations: Int[np.ndarray, "B S"],
    T: int,
) -> Prompted:
    """A batch in which every row is padded to T positions."""
    if len(prompts) != len(continuations) or not all(prompts):
        raise InputError("Each continuation needs a prompt of at least one token.")
    if continuations.ndim != 2 or not continuations.size:
        raise InputError(f"Expected rows of continuations, not the shape {continuations.shape}.")
    check_ids(chain(continuations.flat, *chain(*prompts)), frozen.config.vocab_size)
    rows = [
        [*prompt, *((token,) for token in rest[:-1])]
        for prompt, rest in zip(prompts, continuations, strict=True)
    ]
    starts = jnp.array([len(prompt) for prompt in prompts])
    return Prompted(frozen, Phrases.of(rows, T), starts, jnp.asarray(continuations))


@jax.jit
def continuation_logits(embedder: SplitModel, batch: Prompted) -> Float[Array, "B S V"]:
    """The frozen model's logits for each token of the continuations."""
    transformer, S = batch.frozen.merge(), batch.continuations.shape[1]
    x = embedder.merge().composer(transformer.embedding[...], batch.phrases)
    places = batch.starts[:, None] - 1 + jnp.arange(S)
    x = jnp.take_along_axis(read_vectors(transformer, x), places[..., None], axis=1)
    return transformer.logits(x)


def continuation_loss(embedder: SplitModel, batch: Prompted) -> Float[Array, ""]:
    """The loss for `fit`. Its gradient passes through the frozen model to the embedder alone."""
    return cross_entropy(continuation_logits(embedder, batch), batch.continuations).mean()
