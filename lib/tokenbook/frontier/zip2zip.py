"""zip2zip: a transformer that reads and writes LZW's hypertokens, made anew for each text.

Position i defines one hypertoken, if its phrase is short enough: that phrase plus the first token
of the next. So the model's output has V columns for tokens, and column V + i for that hypertoken.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from tokenbook.core.errors import InputError, WindowError, check_integer
from tokenbook.frontier.lzw import compress, decompress
from tokenbook.frontier.phrases import LONGEST, Composer, Phrase, Phrases, read_vectors
from tokenbook.inference.generation import generate_tokens
from tokenbook.inference.sampling import Sampling
from tokenbook.model.splitting import SplitModel, split
from tokenbook.model.transformer import Transformer
from tokenbook.tokenization.base import check_ids
from tokenbook.training.step import cross_entropy


class Zip2Zip(nnx.Module):
    """A transformer, with one composer for the hypertokens it reads and one for those it writes."""

    def __init__(self, transformer: Transformer, rngs: nnx.Rngs) -> None:
        self.config, self.transformer = transformer.config, transformer
        self.reader, self.writer = (Composer(self.config.width, rngs) for _ in range(2))

    def __call__(self, phrases: Phrases) -> Float[Array, "B T V+T"]:
        model, (_, T), firsts = self.transformer, phrases.lengths.shape, phrases.ids[..., 0]
        head = (model.embedding if model.head is None else model.head)[...]
        x = model.norm(read_vectors(model, self.reader(model.embedding[...], phrases)))
        finished = x @ self.writer(head, phrases.plus(jnp.roll(firsts, -1, axis=1))).mT
        # The newest entry ends in a token that is not written yet. Using the true one would leak
        # it. But if this entry is chosen now, that token can only be its own first.
        newest = (x * self.writer(head, phrases.plus(firsts))).sum(axis=-1, keepdims=True)
        t, i = jnp.arange(T)[:, None], jnp.arange(T)
        exists = (i <= t) & (phrases.lengths < LONGEST)[:, None]
        hyper = jnp.where(exists, jnp.where(i == t, newest, finished), -jnp.inf)
        return jnp.concatenate([x @ head.T, hyper], axis=-1)


def with_hypertokens(base: SplitModel, seed: int = 0) -> SplitModel:
    """A model that starts from `base`'s weights, and from mean pooling. `fit` trains it all."""
    module = Zip2Zip(base.merge(), nnx.Rngs(seed))
    for composer in module.reader, module.writer:
        composer.down.weight[...] *= 0
    return split(module)


class Zipped(NamedTuple):
    """Compressed rows, and the output column that should follow each position."""

    phrases: Phrases
    targets: Int[Array, "B T"]


def zipped(rows: Sequence[Sequence[int]], vocab_size: int, T: int) -> Zipped:
    """Compress each row of at least two tokens. Its first token is read, and not predicted."""
    inputs, targets = [], np.zeros((len(rows), T), np.int32)
    for b, row in enumerate(rows):
        codes = compress(row, vocab_size)
        if not 2 <= len(codes) <= T + 1:
            raise WindowError(f"A row must make 2 to {T + 1:,} codes, not {len(codes):,}.")
        phrases = decompress(codes, vocab_size)
        made_at = [vocab_size + i for i, phrase in enumerate(phrases) if len(phrase) < LONGEST]
        columns = [code if code < vocab_size else made_at[code - vocab_size] for code in codes]
        inputs.append(phrases[:-1])
        targets[b, : len(codes) - 1] = columns[1:]
    return Zipped(Phrases.of(inputs, T), jnp.asarray(targets))


@jax.jit
def code_losses(model: SplitModel, batch: Zipped) -> Float[Array, "B T"]:
    """The cross-entropy of each code, in nats, and 0 for padding.

    Their sum is an upper bound on the text's loss: other codes could spell the same text.
    """
    losses = cross_entropy(model.merge()(batch.phrases), batch.targets)
    return jnp.where(batch.phrases.lengths > 0, losses, 0)


def zip_loss(model: SplitModel, batch: Zipped) -> Float[Array, ""]:
    """For `fit`: the mean over the real codes."""
    return code_losses(model, batch).sum() / (batch.phrases.lengths > 0).sum()


def generate(model: SplitModel, prompt: Sequence[int], steps: int, how: Sampling) -> list[Phrase]:
    """The phrase that each step writes. A hypertoken is several tokens for one pass."""
    check_integer("steps", steps, 0)
    V, T = model.config.vocab_size, model.config.window
    if not (phrases := decompress(compress(check_ids(prompt, V), V), V)):
        raise InputError("The prompt is empty. Give at least a start token.")
    if (start := len(phrases)) + steps > T:
        raise WindowError(f"{start:,} codes and {steps:,} more exceed the window of {T:,}.")

    def feed(_: object) -> Float[Array, "1 V+T"]:  # with no cache, it reads every phrase again
        return _logits_at(model, Phrases.of([phrases], T), len(phrases) - 1)

    for columns in generate_tokens(feed, [[]], [steps], [how]):
        column = columns.item()
        if (i := column - V) < 0:
            phrases.append((column,))
        else:
            phrases.append((*phrases[i], phrases[min(i + 1, len(phrases) - 1)][0]))
    return phrases[start:]


@jax.jit
def _logits_at(model: SplitModel, phrases: Phrases, position: int) -> Float[Array, "B V+T"]:
    return model.merge()(phrases)[:, position]
