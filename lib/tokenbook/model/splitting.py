"""A model as a pytree: split once into weights and structure, to pass to plain `jax.jit`.

Taking an NNX module apart walks all its objects in Python, which can cost more than a small
model's whole decode step.
"""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
from flax import nnx

from tokenbook.core.config import ModelConfig
from tokenbook.core.errors import InputError, check_choice
from tokenbook.kernels.matmul import StoredMatrix, Transposed, worth_transposing
from tokenbook.kernels.packing import Packed
from tokenbook.kernels.quantization import KINDS, to_device
from tokenbook.kernels.quantized_matmul import Quantized
from tokenbook.model.transformer import Transformer

Weights = dict[str, Any]  # arrays; in a quantised model, the matrices are `Quantized`


@dataclass(frozen=True, eq=False)
class Structure:
    """A model's static part: all but its weights. It is compared by identity, which is free."""

    graph: nnx.GraphDef[Transformer]
    state: Any  # the tree definition of the module's state
    names: tuple[str, ...]


# Equal structures become one object, so a second model of the same config compiles nothing.
_structure = functools.cache(Structure)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SplitModel:
    """A pytree of named weights, such as `blocks.0.attention.qkv.weight`, and their structure.

    Attributes:
        weights: Each array by its name. In a quantised model, the matrices are held as integers.
        config: The sizes and architecture. `jax.jit` compiles once for each config.
        structure: The module without its arrays, from which `merge` builds it again.
    """

    weights: Weights
    config: ModelConfig = field(metadata={"static": True})
    structure: Structure = field(metadata={"static": True})

    def merge(self) -> Any:
        """The `Transformer`, or other module, again. Inside `jax.jit` this runs only in tracing.

        Returns:
            A module that can be called on token ids. It shares the arrays of `weights`.
        """
        leaves = [self.weights[name] for name in self.structure.names]
        return nnx.merge(self.structure.graph, jax.tree.unflatten(self.structure.state, leaves))

    @property
    def dtype(self) -> jax.typing.DTypeLike:
        """The float type of the KV cache, and of every weight that is not quantised."""
        return self.weights["embedding"].dtype

    @property
    def quantization(self) -> str | None:
        """The `quantize` that the model was loaded with, which is "int8", "int4" or None."""
        held = [weight.stored for weight in self.weights.values() if isinstance(weight, Quantized)]
        if not held:
            return None
        return "int4" if any(isinstance(stored, Packed) for stored in held) else "int8"

    @property
    def nbytes(self) -> int:
        """The memory that the weights take."""
        return sum(weight.nbytes for weight in self.weights.values())

    def for_few_tokens(self) -> Self:
        """The same model, laid out for steps of 2 to 16 tokens. Each matrix is copied once.

        Returns:
            A model with transposed matrices, if they are float32 on a CPU with memory to spare.
            Otherwise, this model itself.
        """
        matrices = {
            name: w
            for name, w in self.weights.items()
            if name.startswith("blocks.") and isinstance(w, jax.Array) and w.ndim == 2
        }
        # A notebook may have replaced a weight, so each copy is kept beside its original.
        copies = vars(self).setdefault("_transposed", {})
        new = {n: w for n, w in matrices.items() if n not in copies or copies[n][0] is not w}
        if new and not worth_transposing(list(new.values())):
            return self
        copies |= {name: (w, Transposed(w.T)) for name, w in new.items()}
        return replace(self, weights=self.weights | {name: copies[name][1] for name in matrices})


def split(model: Any) -> SplitModel:
    """Take apart a `Transformer`, or any module with a `config`. The result shares its arrays.

    Args:
        model: A Flax NNX module. It is left as it is.

    Returns:
        Its weights and structure, which can be an argument of a function under `jax.jit`.
    """
    graph, state = nnx.split(model)
    names = tuple(".".join(map(str, path)) for path, _ in nnx.to_flat_state(state))
    leaves, definition = jax.tree.flatten(state, lambda node: isinstance(node, StoredMatrix))
    weights = dict(zip(names, leaves, strict=True))
    return SplitModel(weights, model.config, _structure(graph, definition, names))


def quantize_model(model: SplitModel, kind: str) -> SplitModel:
    """A copy of a model in memory, as `load(..., quantize=kind)` would hold it."""
    check_choice("quantize", kind, KINDS)
    if model.quantization:
        raise InputError(f"This model is already {model.quantization}. Start from the original.")
    weights = {name: to_device(name, w, model.dtype, kind) for name, w in model.weights.items()}
    return replace(model, weights=weights)


def abstract_model(config: ModelConfig) -> SplitModel:
    """An abstract model: its weights are only shapes, so it takes no memory until filled in."""
    return split(nnx.eval_shape(lambda: Transformer(config, nnx.Rngs(0))))
