"""Sharding: where each array lives on a mesh, and the train step that keeps it there.

A batch is sharded by rows along "data". Every matrix, with its optimiser state, is sharded by rows
along "tensor". Vectors are small, so they are replicated.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tokenbook.model.splitting import SplitModel
from tokenbook.training.parallel.tensor import TensorParallelModel
from tokenbook.training.sizes import TrainConfig
from tokenbook.training.step import TrainState, train_step


def shardings(arrays: Any, mesh: Mesh) -> Any:
    """A sharding for each weight or moment. A table whose rows do not divide is replicated."""

    def place(array: Array) -> NamedSharding:
        devices = mesh.shape["tensor"]
        cut = devices > 1 and array.ndim == 2 and array.shape[0] % devices == 0
        return NamedSharding(mesh, P("tensor") if cut else P())

    return jax.tree.map(place, arrays)


def scatter(array: Array | np.ndarray, sharding: NamedSharding) -> Array:
    """Every process has the whole array, and hands each of its own devices their part."""
    return jax.make_array_from_callback(array.shape, sharding, np.asarray(array).__getitem__)


def gather(array: Array) -> np.ndarray:
    """The whole array, on the host. Every process must ask for it."""
    if array.is_fully_addressable or array.is_fully_replicated:
        return np.asarray(array)
    return multihost_utils.process_allgather(array, tiled=True)


def on_mesh(model: SplitModel, mesh: Mesh) -> SplitModel:
    """The tensor-parallel model, if the mesh has that axis. Data parallelism needs no change."""
    if mesh.shape["tensor"] == 1:
        return model
    return TensorParallelModel(model.weights, model.config, model.structure, mesh)


@partial(jax.jit, static_argnames=("config", "dtype", "mesh"), donate_argnames="state")
def sharded_step(
    state: TrainState,
    windows: Int[Array, "B T+1"],
    config: TrainConfig,
    dtype: DTypeLike,
    mesh: Mesh,
) -> tuple[TrainState, Float[Array, ""]]:
    """`train_step` on a mesh. Left alone, the compiler might return the state resharded."""
    split_state = state._replace(model=on_mesh(state.model, mesh))
    (model, optimizer), loss = train_step(split_state, windows, config, dtype)
    state = TrainState(SplitModel(model.weights, model.config, model.structure), optimizer)
    return jax.lax.with_sharding_constraint(state, shardings(state, mesh)), loss
