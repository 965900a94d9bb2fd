"""Chapter 16's two comparisons on two more seeds. It takes about five minutes on one core."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from tokenbook.course.recorded_runs import record
from tokenbook.data.tasks import sums
from tokenbook.frontier.recurrent_depth import untrained_recurrent
from tokenbook.inference import CachedDecoder
from tokenbook.model import ModelConfig, SplitModel
from tokenbook.training.fitting import fit, target_loss
from tokenbook.training.sizes import TrainConfig
from tokenbook.training.trainer import untrained_model

SEEDS, TURNS, MOST_TURNS = [1, 2], [1, 2, 3, 4, 5, 6, 7, 16], 7
SIZES: dict[str, Any] = {
    "width": 48,
    "heads": 2,
    "kv_heads": 2,
    "head_size": 24,
    "hidden_width": 96,
}
CONFIG = ModelConfig(vocab_size=len(sums.SYMBOLS), layers=2, window=32, **SIZES)
REPLIES = TrainConfig(steps=500, batch_size=32, learning_rate=0.012)
DEPTH = replace(REPLIES, steps=1000)
# Each is a style, whether the sum is scrambled, and a number of training steps.
RUNS = [(style, True, REPLIES.steps) for style in sums.STYLES]
RUNS += [("direct", True, 3000), ("direct", False, 3000)]
PLAIN = {"3 blocks": (3, 1000), "6 blocks": (6, 1000), "3 blocks, twice the steps": (3, 2000)}
LOOPED_LOSS = partial(target_loss, limit=MOST_TURNS)

_random = np.random.default_rng(0)
TESTS = {length: sums.held_out_problems(_random, length) for length in range(4, 9)}


def answers(model: SplitModel, problems: list[list[int]], hide: bool) -> list[str]:
    """The token that greedy choice puts after the first "=" of each reply."""
    decoder, replies = CachedDecoder(model, len(problems)), [""] * len(problems)
    new = [sums.write_out(digits, "direct")[:-2] for digits in problems]
    for _ in range(sums.LONGEST + 2):
        picks = np.asarray(decoder.feed(list(map(sums.encode, new)))).argmax(axis=1)
        new = [sums.SYMBOLS[pick] for pick in picks]
        replies = [reply + symbol for reply, symbol in zip(replies, new, strict=True)]
        new = ["." if hide and symbol.isdigit() else symbol for symbol in new]
    return [reply.partition("=")[2][:1] for reply in replies]


def reply_accuracy(style: str, scrambled: bool, steps: int, seed: int) -> list[float]:
    """The share right at each held-out length."""
    model, _ = fit(
        untrained_model(CONFIG, seed),
        lambda random, _: sums.reply_batch(random, style, REPLIES.batch_size, scrambled),
        replace(REPLIES, steps=steps, seed=seed),
        target_loss,
    )
    shares = []
    for problems in TESTS.values():
        truth = [str(sums.running_totals(digits, scrambled)[-1]) for digits in problems]
        shares.append(float(np.equal(answers(model, problems, style == "unread"), truth).mean()))
    return shares


def totals(random: np.random.Generator, _: int) -> sums.Batch:
    problems = [sums.training_problem(random, sums.LONGEST) for _ in range(DEPTH.batch_size)]
    return sums.totals_batch(problems, scrambled=True)


@jax.jit
def guesses(model: SplitModel, tokens: jax.Array, *turns: int) -> jax.Array:
    options = {"limit": max(TURNS)} if turns else {}
    return model.merge()(tokens, *turns, **options).argmax(axis=-1)


def depth_accuracy(seed: int) -> dict[str, list]:
    """The share right after each digit: for each plain model, and for each number of turns."""
    tokens, targets, _ = sums.totals_batch(TESTS[sums.LONGEST], scrambled=True)

    def shares(model: SplitModel, *turns: int) -> list[float]:
        return (np.asarray(guesses(model, tokens, *turns)) == targets).mean(axis=0)[1:].tolist()

    looped, _ = fit(
        untrained_recurrent(replace(CONFIG, layers=3), seed),
        lambda random, step: (*totals(random, step), random.integers(1, MOST_TURNS + 1)),
        replace(DEPTH, seed=seed),
        LOOPED_LOSS,
    )
    results: dict[str, list] = {"recurrent": [shares(looped, turns) for turns in TURNS]}
    for name, (layers, steps) in PLAIN.items():
        start = untrained_model(replace(CONFIG, layers=layers), seed)
        recipe = replace(DEPTH, steps=steps, seed=seed)
        results[name] = shares(fit(start, totals, recipe, target_loss).model)
    return results


def main() -> None:
    runs = []
    for seed in SEEDS:
        replies = [reply_accuracy(*run, seed) for run in RUNS]
        runs.append({"replies": replies, "depth": depth_accuracy(seed)})
        print(seed, runs[-1], flush=True)
    settings = {"seeds": SEEDS, "turns": TURNS, "lengths": list(TESTS), "model": asdict(CONFIG)}
    settings |= {"replies": asdict(REPLIES), "runs": RUNS, "depth": asdict(DEPTH), "plain": PLAIN}
    record("16_thinking", settings, runs)


if __name__ == "__main__":
    main()
