"""A short training run on batches that a function makes, with any loss.

`Trainer` reads one stream of text and can resume. An experiment needs neither, but it chooses its
examples, and which of their tokens count.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from tokenbook.core.errors import DivergedError, InputError
from tokenbook.model.splitting import SplitModel
from tokenbook.model.transformer import Transformer
from tokenbook.training.head_start import COUNTED_TOKENS, with_head_start
from tokenbook.training.optimizer import make_optimizer
from tokenbook.training.sizes import TrainConfig
from tokenbook.training.step import TrainState, token_losses

Loss = Callable[[SplitModel, Any], Float[Array, ""]]


def answer_loss(
    model: SplitModel, batch: tuple[Int[Array, "B T+1"], Bool[Array, "B T+1"]]
) -> Float[Array, ""]:
    """The mean loss on the tokens that are marked true. The others are read, and not predicted."""
    tokens, marked = batch
    counted = marked[:, 1:]
    return (token_losses(model, tokens) * counted).sum() / jnp.maximum(counted.sum(), 1)


def target_loss(model: SplitModel, batch: tuple[Array, ...], **options: int) -> Float[Array, ""]:
    """The mean loss on marked targets, which need not be the next tokens.

    `batch` is tokens, targets and marks, and then any further inputs of the model.
    """
    tokens, targets, marked, *inputs = batch
    logits = model.merge()(tokens, *inputs, **options)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
    return (losses * marked).sum() / jnp.maximum(marked.sum(), 1)


class Fitted(NamedTuple):
    """A trained model, and the loss of each step."""

    model: SplitModel
    losses: list[float]


def fit(
    model: SplitModel,
    make_batch: Callable[[np.random.Generator, int], Any],
    config: TrainConfig,
    loss: Loss = answer_loss,
) -> Fitted:
    """Train a copy of `model` on `make_batch(random, step)`, for each of `config.steps` steps.

    `make_batch` decides the size of a batch. Each new shape compiles once. A head start counts the
    tokens in the first array of each batch.
    """
    random, recipe = np.random.default_rng(config.seed), replace(config, seed=0)
    batches: Iterator[Any] = (make_batch(random, step) for step in range(config.steps))
    if config.head_start:
        model, batches = _head_start(model, batches, config)
    state, losses = _start(model, recipe), []
    for step, batch in enumerate(batches):
        state, value = _step(state, batch, recipe, loss)
        if not math.isfinite(value):
            raise DivergedError(f"The loss became {float(value)} at step {step + 1:,}.")
        losses.append(float(value))
    return Fitted(state.model, losses)


def _head_start(
    model: SplitModel, batches: Iterator[Any], config: TrainConfig
) -> tuple[SplitModel, Iterator[Any]]:
    """Count the first batches, and put them back, so that each is still made only once."""
    if not isinstance(model.merge(), Transformer):
        raise InputError("head_start needs a plain transformer, as untrained_model makes.")
    counted, parts, total = [], [], 0
    for batch in batches:
        tokens = np.ravel(jax.tree.leaves(batch)[0])
        if tokens.dtype.kind not in "iu":
            raise InputError("head_start needs token ids as the first array of each batch.")
        counted.append(batch)
        parts.append(tokens)
        if (total := total + len(tokens)) >= COUNTED_TOKENS:
            break
    model = with_head_start(model, np.concatenate(parts), config.seed, config.unigram_head)
    return model, itertools.chain(counted, batches)


@partial(jax.jit, static_argnames="config")
def _start(model: SplitModel, config: TrainConfig) -> TrainState:
    return TrainState(jax.tree.map(jnp.copy, model), make_optimizer(config).init(model.weights))


@partial(jax.jit, static_argnames=("config", "loss"), donate_argnames="state")
def _step(
    state: TrainState, batch: Any, config: TrainConfig, loss: Loss
) -> tuple[TrainState, Float[Array, ""]]:
    value, gradients = jax.value_and_grad(loss)(state.model, batch)
    weights = state.model.weights
    updates, optimizer = make_optimizer(config).update(gradients.weights, state.optimizer, weights)
    model = replace(state.model, weights=optax.apply_updates(weights, updates))
    return TrainState(model, optimizer), value
