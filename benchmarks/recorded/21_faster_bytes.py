"""Chapter 21's models and their controls on three seeds, and one BLT that trains for longer.

It takes about five minutes on one core.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
from flax import nnx

from tokenbook import load_corpus
from tokenbook.course.recorded_runs import record
from tokenbook.frontier import contest
from tokenbook.frontier.blt import BLT, FixedPatches, PatchConfig, entropy_threshold
from tokenbook.frontier.byte_transformer import BYTES, START, byte_transformer, next_byte_entropy
from tokenbook.frontier.byteflow import ByteFlow, PeekingByteFlow
from tokenbook.frontier.entropy_experts import (
    EntropyExperts,
    ExpertConfig,
    ExpertsInTurn,
    balanced_edges,
)
from tokenbook.frontier.self_speculation import muted, replay
from tokenbook.frontier.stack import shape, untrained

SEEDS, FLOPS, LONG_FLOPS, GUIDE_FLOPS, RATE = [1, 2, 3], 1.2e11, 8e11, 1.2e10, 0.02
T, EXPERTS, PROMPT, PROMPTS, DRAFT = 96, 4, 48, 40, 8


def main() -> None:
    training, held_out = load_corpus("shakespeare").split()
    tokens = BYTES.encode_array(training.text)
    texts = [held_out.text[i : i + T] for i in range(0, 240_000, 1200)]
    guide = contest.train(byte_transformer(24, 1, T), tokens, GUIDE_FLOPS, learning_rate=RATE)
    sample = np.array([[START, *tokens[i : i + T - 1]] for i in range(0, 4_000_000, 20_000)])
    entropy = next_byte_entropy(guide.model, sample)
    threshold = entropy_threshold(np.asarray(entropy), 4)
    plain = PatchConfig(local=shape(32, 2, T), latent=shape(96, 1, 40), threshold=threshold)
    ends = (entropy > threshold).at[:, 0].set(True)
    routed = ExpertConfig(**vars(plain), edges=balanced_edges(entropy, ends, EXPERTS))

    def run(kind: Any, seed: int, flops: float) -> dict[str, Any]:
        config = routed if issubclass(kind, EntropyExperts) else plain
        needed = None if issubclass(kind, ByteFlow | FixedPatches) else guide
        start = untrained(kind(config, nnx.Rngs(seed)))
        model = contest.train(start, tokens, flops, guide=needed, seed=seed, learning_rate=RATE)
        scores = contest.score(model, texts)
        result = {
            "model": kind.__name__,
            "seed": seed,
            "flops": flops,
            "steps": len(model.losses),
            "bits": scores.bits_per_byte,
            "positions": scores.positions_per_byte,
            "muted": contest.score(muted(model), texts).bits_per_byte,
        }
        if kind is BLT:
            data = [text.encode() for text in texts[:PROMPTS]]
            rounds = [r for d in data for r in replay(model, d[:PROMPT], d[PROMPT:], DRAFT)]
            result["acceptance"] = float(np.mean([right for r in rounds for right in r]))
        print(result, flush=True)
        return result

    kinds = BLT, EntropyExperts, ExpertsInTurn, ByteFlow, PeekingByteFlow, FixedPatches
    runs = [run(kind, seed, FLOPS) for kind in kinds for seed in SEEDS]
    settings = {"seeds": SEEDS, "guide_flops": GUIDE_FLOPS, "learning_rate": RATE, "draft": DRAFT}
    settings |= {"passages": len(texts), "prompts": PROMPTS, "model": asdict(routed)}
    record("21_faster_bytes", settings, {"runs": runs, "long": run(BLT, SEEDS[0], LONG_FLOPS)})


if __name__ == "__main__":
    main()
