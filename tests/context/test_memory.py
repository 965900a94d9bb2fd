import json

import jax
import pytest

from support import GPT, LLAMA
from tokenbook.context import kv_memory
from tokenbook.core import FormatError
from tokenbook.model import empty_cache
from tokenbook.model.hf.config import config_to_json

PLAIN = {"num_hidden_layers": 4, "num_attention_heads": 8, "hidden_size": 80}


@pytest.mark.parametrize("config", [LLAMA, GPT])
def test_the_size_is_that_of_real_buffers(config, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config_to_json(config)), encoding="utf-8")
    real = sum(array.nbytes for array in jax.tree.leaves(empty_cache(config, 1, 33)))
    for source in tmp_path, tmp_path / "config.json":
        assert kv_memory(source, itemsize=4).bytes(33) == real
    memory = kv_memory(tmp_path, itemsize=4)
    assert [memory.concurrency(33, 3 * real + 9, weights) for weights in (9, 10, 1e9)] == [3, 2, 0]


@pytest.mark.parametrize(
    ("settings", "numbers"),
    [
        ({}, 4 * 2 * 80 * 100),
        ({"num_key_value_heads": 2, "head_dim": 16}, 4 * 2 * 32 * 100),
        ({"multi_query": True}, 4 * 2 * 10 * 100),
        ({"n_head_kv": 2}, 4 * 2 * 20 * 100),
        ({"head_dim": 12, "v_head_dim": 8}, 4 * 8 * 20 * 100),
        ({"model_type": "mistral", "sliding_window": 10}, 4 * 2 * 80 * 10),
        ({"model_type": "gemma2", "sliding_window": 10}, 2 * 80 * (2 * 10 + 2 * 100)),
        ({"sliding_window": 10, "use_sliding_window": False}, 4 * 2 * 80 * 100),
        ({"sliding_window": 10, "max_window_layers": 3}, 2 * 80 * (10 + 3 * 100)),
        ({"kv_lora_rank": 12, "qk_rope_head_dim": 4}, 4 * 16 * 100),
        (
            {"layer_types": ["sliding_attention"] * 3 + ["full_attention"], "sliding_window": 10},
            2 * 80 * (3 * 10 + 100),
        ),
    ],
)
def test_kinds_of_attention(settings, numbers):
    assert kv_memory({"text_config": PLAIN | settings}).bytes(100) == 2 * numbers


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({}, "lacks the setting num_hidden_layers"),
        (PLAIN | {"hidden_size": "80"}, "hidden_size"),
        (PLAIN | {"layer_types": ["linear_attention"]}, "linear_attention"),
        (PLAIN | {"mamba_d_state": 16}, "mamba_d_state"),
        (PLAIN | {"sliding_window": 10}, "no layer_types"),
        (PLAIN | {"is_encoder_decoder": True}, "is_encoder_decoder"),
    ],
)
def test_what_is_not_understood_is_refused(config, cause):
    with pytest.raises(FormatError, match=cause):
        kv_memory(config)
