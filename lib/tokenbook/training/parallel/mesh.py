"""The device mesh: a grid with one axis for data parallelism and one for tensor parallelism."""

import re
from collections.abc import Mapping

import jax
import numpy as np
from jax.sharding import AxisType, Mesh

from tokenbook.core.config import ModelConfig
from tokenbook.core.errors import InputError, check_choice, check_integer

AXES = ("data", "tensor")
MeshRequest = str | Mapping[str, int] | None
"""Such as "data=2,tensor=2" or {"tensor": 2}. With no `data`, it takes the devices left over."""


def mesh_shape(request: MeshRequest) -> tuple[int, int]:
    """The lengths of the two axes, checked against the devices that there are."""
    sizes, count = _axis_sizes(request), jax.device_count()
    tensor = sizes.get("tensor", 1)
    data = sizes.get("data", max(1, count // tensor))
    wanted = f"The mesh data={data},tensor={tensor} takes {data * tensor:,} devices"
    if data * tensor > count:
        cpu = jax.default_backend() == "cpu" and jax.process_count() == 1
        hint = f", or simulate them with JAX_NUM_CPU_DEVICES={data * tensor}" if cpu else ""
        raise InputError(f"{wanted}, and JAX finds {count}. Ask for fewer{hint}.")
    if data * tensor < count and jax.process_count() > 1:
        raise InputError(f"{wanted}. With several processes it must take all {count}.")
    return data, tensor


def make_mesh(request: MeshRequest, config: ModelConfig, batch_size: int) -> Mesh:
    """The mesh for this model and batch. Devices that split a layer are neighbours."""
    data, tensor = mesh_shape(request)
    if "data" not in _axis_sizes(request) and jax.process_count() == 1:
        data = max(_divisors(data, batch_size))
    if batch_size % data:
        raise InputError(
            f"A batch of {batch_size} windows cannot be shared equally by data={data}. "
            f"Choose a mesh whose data is one of {_divisors(batch_size, batch_size)}."
        )
    fitting = _divisors(config.heads, config.heads, config.width, config.hidden_width)
    if tensor not in fitting:
        raise InputError(
            f"A model with {config.heads} heads, width {config.width} and hidden width "
            f"{config.hidden_width} cannot be split equally by tensor={tensor}. "
            f"Choose a tensor from {fitting}, or a larger model."
        )
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    grid = np.reshape(np.array(devices[: data * tensor]), (data, tensor))
    return Mesh(grid, AXES, axis_types=(AxisType.Auto,) * 2)


def _axis_sizes(request: MeshRequest) -> Mapping[str, int]:
    if isinstance(request, str):
        parts = [re.fullmatch(r"\s*(\w+)\s*=\s*([0-9]{1,9})\s*", p) for p in request.split(",")]
        sizes = {part[1]: int(part[2]) for part in parts if part}
        request = sizes if len(sizes) == len(parts) else request
    if request is not None and not isinstance(request, Mapping):
        raise InputError(f"A mesh names each axis once, as in data=2,tensor=2, not {request!r}.")
    for axis, size in (request or {}).items():
        check_choice("A mesh's axis", axis, AXES)
        check_integer(f"The mesh's {axis}", size, 1)
    return request or {}


def _divisors(most: int, *numbers: int) -> list[int]:
    return [n for n in range(1, most + 1) if not any(number % n for number in numbers)]
