"""A transformer's hyperparameters. They need no JAX, so sizes can be computed without a model."""

from dataclasses import dataclass
from typing import Literal

from tokenbook.core.errors import InputError, check_choice, check_integer, check_number


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """A transformer's sizes and architecture. The defaults are Llama's, the others GPT-2's.

    Attributes:
        vocab_size: V, the number of token ids that the model reads and scores.
        width: D, the length of the vector that stands for each token between blocks.
        layers: The number of blocks, each of which has attention and an MLP.
        heads: H, the number of query heads in each attention layer. A multiple of `kv_heads`.
        kv_heads: K, the number of key and value heads. Fewer than `heads` is grouped-query
            attention, which makes the KV cache smaller.
        head_size: C, the length of one head's query, key or value. Even, for rotary positions.
        hidden_width: F, the length of each token's vector inside the MLP.
        window: The context window, which is the most tokens in a prompt and its reply together.
        norm: "rms" for RMSNorm, or "layer" for LayerNorm, which also centres and adds a bias.
        positions: "rotary" (RoPE) rotates queries and keys. "learned" adds a trained vector for
            each position to the embedding.
        feed_forward: The MLP's activation, which is "swiglu" (with a gate) or "gelu" (without).
        bias: Whether the linear layers of the blocks add a bias vector.
        tied_head: Whether the LM head reuses the embedding, instead of a matrix of its own.
        rope_theta: The base of RoPE's frequencies, at least 1. A larger one rotates more slowly.
        norm_eps: What a norm adds to the mean square, so that it never divides by zero.
    """

    vocab_size: int
    width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    hidden_width: int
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
        """The shapes of the weight matrices in all the blocks (qkv, out, up and down of each)."""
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
