"""The loss curve of a run."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from tokenbook.core import plots
from tokenbook.core.storage import write_bytes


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
