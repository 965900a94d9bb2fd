"""Each family gives the logits of `transformers`, on the models of benchmarks/families.py."""

import json
import runpy
from dataclasses import replace

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import tokenbook
from support import LLAMA, ROOT, random_lm, random_model
from tokenbook.core import FormatError, InputError, RopeScaling
from tokenbook.evaluation.masked_pass import masked_pass
from tokenbook.inference import CachedDecoder, Sampling, steps
from tokenbook.inference.scoring import Span, row_nats
from tokenbook.model.hf.config import config_from_json, config_to_json
from tokenbook.model.inspection import attention_maps
from tokenbook.serving.runner import Row, Runner
from tokenbook.tokenization import BytePairTokenizer
from tokenbook.training.examples import Example
from tokenbook.training.lora import add_lora
from tokenbook.training.step import token_losses
from tokenbook.training.tuning import FineTuner, tuning_config

STORED = json.loads((ROOT / "tests" / "families.json").read_bytes())
FAMILIES = [name for name, entry in STORED.items() if isinstance(entry, dict) and "config" in entry]
IDS, EVERY = STORED["ids"], STORED["every"]
seeded_tensor = runpy.run_path(ROOT / "benchmarks" / "peers" / "seeded.py")["seeded_tensor"]
MIXED = replace(LLAMA, sliding_window=3, global_layers=(1,), nope_layers=(1,), qk_norm=True)


def load(name, folder):
    (folder / "config.json").write_bytes(json.dumps(STORED[name]["config"]).encode())
    tensors = {key: seeded_tensor(key, shape) for key, shape in STORED[name]["shapes"].items()}
    save_file(tensors, folder / "model.safetensors")
    BytePairTokenizer([]).save(folder)
    return tokenbook.load(folder, "float32")


def assert_stored(name, logits):
    expected = np.array(STORED[name]["logits"])
    np.testing.assert_allclose(logits[:, : expected.shape[1]], expected, atol=1e-4)


@pytest.mark.parametrize("name", FAMILIES)
def test_with_no_cache_and_after_saving(name, tmp_path):
    lm = load(name, tmp_path)
    assert_stored(name, lm.logits(IDS)[EVERY - 1 :: EVERY])
    assert lm.config.parameter_count == sum(map(np.prod, STORED[name]["shapes"].values()))
    lm.save(tmp_path / "again")
    again = tokenbook.load(tmp_path / "again", "float32")
    assert again.config == lm.config
    assert config_to_json(lm.config)["model_type"] == STORED[name]["config"]["model_type"]
    jax.tree.map(np.testing.assert_array_equal, again.model, lm.model)


@pytest.mark.parametrize("wide", [False, True], ids=["jax", "kernels"])
@pytest.mark.parametrize(
    "name",
    [
        name if name == "SmolLM3, sliding" else pytest.param(name, marks=pytest.mark.slow)
        for name in FAMILIES
    ],
)
def test_cached_and_paged(name, wide, tmp_path, request, monkeypatch):
    if wide:
        request.getfixturevalue("kernels")
        monkeypatch.setattr("tokenbook.kernels.native.WIDE", 0)
    model = load(name, tmp_path).model
    decoder, table = CachedDecoder(model), list(range(13))[::-1]
    runner = Runner(model, 257, blocks=13, block_size=16, max_batch=1, chunk=16)
    cached, paged = [], []
    for end in range(EVERY, len(IDS) + 1, EVERY):  # a prefill, and then a decode step
        for start, stop in (end - EVERY, end - 1), (end - 1, end):
            ours = decoder.feed([IDS[start:stop]])[0]
            engines = runner.step([Row(IDS[start:stop], start, table, Sampling(), 0)]).logits[0]
        cached.append(ours), paged.append(engines)
    assert_stored(name, np.array(cached))
    assert_stored(name, np.array(paged))


def test_older_configs_leave_the_layers_to_the_defaults():
    for name in FAMILIES:
        record = STORED[name]["config"]
        short = {k: v for k, v in record.items() if k not in ("layer_types", "no_rope_layers")}
        assert config_from_json(short) == config_from_json(record)
    unused = STORED["Qwen2"]["config"] | {"sliding_window": 32_768, "max_window_layers": 0}
    assert config_from_json(unused).sliding_window is None


def test_yarn_added_to_a_config_lengthens_its_window():
    yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
    config = config_from_json(STORED["Qwen2"]["config"] | {"rope_scaling": yarn, "rope_theta": 50})
    assert (config.window, config.rope_theta) == (1024, 50)
    assert config.rope_scaling.attention_factor == pytest.approx(1.1386, abs=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"factor": "4"},
        {"original_max_position_embeddings": 64.5},
        {"max_position_embeddings": "256"},
    ],
)
def test_a_bad_rotary_setting_is_named(change):
    record = STORED["Qwen3, YaRN"]["config"]
    with pytest.raises(FormatError, match=f"{next(iter(change))} must be"):
        config_from_json(record | change | {"rope_parameters": record["rope_parameters"] | change})


@pytest.mark.slow
def test_packed_rows_tuning_and_inspection_keep_each_layers_window_and_rotation():
    model, texts = random_model(MIXED), [np.int32(IDS[:9]), np.int32(IDS[9:21])]
    nats = [token_losses(model, text[None]).sum() for text in texts]
    spans = [Span(0, text, np.ones(len(text) - 1, bool)) for text in texts]
    np.testing.assert_allclose(row_nats(model, spans, 32), nats, rtol=1e-5)
    examples = [Example(text, np.ones(len(text), bool)) for text in texts]
    tuner = FineTuner(add_lora(model, 2), examples, tuning_config(3, 0.02), "float32")
    assert tuner.loss(examples) == pytest.approx(float(sum(nats)) / 19, rel=1e-5)
    assert list(tuner.run())[-1] < tuner.losses[0]
    maps = attention_maps(model, [texts[0]])
    assert [np.count_nonzero(layer[0, 0, -1]) for layer in maps] == [3, 9]
    x, _ = masked_pass(model, texts[0], np.arange(9), np.tri(9, dtype=bool), np.zeros(9, int))
    np.testing.assert_allclose(
        model.merge().logits(x[None]), steps.forward(model, texts[0][None]), atol=1e-4
    )


def test_settings_that_make_no_model_or_no_folder_are_refused(tmp_path):
    for change in {"nope_layers": [2]}, {"sliding_window": 0}, {"rope_scaling": {"factor": 2}}:
        with pytest.raises(InputError, match=next(iter(change))):
            replace(LLAMA, **change)
    with pytest.raises(InputError, match="fast_turns"):
        RopeScaling(kind="llama3", factor=2, slow_turns=4, fast_turns=1)
    with pytest.raises(InputError, match="one family"):
        random_lm(MIXED).save(tmp_path)
