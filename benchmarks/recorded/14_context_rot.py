"""Chapter 14's long haystacks on SmolLM2, with the filler visible and masked. Seven CPU-minutes."""

import numpy as np

from tokenbook import load
from tokenbook.course.downloads import SMOLLM2
from tokenbook.course.recorded_runs import record
from tokenbook.data.tasks.lookups import text_haystack
from tokenbook.evaluation.haystack import ask

SEEDS = {1900: range(6), 3900: range(3), 8000: range(2)}  # a haystack's cost grows quickly


def main() -> None:
    """Keep every outcome, and each head's mean attention on the answers, by wording."""
    lm, results = load(SMOLLM2, "float32"), []
    for length, seeds in SEEDS.items():
        visible = [text_haystack(lm.tokenizer.encode, length, seed=seed) for seed in seeds]
        for filler, haystacks in ("visible", visible), ("masked", [h.masked() for h in visible]):
            replies = ask(lm.model, haystacks)
            halves = np.split(replies.attention.astype(float), 2, axis=1)  # literal, reworded
            attention = np.mean(halves, axis=(1, 2)).round(3)
            outcome = {"right": replies.right.astype(int), "attention": attention}
            results.append({"length": length, "filler": filler} | outcome)
            print(f"{length:,} tokens, filler {filler}: {replies.right.mean():.0%}", flush=True)
    seeds_used = {length: list(seeds) for length, seeds in SEEDS.items()}
    record("14_context_rot", {"model": SMOLLM2, "dtype": "float32", "seeds": seeds_used}, results)


if __name__ == "__main__":
    main()
