"""Checks for chapter 6: batches, the schedule, cross-entropy, AdamW, and the compiled step."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from tokenbook.course.checks.framework import Attempt, Checks, Mistake

with suppress(ModuleNotFoundError):  # the page has no JAX
    import jax
    import jax.numpy as jnp

Random = np.random.Generator
Weights = dict[str, Any]
State = tuple[Weights, Weights, Any]

CHECKS = Checks()

_TRACING = {
    "TracerArrayConversionError": "NumPy cannot take a traced array. Use jnp in place of np.",
    "ConcretizationTypeError": "A traced array has no value yet, so float() and int() fail on it.",
    "TracerBoolConversionError": "`if`, min() and max() need a value, and a traced array has none "
    "yet. Use jnp.where, jnp.minimum or jnp.maximum.",
}

make_batch = CHECKS.exercise(
    "make_batch",
    errors={
        "IndexError": "A window runs off the end. Go on from the start of `tokens`.",
        "same shape": "A slice that runs off the end comes out short. Go on from the start.",
        "inhomogeneous": "A slice that runs off the end comes out short. Go on from the start.",
    },
)


def _rows(tokens: np.ndarray, starts: np.ndarray, window: int) -> np.ndarray:
    return np.array([np.resize(np.roll(tokens, -start), window) for start in starts])


@make_batch.part("windows", points=2)
def _windows(attempt: Attempt, random: Random) -> None:
    for tokens, starts, window in [
        (np.arange(10, 18), np.array([0, 3]), 3),
        (np.arange(10, 18), np.array([6, 5]), 3),
        (np.arange(10, 13), np.array([2]), 7),
        (random.integers(256, size=50), random.integers(50, size=6), 9),
    ]:
        inputs, targets = _rows(tokens, starts, window), _rows(tokens, starts + 1, window)
        places = np.add.outer(starts, np.arange(window + 1))
        clipped = tokens.take(places, mode="clip")
        twice = np.tile(tokens, 2)[starts[0] :][None, : window + 1]
        mistakes = {
            "The targets equal the inputs, so the model would learn to copy. Shift them by one.": (
                inputs,
                inputs,
            ),
            "Inputs and targets are swapped: a target is the token after.": (targets, inputs),
            "Your rows are one short. A row needs `window` + 1 tokens of the text.": (
                inputs[:, :-1],
                targets[:, :-1],
            ),
            "The last target is the row's own first token. Take it from the text.": (
                inputs,
                np.roll(inputs, -1, axis=1),
            ),
            "Every position needs a target, not only the last.": (inputs, targets[:, -1]),
            "Past the end you repeat the last token. Go on from the start.": (
                clipped[:, :-1],
                clipped[:, 1:],
            ),
        }
        if len(starts) == 1:
            once = "You go round the ring only once. A window can be longer than the text."
            mistakes[once] = (twice[:, :-1], twice[:, 1:])
        call = attempt(tokens, starts, window)
        call.expect((inputs, targets), mistakes)
        if any(np.asarray(part).dtype.kind not in "iu" for part in call.value):
            call.fail("Token ids must be integers, because they pick rows of the embedding.")


learning_rate = CHECKS.exercise(
    "learning_rate",
    errors={"ZeroDivisionError": "`warmup` or `decay` can be 0, which means no such stage."},
)


@learning_rate.part("schedule", points=2)
def _schedule(attempt: Attempt, random: Random) -> None:
    drawn = (40, random.uniform(0.1, 2), int(random.integers(2, 20)), int(random.integers(2, 20)))
    for steps, peak, warmup, decay in (10, 0.8, 2, 4), drawn, (4, 0.5, 0, 2), (4, 0.5, 2, 0):
        up = np.linspace(0, peak, warmup + 1)[1:]
        down = np.linspace(peak, 0, decay + 1)[:-1]
        for step, want in enumerate([*up, *[peak] * (steps - warmup - decay), *down]):
            mistakes = {"Multiply by `peak`.": want / peak}
            if step < warmup:
                mistakes["The warm-up is one step late: step 0 already has peak / warmup."] = (
                    want - peak / warmup
                )
                mistakes["There is no warm-up."] = peak
            elif warmup:
                mistakes["The rate goes on rising. Hold it at `peak`."] = peak * (step + 1) / warmup
            if decay and step >= steps - decay:
                mistakes["The fall is one step early: the last step still has peak / decay."] = (
                    want - peak / decay
                )
                mistakes["The rate never falls."] = peak
            attempt(step, steps, peak, warmup, decay).expect(float(want), mistakes)


cross_entropy = CHECKS.exercise(
    "cross_entropy",
    needs_jax=True,
    forbid=(
        "log_softmax",
        "logsumexp",
        "softmax",
        "softmax_cross_entropy",
        "softmax_cross_entropy_with_integer_labels",
    ),
    errors=_TRACING,
)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    logits = logits.astype(float)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def _picked(table: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.array([table[place][targets[place]] for place in np.ndindex(targets.shape)])


def _scores(random: Random) -> tuple[np.ndarray, np.ndarray]:
    """Always one shape, because JAX compiles every operation again for each new one."""
    return random.normal(0, 2, (2, 3, 4)).round(1).astype(np.float32), random.integers(
        4, size=(2, 3)
    )


@cross_entropy.part("values", points=2)
def _values(attempt: Attempt, random: Random) -> None:
    for logits, targets in (_scores(random) for _ in range(4)):
        losses = -_picked(_log_softmax(logits), targets)
        want = float(losses.mean())
        mistakes = {
            "The sign is wrong: the loss is minus the log-probability.": -want,
            "This is the sum. Take the mean over all B × T positions.": losses.sum(),
            "You divide the sum by B. Divide by B × T.": losses.sum() / len(logits),
            "You divide the sum by T. Divide by B × T.": losses.sum() / logits.shape[1],
            "This is in bits. Use the natural logarithm.": want / np.log(2),
            "Return one number: the mean of these.": losses.reshape(targets.shape),
            "These are raw logits. Subtract the log of the sum of their exponentials.": -_picked(
                logits, targets
            ).mean(),
            "The targets are already shifted. Do not shift them again.": -_picked(
                _log_softmax(logits[:, :-1]), targets[:, 1:]
            ).mean(),
            "Every position is scored on every target. Pick one logit for each position.": (
                -_log_softmax(logits)[..., targets].mean()
            ),
        }
        attempt(logits, targets).expect(want, mistakes)
    logits, targets = _scores(random)
    for diagnosis, extreme in {
        "exp overflows on large logits. Subtract the largest logit first.": logits + 100,
        "One maximum does not suit every position. Subtract each one's own.": logits
        + np.array([0, 300], np.float32)[:, None, None],
        "A tiny probability is lost before you take its log. Stay with logarithms.": logits * 100,
    }.items():
        call = attempt(extreme, targets)
        call.expect_form(0.0)
        if not np.isclose(call.value, -_picked(_log_softmax(extreme), targets).mean(), rtol=1e-3):
            call.fail(diagnosis)


@cross_entropy.part("gradient", points=1)
def _gradient(attempt: Attempt, random: Random) -> None:
    logits, targets = _scores(random)
    attempt(logits, targets).expect_form(0.0)
    slope = jax.jit(jax.grad(attempt.function))
    call = Attempt("jit(grad(cross_entropy))", slope, errors=_TRACING)(logits, targets)
    slopes = np.exp(_log_softmax(logits)) - np.eye(4)[targets]
    call.expect(slopes / targets.size, {"This is the gradient of the sum. Take the mean.": slopes})


adamw = CHECKS.exercise("adamw", needs_jax=True, forbid=("optax",), errors=_TRACING)


def _adamw(
    weights: Weights, gradients: Weights, state: State, rate: Any, decay: Any, fault: str = ""
) -> tuple[Weights, State]:
    """One AdamW step, or one with the named fault. Operators only, so that JAX can trace it."""
    new, means, squares, count = {}, {}, {}, state[2] + 1
    for name, w in weights.items():
        shrink = decay * w * (w.ndim == 2 or fault == "decays all")
        g = gradients[name] + shrink * (fault == "coupled")
        m = means[name] = state[0][name] + 0.1 * (g - state[0][name])
        v = squares[name] = state[1][name] + 0.05 * (g * g - state[1][name])
        if fault != "uncorrected":
            power = 1 if fault == "first step" else count
            m, v = m / (1 - 0.9**power), v / (1 - 0.95**power)
        if fault == "stores corrected":
            means[name], squares[name] = m, v
        direction = m / ((v if fault == "no root" else v**0.5) + 1e-8)
        if fault == "inside root":
            direction = m / (v + 1e-8) ** 0.5
        new[name] = w - rate * direction * (-1 if fault == "uphill" else 1)
        if fault not in ("coupled", "no decay"):
            new[name] = new[name] - shrink * (1 if fault == "no rate" else rate)
    return new, (means, squares, state[2] if fault == "same count" else count)


_ADAMW_FAULTS = {
    "uphill": "The weights move uphill. Subtract the step.",
    "uncorrected": "The averages start at 0, so they are too small. Divide each by 1 - β**count.",
    "first step": "The correction is always that of step 1. Raise β to the power of the count.",
    "stores corrected": "The state holds the corrected averages. Store m and v uncorrected.",
    "no root": "Divide by the square root of the corrected v.",
    "same count": "The count in the new state has not gone up.",
    "coupled": "You add the decay to the gradient, where Adam rescales it. Keep it apart.",
    "decays all": "You decay the vectors too. Decay only the weights with two axes.",
    "no decay": "The matrices are not decayed.",
    "no rate": "The decay is multiplied by the rate too.",
}


def _draw(random: Random, spread: float = 1.0) -> Weights:
    shapes = {"matrix": (3, 3), "vector": (3,)}
    return {n: random.normal(0, spread, s).round(2).astype(np.float32) for n, s in shapes.items()}


def _follow(attempt: Attempt, random: Random, decay: float) -> None:
    """Three steps from a fresh state, with gradients of very different sizes."""
    weights, state = _draw(random), (_draw(random, 0), _draw(random, 0), 0)
    for rate, spread in (0.1, 2.0), (0.3, 0.1), (0.2, 1.0):
        arguments = (weights, _draw(random, spread), state, rate, decay)
        mistakes = {text: _adamw(*arguments, fault) for fault, text in _ADAMW_FAULTS.items()}
        weights, state = _adamw(*arguments)
        attempt(*arguments).expect((weights, state), mistakes)


@adamw.part("adam", points=2)
def _adam(attempt: Attempt, random: Random) -> None:
    _follow(attempt, random, decay=0.0)
    weights, zeros = _draw(random), _draw(random, 0)
    nan = {name: w * np.nan for name, w in weights.items()}
    attempt(weights, zeros, (zeros, zeros, 0), 0.1, 0.0).expect(
        (weights, (zeros, zeros, 1)),
        {"A gradient of 0 gives 0 / 0. Add 1e-8 to the divisor.": (nan, (zeros, zeros, 1))},
    )
    tiny = (weights, {name: g + 1e-4 for name, g in zeros.items()}, (zeros, zeros, 0), 0.1, 0.0)
    inside = "The 1e-8 goes outside the square root. Inside, it swamps a small gradient."
    attempt(*tiny).expect(_adamw(*tiny), {inside: _adamw(*tiny, "inside root")})


@adamw.part("decay", points=2)
def _decay(attempt: Attempt, random: Random) -> None:
    _follow(attempt, random, decay=0.5)
    _follow(Attempt("jit(adamw)", jax.jit(attempt.function), errors=_TRACING), random, decay=0.2)


def _cross_entropy(logits: jax.Array, targets: jax.Array) -> jax.Array:
    chosen = jax.nn.one_hot(targets, logits.shape[-1])
    return -(chosen * jax.nn.log_softmax(logits)).sum(axis=-1).mean()


make_step = CHECKS.exercise(
    "make_step", needs_jax=True, given={"cross_entropy": _cross_entropy, "adamw": _adamw}
)


def _bigram(weights: Weights, inputs: Any) -> Any:
    """A model whose gradient can be written down by hand. The 8 makes that longer than 1."""
    return 8 * (jnp.asarray(weights["matrix"])[inputs] + weights["vector"])


def _by_hand(weights: Weights, inputs: np.ndarray, targets: np.ndarray) -> tuple[float, Weights]:
    logs = _log_softmax(8 * (weights["matrix"][inputs] + weights["vector"]))
    slopes = 8 * (np.exp(logs) - np.eye(3)[targets]) / targets.size
    matrix = np.einsum("bti,btj->ij", np.eye(3)[inputs], slopes)
    return -_picked(logs, targets).mean(), {"matrix": matrix, "vector": slopes.sum(axis=(0, 1))}


def _step_of(attempt: Attempt, forward: Callable[..., Any], decay: float, clip: float) -> Attempt:
    call = attempt(forward, decay, clip)
    if not callable(call.value):
        call.fail("Return the step itself, which is a function.")
    return Attempt("step", call.value, errors=_TRACING)


@make_step.part("step", points=3)
def _step(attempt: Attempt, random: Random) -> None:
    for decay, clip in (0.5, 100.0), (0.2, 0.5):
        step = _step_of(attempt, _bigram, decay, clip)
        weights, state = _draw(random, 0.2), (_draw(random, 0), _draw(random, 0), 0)
        for rate in 0.1, 0.03:
            inputs, targets = random.integers(3, size=(2, 2, 4))
            loss, raw = _by_hand(weights, inputs, targets)
            scale = clip / np.linalg.norm(np.concatenate([g.ravel() for g in raw.values()]))
            clipped = {name: g * min(1, scale) for name, g in raw.items()}
            lengths = np.array([np.linalg.norm(g) for g in raw.values()])
            wrong_gradients = {
                "The gradient is not clipped.": raw,
                "You stretch a short gradient. Scale it only if it is longer than `clip`.": {
                    name: g * scale for name, g in raw.items()
                },
                "You clip each number, which turns the gradient. Scale them all by one factor.": {
                    name: g.clip(-clip, clip) for name, g in raw.items()
                },
                "You clip each array by its own length. Use one length for them all.": {
                    name: g * min(1, clip / np.linalg.norm(g)) for name, g in raw.items()
                },
                "You use the sum of the squares as the length. Take its square root.": {
                    name: g * min(1, clip / (lengths**2).sum()) for name, g in raw.items()
                },
                "You add the arrays' lengths. Add all their squares, and take one square root.": {
                    name: g * min(1, clip / lengths.sum()) for name, g in raw.items()
                },
            }
            mistakes = {
                text: (*_adamw(weights, gradients, state, rate, decay), loss)
                for text, gradients in wrong_gradients.items()
            }
            new, new_state = _adamw(weights, clipped, state, rate, decay)
            mistakes["You return the old weights."] = (weights, new_state, loss)
            mistakes["You return the old state, so Adam never remembers."] = (new, state, loss)
            late = _by_hand(new, inputs, targets)[0]
            mistakes["Return the loss from before the update."] = (new, new_state, late)
            step(weights, state, inputs, targets, rate).expect((new, new_state, loss), mistakes)
            weights, state = new, new_state


@make_step.part("compiles_once", points=2)
def _compiles_once(attempt: Attempt, random: Random) -> None:
    runs, totals = [], []

    def forward(weights: Weights, inputs: Any) -> Any:
        runs.append(inputs)
        return _bigram(weights, inputs)

    step, zeros = _step_of(attempt, forward, 0.1, 1.0), _draw(random, 0)
    for rate in 0.1, 0.1, 0.2:
        step(_draw(random), (zeros, zeros, 0), *random.integers(3, size=(2, 2, 4)), rate)
        totals.append(len(runs))
    if not runs:
        raise Mistake("Your step never calls `forward`.")
    if totals[1] > totals[0]:
        raise Mistake("`forward` ran in Python again at the second step. Return jax.jit(step).")
    if totals[2] > totals[1]:
        raise Mistake("A new rate compiles the step again. Leave `rate` an ordinary argument.")
    rest = (zeros, zeros, 0), *random.integers(3, size=(2, 2, 4)), 0.1
    # A wrapper round a compiled step may call float() on the loss, and then cannot be traced.
    with suppress(jax.errors.JAXTypeError):
        outermost = jax.make_jaxpr(lambda weights: step.function(weights, *rest))(zeros).eqns
        if any(operation.primitive.name == "mul" for operation in outermost):
            raise Mistake("Only part of the step is compiled. Put the update under jax.jit too.")
