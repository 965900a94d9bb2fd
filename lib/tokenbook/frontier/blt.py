"""The Byte Latent Transformer: small layers for every byte, and large ones for every patch.

A patch ends where a small guide model is unsure of the next byte. That is known as soon as the
patch's last byte is read, so its summary can help to predict the next byte, and no earlier one.
"""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from tokenbook.core.config import ModelConfig
from tokenbook.core.errors import InputError, check_integer, check_number
from tokenbook.frontier.stack import Stack, block_flops, nearby, shape
from tokenbook.model.layers import Linear, Norm, random_weights

Entropy = Float[Array, "B T"] | None  # the guide's, for the models that have one


@dataclass(frozen=True, kw_only=True)
class PatchConfig:
    """The sizes of a BLT: local layers over bytes, and global layers over patches."""

    local: ModelConfig = shape(64, 2, 256)  # noqa: RUF009 (it is frozen)
    """The decoder. The encoder is one such layer, and the window is in bytes."""
    latent: ModelConfig = shape(128, 3, 96)  # noqa: RUF009
    """The global transformer. Its window is in patches, and any more than that are not pooled."""
    reach: int = 8
    """The bytes that one local layer sees. What lies further back must come through a patch."""
    patch_size: float = 4.0
    """The mean bytes in a patch that the boundaries aim for."""
    threshold: float = 3.0
    """The entropy, in bits, above which a patch ends. `entropy_threshold` suits it to a text."""

    def __post_init__(self) -> None:
        check_integer("reach", self.reach, 1)
        check_number("patch_size", self.patch_size, 1)
        check_number("threshold", self.threshold, 0)

    @property
    def window(self) -> int:
        """The bytes that the model reads at once."""
        return self.local.window

    def flops(self) -> float:
        """The FLOPs of a forward pass for one byte, without the guide or any padding."""
        d, D, patches = self.local.width, self.latent.width, self.window / self.patch_size
        local = block_flops(replace(self.local, layers=self.local.layers + 1), self.reach)
        per_patch = block_flops(self.latent, patches / 2) + 4 * d * D
        return local + 2 * d * self.local.vocab_size + per_patch / self.patch_size


def entropy_threshold(entropy: Float[np.ndarray, "..."], patch_size: float) -> float:
    """The entropy that one byte in `patch_size` exceeds."""
    check_number("patch_size", patch_size, 1)
    return float(np.quantile(entropy, 1 - 1 / patch_size))


def pool(x: Float[Array, "B T D"], ends: Bool[Array, "B T"], P: int) -> Float[Array, "B P D"]:
    """Mean pooling over each of the first P patches. An unused place holds zeros."""
    patch = jnp.cumsum(ends, axis=1) - ends
    member = (patch[:, None] == jnp.arange(P)[:, None]).astype(x.dtype)
    return member @ x / jnp.maximum(member.sum(axis=-1, keepdims=True), 1)


def spread(patches: Float[Array, "B P D"], ends: Bool[Array, "B T"]) -> Float[Array, "B T D"]:
    """Unpool: give each byte the last patch that has ended. Its own would leak later bytes."""
    finished = jnp.cumsum(ends, axis=1) - 1
    return jnp.take_along_axis(patches, finished[..., None], axis=1, mode="clip")


class BLT(nnx.Module):
    """Encode bytes, pool them into patches, run the global transformer, and decode bytes."""

    def __init__(self, config: PatchConfig, rngs: nnx.Rngs) -> None:
        d, D = config.local.width, config.latent.width
        self.config = config
        self.embedding = random_weights(config.local.vocab_size, d, 0.02, rngs)
        self.encoder = Stack(replace(config.local, layers=1), rngs)
        self.pooled_norm, self.widen = Norm(config.local), Linear(d, D, bias=False, rngs=rngs)
        self.latent = Stack(config.latent, rngs)
        self.latent_norm, self.out = Norm(config.latent), Linear(D, d, bias=False, rngs=rngs)
        self.decoder, self.norm = Stack(config.local, rngs), Norm(config.local)

    def __call__(self, ids: Int[Array, "B T"], entropy: Entropy = None) -> Float[Array, "B T V"]:
        x = self.encode(ids)
        return self.decode(x + self.summarise(x, self.ends(x, entropy), entropy))

    def encode(self, ids: Int[Array, "B T"]) -> Float[Array, "B T d"]:
        """A vector for each byte, which knows the few bytes before it."""
        return self.encoder(self.embedding[...][ids], nearby(ids.shape[1], self.config.reach))

    def ends(self, x: Float[Array, "B T d"], entropy: Entropy) -> Bool[Array, "B T"]:
        """True at each patch's last byte. The start token is a patch of its own."""
        return self.boundaries(x, entropy).at[:, 0].set(True)

    def boundaries(self, x: Float[Array, "B T d"], entropy: Entropy) -> Bool[Array, "B T"]:
        """The rule that ends patches, which must not look at later bytes."""
        if entropy is None:
            raise InputError("Entropy patches need a guide: a small model that predicts bytes.")
        return entropy > self.config.threshold

    def summarise(
        self, x: Float[Array, "B T d"], ends: Bool[Array, "B T"], entropy: Entropy
    ) -> Float[Array, "B T d"]:
        """The global call: for each byte, a summary of the finished patches."""
        P = self.config.latent.window
        patches = self.widen(self.pooled_norm(pool(x, ends, P)))
        patches = self.global_layers(ends, entropy)(patches, nearby(P, P))
        return spread(self.out(self.latent_norm(patches)), ends)

    def global_layers(self, ends: Bool[Array, "B T"], entropy: Entropy) -> Stack:
        """The global transformer. A mixture of experts routes each patch here."""
        return self.latent

    def decode(
        self, x: Float[Array, "B T d"], mask: Bool[Array, "T T"] | None = None
    ) -> Float[Array, "B T V"]:
        """The logits of the next byte, from the bytes' vectors with their summaries added."""
        mask = nearby(x.shape[1], self.config.reach) if mask is None else mask
        return self.norm(self.decoder(x, mask)) @ self.embedding[...].T


class FixedPatches(BLT):
    """The control: the same model, with a boundary every `patch_size` bytes and no guide."""

    def boundaries(self, x: Float[Array, "B T d"], entropy: Entropy) -> Bool[Array, "B T"]:
        regular = jnp.arange(x.shape[1]) % self.config.patch_size < 1
        return jnp.broadcast_to(regular, x.shape[:2])
