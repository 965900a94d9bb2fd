import json
from dataclasses import replace

import numpy as np
import pytest

from support import GPT, LLAMA
from tokenbook.core import InputError
from tokenbook.core.storage import RUN_FILE
from tokenbook.model.inspection import attention_maps
from tokenbook.training import TrainConfig, Trainer
from tokenbook.training.head_start import neighbour_vectors, with_head_start
from tokenbook.training.sizes import SIZES
from tokenbook.training.trainer import untrained_model
from tokenbook.workflows import TrainRequest
from tokenbook.workflows.training.plan import Plan

# Five kinds of 50 tokens. The kinds come in a fixed order, and any token of a kind will do.
TOKENS = np.arange(40_000) % 5 * 50 + np.random.default_rng(0).integers(50, size=40_000)


def test_tokens_that_are_used_alike_get_alike_vectors():
    vectors = neighbour_vectors(TOKENS, LLAMA, seed=0)
    likeness = vectors[:250] @ vectors[:250].T - 1e9 * np.eye(250)
    assert (likeness.argmax(axis=1) // 50 == np.arange(250) // 50).all()
    np.testing.assert_allclose((vectors**2).mean(axis=1), 1)
    assert abs(vectors[250] - vectors[251]).max() > 0.1  # neither was seen, yet they differ
    np.testing.assert_array_equal(vectors, neighbour_vectors(TOKENS, LLAMA, seed=0))


def test_head_h_begins_by_looking_h_plus_one_places_back():
    model = with_head_start(untrained_model(SIZES["tiny"].model_config(257), 0), TOKENS, 0)
    maps = np.asarray(attention_maps(model, [TOKENS[:64].tolist()]))[0, 0]
    for h, weights in enumerate(maps):
        assert np.diagonal(weights, -h - 1).mean() > 0.7


@pytest.mark.parametrize("tokens", [[0, 0], [1, 2], [3] * 99])
@pytest.mark.parametrize("config", [replace(LLAMA, vocab_size=4, head_size=2), GPT])
def test_next_to_no_text_gives_finite_weights(config, tokens):
    model = with_head_start(untrained_model(config, 0), np.array(tokens), 0)
    assert all(np.isfinite(w).all() for w in model.weights.values())


def test_a_unigram_head_begins_with_the_counts_and_knows_no_pair():
    tokens = np.random.default_rng(0).zipf(1.5, 5000) % 200
    start = untrained_model(SIZES["tiny"].model_config(257), 0)
    model = with_head_start(start, tokens, 0, unigram_head=True)
    logits = np.asarray(model.merge()(tokens[None, :64]))[0]
    log_counts = np.log(np.bincount(tokens, minlength=257) + 1)
    assert abs(logits - (log_counts - log_counts.mean())).mean() < 0.15 < log_counts.std() / 4
    with pytest.raises(InputError, match="untied head"):
        with_head_start(untrained_model(LLAMA, 0), tokens, 0, unigram_head=True)
    with pytest.raises(InputError, match="head_start=True"):
        TrainConfig(steps=1, unigram_head=True)


def test_the_trainer_starts_from_it_only_when_asked():
    plain, ahead = (
        Trainer(LLAMA, TOKENS, TrainConfig(steps=1, head_start=asked)).snapshot().weights
        for asked in (False, True)
    )
    start = untrained_model(LLAMA, 0)
    np.testing.assert_array_equal(plain["embedding"], start.weights["embedding"])
    np.testing.assert_array_equal(
        ahead["embedding"], with_head_start(start, TOKENS, 0).weights["embedding"]
    )


def test_a_plan_stored_without_these_settings_keeps_its_recipe(finished_run, tmp_path):
    record = json.loads((finished_run.folder / RUN_FILE).read_bytes())
    del record["training"]["head_start"], record["training"]["table_rate"]
    (tmp_path / RUN_FILE).write_text(json.dumps(record), encoding="utf-8")
    recipe = Plan.resume(tmp_path, TrainRequest()).training
    assert (recipe.head_start, recipe.table_rate) == (False, 3)
