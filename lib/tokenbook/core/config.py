"""A transformer's hyperparameters. They need no JAX, so sizes can be computed without a model."""

from dataclasses import dataclass
from typing import Literal

from tokenbook.core.errors import InputError, check_choice, check_integer, check_number


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """A transformer's sizes and architecture. The defaults are Llama's, the others GPT-2's."""

    vocab_size: int  # V
    width: int  # D
    layers: int
    heads: int  # H
    kv_heads: int  # K
    head_size: int  # C
    hidden_width: int  # F
    window: int
    norm: Literal["rms", "layer"] = "rms"
    positions: Literal["rotary", "learned"] = "rotary"
    feed_forward: Literal["swiglu", "gelu"] = "swiglu"
    bias: bool = False
    tied_head: bool = True
    rope_theta: float = 10_000.0
    norm_eps: float = 1e-5

    def __post_init__(self) -> None:
        sizes = "vocab_size width layers heads kv_heads head_size hidden_width window"
        for name in sizes.split():
            check_integer(name, getattr(self, name), 1)
        check_choice("norm", self.norm, ("rms", "layer"))
        check_choice("positions", self.positions, ("rotary", "learned"))
        check_choice("feed_forward", self.feed_forward, ("swiglu", "gelu"))
        check_number("rope_theta", self.rope_theta, 1)
        check_number("norm_eps", self.norm_eps, 0)
        if self.heads % self.kv_heads:
            raise InputError(
                f"heads ({self.heads}) must be a multiple of kv_heads ({self.kv_heads})."
            )
        if self.positions == "rotary" and self.head_size % 2:
            raise InputError(f"Rotary positions need an even head_size, not {self.head_size}.")

    @property
    def block_matrices(self) -> list[tuple[int, int]]:
        """The shapes of the weight matrices in all the blocks: qkv, out, up and down of each."""
        D, F, H, C = self.width, self.hidden_width, self.heads, self.head_size
        up = 2 * F if self.feed_forward == "swiglu" else F
        return self.layers * [(D, (H + 2 * self.kv_heads) * C), (H * C, D), (D, up), (F, D)]

    @property
    def parameter_count(self) -> int:
        """The number of weights, counting a tied embedding once."""
        matrices = sum((rows + self.bias) * columns for rows, columns in self.block_matrices)
        norms = (2 * self.layers + 1) * self.width * (2 if self.norm == "layer" else 1)
        table_rows = self.vocab_size * (1 if self.tied_head else 2)
        table_rows += self.window if self.positions == "learned" else 0
        return matrices + norms + table_rows * self.width
