import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support import LLAMA, run_python
from tokenbook.core import InputError
from tokenbook.training.parallel.mesh import mesh_shape
from tokenbook.training.parallel.tensor import fused_columns, narrowed


@pytest.mark.slow
def test_on_four_simulated_devices():
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    tests = Path(__file__).with_name("four_devices.py")
    result = run_python("-m", "pytest", "-pno:cacheprovider", tests, env=os.environ | devices)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(("H", "K"), [(2, 1), (6, 3), (9, 3), (12, 6), (12, 4), (12, 12)])
def test_every_query_head_is_on_one_device_beside_its_own_keys_and_values(H, K):
    config = replace(LLAMA, heads=H, kv_heads=K, head_size=2, hidden_width=36)
    for devices in (n for n in range(1, H + 1) if H % n == 0):
        part, seen = narrowed(config, devices), []
        for columns in fused_columns(config, devices)["attention.qkv"]:
            heads = columns[::2] // 2
            queries, keys, values = np.split(heads, [part.heads, part.heads + part.kv_heads])
            for i, query in enumerate(queries):
                own = i // (part.heads // part.kv_heads)
                assert keys[own] - H == values[own] - H - K == query // (H // K)
            seen += queries.tolist()
        assert seen == list(range(H))
        assert K % devices or part.kv_heads == K // devices  # no needless copies


@pytest.mark.parametrize(
    ("mesh", "message"),
    [
        ("2x2", "as in data=2,tensor=2"),
        ("", "as in data=2,tensor=2"),
        ("data=1,data=1", "each axis once"),
        ("data=-1", "as in data=2,tensor=2"),
        ((2, 2), "as in data=2,tensor=2"),
        ("pipeline=1", "one of data, tensor"),
        ("tensor=0", "at least 1"),
        ({"data": 1.0}, "whole number"),
        ("data=100,tensor=30", "takes 3,000 devices, and JAX finds"),
    ],
)
def test_an_unusable_mesh_is_refused(mesh, message):
    with pytest.raises(InputError, match=message):
        mesh_shape(mesh)
