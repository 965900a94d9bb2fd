"""A mixture-of-experts (MoE) BLT, whose global MLPs are routed by a patch's entropy.

The router has no weights, and needs no load-balancing loss: its edges are quantiles.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from tokenbook.core.config import ModelConfig
from tokenbook.core.errors import InputError, check_integer
from tokenbook.frontier.blt import BLT, Entropy, PatchConfig, pool, spread
from tokenbook.frontier.stack import Stack
from tokenbook.model.layers import FeedForward


@dataclass(frozen=True, kw_only=True)
class ExpertConfig(PatchConfig):
    """A patch runs one expert, so the FLOPs that count are those of the plain model."""

    edges: tuple[float, ...]
    """Rising entropies. Expert i takes the patches between edge i - 1 and edge i."""


def patch_entropy(entropy: Float[Array, "B T"], ends: Bool[Array, "B T"], P: int) -> Array:
    """The mean of the guide's entropy over each patch, of shape [B, P]."""
    return pool(entropy[..., None], ends, P)[..., 0]


def balanced_edges(
    entropy: Float[Array, "B T"], ends: Bool[Array, "B T"], experts: int
) -> tuple[float, ...]:
    """Edges that give each expert an equal share of the bytes. Patches differ in length."""
    check_integer("experts", experts, 1)
    own_patch = jnp.roll(ends, 1, axis=1).at[:, 0].set(True)  # counts patches begun, not ended
    of_each_byte = spread(patch_entropy(entropy, ends, ends.shape[1])[..., None], own_patch)
    return tuple(np.quantile(of_each_byte, np.arange(1, experts) / experts).tolist())


class Experts(nnx.Module):
    """A mixture-of-experts layer: several MLPs, of which each position uses the one in `routes`."""

    routes: Int[Array, "B P"]

    def __init__(self, config: ModelConfig, count: int, rngs: nnx.Rngs) -> None:
        self.experts = nnx.List([FeedForward(config, rngs) for _ in range(count)])

    def __call__(self, x: Float[Array, "B P D"]) -> Array:
        # All run and one is kept, which keeps shapes static. At scale, rows are sent to their own.
        results = jnp.stack([expert(x) for expert in self.experts], axis=2)
        return (jax.nn.one_hot(self.routes, len(self.experts))[..., None] * results).sum(axis=2)


class EntropyExperts(BLT):
    """More weights for the same FLOPs: easy and hard patches get different MLPs."""

    config: ExpertConfig

    def __init__(self, config: ExpertConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        for block in self.latent.blocks:
            block.feed_forward = Experts(config.latent, len(config.edges) + 1, rngs)  # type: ignore[assignment]

    def global_layers(self, ends: Bool[Array, "B T"], entropy: Entropy) -> Stack:
        routed = nnx.clone(self.latent)  # it shares the weights
        for block in routed.blocks:
            block.feed_forward.routes = self.routes(ends, entropy)  # type: ignore[attr-defined]
        return routed

    def routes(self, ends: Bool[Array, "B T"], entropy: Entropy) -> Int[Array, "B P"]:
        """The router: the number of the expert for each patch."""
        if entropy is None:
            raise InputError("Experts are chosen by entropy, so they need a guide.")
        means = patch_entropy(entropy, ends, self.config.latent.window)
        return (means[..., None] > jnp.array(self.config.edges)).sum(axis=-1)


class ExpertsInTurn(EntropyExperts):
    """The control: round-robin routing to the same experts, whatever a patch holds."""

    def routes(self, ends: Bool[Array, "B T"], entropy: Entropy) -> Int[Array, "B P"]:
        return jnp.arange(self.config.latent.window)[None] % (len(self.config.edges) + 1)
