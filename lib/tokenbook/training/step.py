"""The train step: a loss, its gradient, and the optimiser's update."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from tokenbook.core.errors import DivergedError
from tokenbook.model.splitting import SplitModel, Weights
from tokenbook.training.optimizer import make_optimizer
from tokenbook.training.sizes import TrainConfig

Loss = Callable[[SplitModel, Any], Float[Array, ""]]
Trainable = tuple[str, ...] | None  # the names of the weights that train. None is all of them


class TrainState(NamedTuple):
    """The train state: everything on the device that a step changes."""

    model: SplitModel
    optimizer: optax.OptState


def cross_entropy(
    logits: Float[Array, "... V"], targets: Int[Array | np.ndarray, "..."]
) -> Float[Array, "..."]:
    """The cross-entropy loss: minus the log-probability of each target, in nats."""
    right = jnp.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
    return jax.nn.logsumexp(logits, axis=-1) - right


def masked_mean(losses: Float[Array, "..."], mask: Bool[Array, "..."]) -> Float[Array, ""]:
    """The mean loss where the mask is true, or 0 if it is true nowhere."""
    return (losses * mask).sum() / jnp.maximum(mask.sum(), 1)


def token_losses(model: SplitModel, windows: Int[Array, "B T+1"]) -> Float[Array, "B T"]:
    """The cross-entropy of each token after the first, given those before it."""
    return cross_entropy(model.merge()(windows[:, :-1]), windows[:, 1:])


def next_token_loss(model: SplitModel, windows: Int[Array, "B T+1"]) -> Float[Array, ""]:
    """The pre-training loss: the mean over all tokens."""
    return token_losses(model, windows).mean()


def trainable_weights(model: SplitModel, trainable: Trainable) -> Weights:
    """The weights that get a gradient and an optimiser state. The others are frozen."""
    return model.weights if trainable is None else {name: model.weights[name] for name in trainable}


@partial(jax.jit, static_argnames=("config", "dtype", "loss", "trainable"), donate_argnames="state")
def train_step(
    state: TrainState,
    batch: Any,
    config: TrainConfig,
    dtype: DTypeLike | None = None,
    loss: Loss = next_token_loss,
    trainable: Trainable = None,
) -> tuple[TrainState, Float[Array, ""]]:
    """One gradient step. A `dtype` is mixed precision: products use it, weights stay float32."""

    def loss_of(weights: Weights) -> Array:
        weights = state.model.weights | weights
        cast = {n: w.astype(dtype) for n, w in weights.items() if dtype is not None and w.ndim == 2}
        return loss(replace(state.model, weights=weights | cast), batch)

    weights = trainable_weights(state.model, trainable)
    value, gradients = jax.value_and_grad(loss_of)(weights)
    updates, optimizer = make_optimizer(config).update(gradients, state.optimizer, weights)
    weights = state.model.weights | optax.apply_updates(weights, updates)
    return TrainState(replace(state.model, weights=weights), optimizer), value


def finite_loss(loss: Float[Array, ""], step: int) -> float:
    """A step's loss on the host, unless training has diverged. `step` counts from 0."""
    if not math.isfinite(loss):
        raise DivergedError(f"The loss became {float(loss)} at step {step + 1:,}.")
    return float(loss)
