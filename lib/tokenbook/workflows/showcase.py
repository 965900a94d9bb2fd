"""What a finished run shows of its model."""

import itertools
from collections.abc import Mapping
from typing import Any

from tokenbook.data.corpus import Corpus
from tokenbook.inference.language_model import LanguageModel
from tokenbook.inference.timing import Speed, time_generation

_FEW_BYTES = 1000


def verdict(metrics: Mapping[str, Any], held_out: Corpus) -> str:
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
    """Speed with and without the cache, after a prompt of half the window, compilation apart."""
    ids = lm.tokenizer.encode(held_out.documents[0][:10_000])
    prompt = list(itertools.islice(itertools.cycle(ids), lm.config.window // 2))
    speeds = {}
    for name, use_cache in ("with_cache", True), ("without_cache", False):
        time_generation(lm, prompt, 2, use_cache=use_cache)
        speeds[name] = time_generation(lm, prompt, 48, use_cache=use_cache)
    return speeds
