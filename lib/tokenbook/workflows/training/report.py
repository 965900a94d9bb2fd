"""A finished run's report: its loss beside the baseline, a sample, its speed and a plot."""

import io
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from tokenbook.core import plots
from tokenbook.core.storage import write_bytes
from tokenbook.data.corpus import Corpus
from tokenbook.inference.language_model import LanguageModel
from tokenbook.inference.timing import Speed, time_generation

_FEW_BYTES = 1000


def summary(metrics: Mapping[str, Any], held_out: Corpus) -> str:
    """The held-out loss beside the baseline's, and which checkpoint it belongs to."""
    score, counts = metrics["val_bits_per_byte"], metrics["unigram_bits_per_byte"]
    step, steps, points = metrics["exported_step"], metrics["steps"], metrics["held_out"]
    lines = [f"Held-out text needs {score:.3f} bits per byte. Unigram counts need {counts:.3f}."]
    if score >= counts:
        lines.append(
            "The model does not beat counting. Give it more text, or other --steps and "
            "--learning-rate, and check that the last 5% of the text is like the rest."
        )
    if step < steps:
        lines.append(
            f"The model is the best checkpoint, from step {step:,} of {steps:,}: the held-out loss "
            f"ended at {points[-1]['bits_per_byte']:.3f}. The same text chose the checkpoint, so "
            "new text may need a little more."
        )
    if held_out.size < _FEW_BYTES:
        lines.append(f"Only {held_out.size:,} bytes are held out, so both figures are rough.")
    return "\n".join(lines)


def sample_prompt(held_out: Corpus) -> str:
    """A short piece of text that the model has not seen: a whole line, if there is one."""
    start = "".join(text[:2000] for text in held_out.documents[:20])
    whole_lines = filter(str.strip, start.splitlines(keepends=True)[1:])
    return next(whole_lines, start).encode()[:60].decode(errors="ignore")


def cache_speeds(lm: LanguageModel, held_out: Corpus) -> dict[str, Speed]:
    """Generation speed with and without the KV cache, after a warm-up and a half-window prompt."""
    ids = lm.tokenizer.encode(held_out.documents[0][:10_000])
    prompt = list(itertools.islice(itertools.cycle(ids), lm.config.window // 2))
    speeds = {}
    for name, use_cache in ("with_cache", True), ("without_cache", False):
        time_generation(lm, prompt, 2, use_cache=use_cache)
        speeds[name] = time_generation(lm, prompt, 48, use_cache=use_cache)
    return speeds


def save_loss_plot(metrics: Mapping[str, Any], path: Path) -> None:
    """Draw the training and held-out loss that metrics.json records, as a PNG."""
    training, held_out = metrics["train_bits_per_byte"], metrics["held_out"]
    image = io.BytesIO()
    with matplotlib.style.context(plots.STYLE):
        figure = Figure()
        axes = figure.subplots()
        axes.plot(range(1, len(training) + 1), training, linewidth=1, label="training batches")
        steps, scores = [p["step"] for p in held_out], [p["bits_per_byte"] for p in held_out]
        axes.plot(steps, scores, "o-", label="held-out text")
        step, score = metrics["exported_step"], metrics["val_bits_per_byte"]
        label = f"the saved model, step {step:,}: {score:.2f}"
        axes.plot(step, score, "*", color="black", markersize=12, label=label)
        counts = metrics["unigram_bits_per_byte"]
        axes.axhline(counts, color="grey", linestyle="--", label=f"unigram counts: {counts:.2f}")
        axes.set(xlabel="step", ylabel="bits per byte")
        axes.legend()
        figure.savefig(image, format="png", dpi=150)
    write_bytes(path, image.getvalue())
