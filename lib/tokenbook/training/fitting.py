"""A short training run on batches that a function makes, with any loss.

`Trainer` reads one stream of text and can resume. An experiment needs neither, but it chooses its
examples, and which of their tokens count.
"""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tokenbook.core.errors import InputError
from tokenbook.model.splitting import SplitModel
from tokenbook.model.transformer import Transformer
from tokenbook.training.head_start import COUNTED_TOKENS, with_head_start
from tokenbook.training.optimizer import make_optimizer
from tokenbook.training.sizes import TrainConfig
from tokenbook.training.step import (
    Loss,
    Trainable,
    TrainState,
    cross_entropy,
    finite_loss,
    masked_mean,
    token_losses,
    train_step,
    trainable_weights,
)


def answer_loss(
    model: SplitModel, batch: tuple[Int[Array, "B T+1"], Bool[Array, "B T+1"]]
) -> Float[Array, ""]:
    """The next-token loss under a loss mask. Unmarked tokens are read, and not predicted."""
    tokens, marked = batch
    return masked_mean(token_losses(model, tokens), marked[:, 1:])


def target_loss(model: SplitModel, batch: tuple[Array, ...], **options: int) -> Float[Array, ""]:
    """The mean cross-entropy on marked targets, which need not be the next tokens.

    `batch` is tokens, targets and marks, and then any further inputs of the model.
    """
    tokens, targets, marked, *inputs = batch
    return masked_mean(cross_entropy(model.merge()(tokens, *inputs, **options), targets), marked)


class Fitted(NamedTuple):
    """A trained model, and the loss of each step."""

    model: SplitModel
    losses: list[float]


def fit(
    model: SplitModel,
    make_batch: Callable[[np.random.Generator, int], Any],
    config: TrainConfig,
    loss: Loss = answer_loss,
    trainable: Collection[str] | None = None,
) -> Fitted:
    """Train a copy of `model` on `make_batch(random, step)`, for each of `config.steps` steps.

    `make_batch` decides the size of a batch. Each new shape compiles once. A head start counts the
    tokens in the first array of each batch. `trainable` names the weights that train, if not all.
    """
    names = None if trainable is None else tuple(sorted(trainable))
    if names is not None and not (names and set(names) <= model.weights.keys()):
        raise InputError(f"trainable must list some of the model's weights, not {trainable!r:.80}.")
    random, recipe = np.random.default_rng(config.seed), replace(config, seed=0)
    batches: Iterator[Any] = (make_batch(random, step) for step in range(config.steps))
    if config.head_start:
        model, batches = _head_start(model, batches, config)
    state, losses = _initial_state(model, recipe, names), []
    for step, batch in enumerate(batches):
        state, value = train_step(state, batch, recipe, loss=loss, trainable=names)
        losses.append(finite_loss(value, step))
    return Fitted(state.model, losses)


def _head_start(
    model: SplitModel, batches: Iterator[Any], config: TrainConfig
) -> tuple[SplitModel, Iterator[Any]]:
    """Initialise from the tokens of the first batches, which are kept, so each is made once."""
    if not isinstance(model.merge(), Transformer):
        raise InputError("head_start needs a plain transformer, as untrained_model makes.")
    batches, ahead = itertools.tee(batches)
    parts, total = [], 0
    for batch in ahead:
        tokens = np.ravel(jax.tree.leaves(batch)[0])
        if tokens.dtype.kind not in "iu":
            raise InputError("head_start needs token ids as the first array of each batch.")
        parts.append(tokens)
        if (total := total + len(tokens)) >= COUNTED_TOKENS:
            break
    return with_head_start(model, np.concatenate(parts), config.seed, config.unigram_head), batches


@partial(jax.jit, static_argnames=("config", "trainable"))
def _initial_state(model: SplitModel, config: TrainConfig, trainable: Trainable) -> TrainState:
    optimizer = make_optimizer(config).init(trainable_weights(model, trainable))
    return TrainState(jax.tree.map(jnp.copy, model), optimizer)
