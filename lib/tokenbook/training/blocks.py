"""Model surgery: take a model's blocks out, and put something else in their place.

Tensor and pipeline parallelism use this, so the model's own code needs no notion of devices.
"""

import functools
from collections.abc import Callable
from dataclasses import replace

from flax import nnx
from jaxtyping import Array

from tokenbook.core.config import ModelConfig
from tokenbook.model.splitting import SplitModel, Weights, abstract_model
from tokenbook.model.transformer import Block, Transformer


def block_weights(model: SplitModel, layer: int) -> Weights:
    """One block's weights, under names such as `attention.qkv.weight`."""
    prefix = f"blocks.{layer}."
    return {n.removeprefix(prefix): w for n, w in model.weights.items() if n.startswith(prefix)}


def as_block(config: ModelConfig, weights: Weights) -> Block:
    """The library's block, holding what `block_weights` gives."""
    return _one_block_model(config, {f"blocks.0.{name}": w for name, w in weights.items()}).blocks[
        0
    ]


def around(model: SplitModel, middle: Callable[[Array, Array], Array]) -> Transformer:
    """The model with `middle(x, positions)` in place of all its blocks. It keeps no cache."""
    ends = {name: w for name, w in model.weights.items() if not name.startswith("blocks.")}
    transformer = _one_block_model(model.config, ends)
    transformer.blocks = nnx.List([lambda x, positions, *_: (middle(x, positions), None)])  # type: ignore[list-item]
    return transformer


def _one_block_model(config: ModelConfig, weights: Weights) -> Transformer:
    """A model of one block, in which every weight that is not given is only a shape."""
    empty = _abstract_model(replace(config, layers=1))
    return replace(empty, weights=empty.weights | weights).merge()


_abstract_model = functools.cache(abstract_model)
