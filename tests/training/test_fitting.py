"""Training on made batches, with a loss on chosen tokens."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from tokenbook.core.config import ModelConfig
from tokenbook.core.errors import DivergedError, InputError
from tokenbook.training import TrainConfig, Trainer
from tokenbook.training.batches import batch_at
from tokenbook.training.fitting import answer_loss, fit
from tokenbook.training.head_start import with_head_start
from tokenbook.training.trainer import untrained_model

SHAPE = ModelConfig(
    vocab_size=9, width=16, layers=1, heads=2, kv_heads=1, head_size=8, hidden_width=32, window=4
)
CONFIG = TrainConfig(steps=20, batch_size=8, optimizer="adamw")
TOKENS = np.arange(200, dtype=np.int32) % 9


def every_token(random, step):
    return batch_at(TOKENS, step, 8, 4, seed=0), np.ones((8, 5), bool)


def test_with_every_token_marked_it_is_the_trainer_and_leaves_its_start_intact():
    start = untrained_model(SHAPE, 0)
    fitted = fit(start, every_token, CONFIG)
    expected = list(Trainer(SHAPE, TOKENS, CONFIG, "float32").run())
    assert fitted.losses == pytest.approx(expected, rel=1e-3) and expected[-1] < expected[0] / 2
    assert fit(start, every_token, CONFIG).losses == fitted.losses


def test_a_head_start_counts_the_batches_and_each_is_made_once():
    made, start = [], untrained_model(SHAPE, 0)

    def make_batch(random, step):
        made.append(random.integers(9, size=(8, 5)))
        return made[-1], np.ones((8, 5), bool)

    fitted = fit(start, make_batch, replace(CONFIG, head_start=True))
    assert len(made) == CONFIG.steps
    by_hand = with_head_start(start, np.ravel(made), CONFIG.seed)
    assert fitted.losses == fit(by_hand, make_batch, CONFIG).losses
    assert fitted.losses != fit(start, make_batch, CONFIG).losses
    with pytest.raises(InputError, match="token ids"):
        fit(start, lambda *_: np.ones(3), replace(CONFIG, head_start=True))


def test_only_marked_tokens_count():
    model, tokens = untrained_model(SHAPE, 0), np.array([[1, 2, 3, 4, 5]])
    chances = jax.nn.log_softmax(model.merge()(tokens[:, :-1]))[0]
    loss = answer_loss(model, (tokens, np.array([[True, False, True, False, True]])))
    np.testing.assert_allclose(loss, -(chances[1, 3] + chances[3, 5]) / 2, rtol=1e-5)
    assert answer_loss(model, (tokens, np.zeros((1, 5), bool))) == 0


def test_a_loss_that_is_not_a_number_stops_the_run():
    with pytest.raises(DivergedError, match="step 1"):
        fit(untrained_model(SHAPE, 0), lambda *_: np.nan, CONFIG, lambda model, batch: batch * 1.0)


def test_frozen_weights_stay_and_the_others_take_the_same_step():
    start, names = untrained_model(SHAPE, 0), ["norm.weight", "blocks.0.attention.out.weight"]
    one_step = replace(CONFIG, steps=1, clip=1e9)
    whole = fit(start, every_token, one_step).model.weights
    part = fit(start, every_token, one_step, trainable=names).model.weights
    for name, before in start.weights.items():
        np.testing.assert_allclose(part[name], whole[name] if name in names else before, atol=1e-6)
    assert all((part[name] != start.weights[name]).any() for name in names)
    with pytest.raises(InputError, match="trainable"):
        fit(start, every_token, one_step, trainable=["norm"])
