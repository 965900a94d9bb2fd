import json
from contextlib import nullcontext
from dataclasses import replace

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tokenbook
from support import GPT, GPT2, LLAMA, SMOLLM2, random_lm, references
from tokenbook.core import FormatError, InputError
from tokenbook.model.hf import quantized
from tokenbook.model.hf.config import config_from_json, config_to_json

IDS = [3, 1, 4, 1, 5, 9, 2, 6]


@pytest.fixture
def folder(tmp_path):
    random_lm().save(tmp_path)
    return tmp_path


def edit_tensors(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_bytes(json.dumps(json.loads(path.read_bytes()) | changes).encode())


@pytest.mark.parametrize("name", [GPT2, SMOLLM2])
def test_pretrained_models_give_the_values_of_transformers(fetch, name):
    lm = fetch(lambda name: tokenbook.load(name, "float32"), name)
    expected, texts = references()[name], references()["texts"]
    assert [lm.tokenizer.encode(text) for text in texts] == expected["ids"]
    logits = lm.logits(expected["ids"][0])
    assert logits.dtype == np.float32
    np.testing.assert_allclose(
        logits[:, references()["columns"]], expected["logits"], atol=2e-3, rtol=0
    )
    assert lm.generate(texts[0], 12, temperature=0).token_ids == expected["greedy"]


@pytest.mark.parametrize(
    "config", [LLAMA, GPT, replace(LLAMA, tied_head=False, bias=True, layers=12)]
)
def test_a_saved_model_comes_back_weight_for_weight(config, tmp_path):
    lm = random_lm(config)
    lm.save(tmp_path)
    loaded = tokenbook.load(tmp_path, "float32")
    assert (loaded.config, loaded.end_ids, loaded.start_id) == (config, {256}, 256)
    jax.tree.map(np.testing.assert_array_equal, loaded.model.weights, lm.model.weights)


def test_each_family_is_stored_its_own_way_round(tmp_path):
    for config, name, shape in [
        (LLAMA, "model.layers.0.mlp.down_proj.weight", (32, 48)),
        (GPT, "transformer.h.0.mlp.c_proj.weight", (48, 32)),
    ]:
        random_lm(config).save(tmp_path, overwrite=True)
        assert load_file(tmp_path / "model.safetensors")[name].shape == shape


def test_saving_never_overwrites_unasked(folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match="already holds a model"):
        random_lm(seed=1).save(folder)
    with pytest.raises(InputError, match="can be saved"):
        random_lm(replace(LLAMA, norm="layer")).save(folder, overwrite=True)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_sharded_files_load_and_a_missing_shard_is_named(folder):
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = {name: f"model-{i % 3}.safetensors" for i, name in enumerate(tensors)}
    for file in set(shards.values()):
        save_file({name: tensors[name] for name in tensors if shards[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_bytes(
        json.dumps({"weight_map": shards}).encode()
    )
    jax.tree.map(
        np.testing.assert_array_equal,
        tokenbook.load(folder, "float32").model.weights,
        random_lm().model.weights,
    )
    (folder / "model-1.safetensors").unlink()
    with pytest.raises(FormatError, match=r"model-1\.safetensors is missing"):
        tokenbook.load(folder)


def test_a_tied_head_may_be_stored_and_an_untied_one_must(folder):
    edit_config(folder, tie_word_embeddings=False)
    with pytest.raises(FormatError, match=r"lacks the tensor lm_head\.weight"):
        tokenbook.load(folder)
    edit_config(folder, tie_word_embeddings=True)
    edit_tensors(
        folder, lambda t: t.update({"lm_head.weight": t["model.embed_tokens.weight"].copy()})
    )
    np.testing.assert_array_equal(
        tokenbook.load(folder, "float32").logits(IDS), random_lm().logits(IDS)
    )
    edit_tensors(folder, lambda t: t.update({"lm_head.weight": t["lm_head.weight"] + 1}))
    with pytest.raises(FormatError, match="differs from the embedding"):
        tokenbook.load(folder)


def test_bfloat16_halves_the_weights_and_stays_close(folder):
    lm = tokenbook.load(folder, dtype="bfloat16")
    assert {weight.itemsize for weight in lm.model.weights.values()} == {2}
    np.testing.assert_allclose(lm.logits(IDS), random_lm().logits(IDS), atol=0.1)
    assert lm.generate(IDS, 3, 0) == lm.generate(IDS, 3, 0, use_cache=False)


def test_both_places_for_rope_theta_agree():
    record = config_to_json(replace(LLAMA, rope_theta=123.0))
    nested = {"rope_parameters": {"rope_theta": record.pop("rope_theta"), "rope_type": "default"}}
    assert config_from_json(record | nested) == replace(LLAMA, rope_theta=123.0)
    older = {"rope_theta": 5.0, "rope_scaling": nested["rope_parameters"]}
    assert config_from_json(record | older) == replace(LLAMA, rope_theta=123.0)


@pytest.mark.parametrize(
    ("in_config", "in_generation_config", "ends"),
    [(7, None, {7, 256}), ([7, 8], None, {7, 8, 256}), (7, 9, {9, 256}), (None, None, {256})],
)
def test_the_end_tokens_of_the_config_and_of_the_tokenizer_both_end_a_reply(
    folder, in_config, in_generation_config, ends
):
    edit_config(folder, eos_token_id=in_config)
    generation = json.dumps({"eos_token_id": in_generation_config})
    (folder / "generation_config.json").write_bytes(generation.encode())
    assert tokenbook.load(folder).end_ids == ends


@pytest.mark.parametrize("config", [LLAMA, GPT])
def test_tied_weights_may_be_stored_as_the_head_alone(config, tmp_path):
    random_lm(config).save(tmp_path)
    name = "model.embed_tokens.weight" if config is LLAMA else "transformer.wte.weight"
    edit_tensors(tmp_path, lambda t: t.update({"lm_head.weight": t.pop(name)}))
    np.testing.assert_array_equal(
        tokenbook.load(tmp_path, "float32").logits(IDS), random_lm(config).logits(IDS)
    )


def test_such_a_file_loads_again_from_its_kept_quantised_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(quantized, "_SMALLEST_KEPT", 0)
    monkeypatch.setattr(quantized, "_DISK_LEFT", 0)
    monkeypatch.setattr(quantized, "cache_folder", lambda: tmp_path)
    random_lm(LLAMA).save(folder := tmp_path / "model")
    edit_tensors(folder, lambda t: t.update({"lm_head.weight": t.pop("model.embed_tokens.weight")}))
    first = tokenbook.load(folder, "float32", "int8")
    assert any(tmp_path.glob("quantized/*/embedding*"))
    again = tokenbook.load(folder, "float32", "int8")
    np.testing.assert_array_equal(again.logits(IDS), first.logits(IDS))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, "model_type to 'mamba'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "lacks the setting 'factor'"),
        ({"rope_scaling": {"type": "dynamic"}}, "rope_type to 'dynamic'"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "rope_type to 'longrope'"),
        ({"rope_scaling": {"type": "yarn", "factor": 0.5}}, "factor"),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "truncate": False}}, "truncate"),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "mscale_all_dim": 1}}, "mscale_all_dim"),
        ({"sliding_window": 8}, "sliding_window to 8"),
        ({"model_type": "qwen2", "layer_types": ["sliding_attention"] * 2}, "none is switched on"),
        ({"model_type": "qwen2", "layer_types": ["full_attention"]}, "bad value"),
        ({"model_type": "qwen3", "num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"model_type": "qwen2"}, r"lacks the tensor model.layers.0.self_attn.q_proj.bias"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "each kind of layer"),
        ({"rope_scaling": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor to 0.5"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "layer_types to 'linear"),
        ({"is_causal": False}, "is_causal to False"),
        ({"auto_map": {"AutoModelForCausalLM": "modeling.Own"}}, "auto_map"),
        ({"hidden_act": "relu"}, "hidden_act to 'relu'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_size": "wide"}, "bad value"),
        ({"intermediate_size": 50}, r"down_proj.weight has shape \(32, 48\)"),
        ({"num_hidden_layers": 1}, "model.layers.1.*no place"),
        ({"num_hidden_layers": 10**9}, "too few tensors"),
        ({"tokenbook_format": 2}, "Upgrade"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused_by_name(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(FormatError, match=message):
        tokenbook.load(folder)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -3e38])
def test_a_bfloat16_weight_must_be_finite(folder, value):
    norm = np.array([1] * 31 + [value], jax.numpy.bfloat16)
    edit_tensors(folder, lambda t: t.update({"model.norm.weight": norm}))
    with nullcontext() if np.isfinite(value) else pytest.raises(FormatError, match="NaN"):
        assert tokenbook.load(folder, "float32").model.weights["norm.weight"][-1] == norm[-1]


def test_damaged_weights_are_refused(folder):
    edit_tensors(folder, lambda t: t.update({"model.norm.weight": t["model.norm.weight"] * np.nan}))
    with pytest.raises(FormatError, match="NaN"):
        tokenbook.load(folder)
    path = folder / "model.safetensors"
    for size in path.stat().st_size - 1, 100, 0:
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(FormatError, match="cut off or damaged"):
            tokenbook.load(folder)
