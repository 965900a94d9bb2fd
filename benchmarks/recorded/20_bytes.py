"""Chapter 20's long run: BPE, SuperBPE and three byte models, each trained on the same FLOPs.

    python benchmarks/recorded/20_bytes.py

It takes about 45 minutes of one core. Each model has one seed and the same learning rate.
"""

import time
from typing import Any

import numpy as np
from flax import nnx

from tokenbook import load_corpus
from tokenbook.course.recorded_runs import record
from tokenbook.data.tasks.typos import add_typos
from tokenbook.frontier import contest
from tokenbook.frontier.blt import BLT, PatchConfig, entropy_threshold
from tokenbook.frontier.byte_transformer import BYTES, START, byte_transformer, next_byte_entropy
from tokenbook.frontier.stack import shape, untrained
from tokenbook.frontier.state_space import StateSpaceConfig, StateSpaceModel
from tokenbook.tokenization import BytePairTokenizer
from tokenbook.tokenization.superbpe import SuperBPETokenizer
from tokenbook.training.trainer import untrained_model

FLOPS, GUIDE_FLOPS, VOCAB_SIZE, PASSAGE, SEED = 1.3e13, 3e11, 4096, 224, 0
TYPO_RATES = 0.0, 0.02, 0.05
NAMES = "BPE", "SuperBPE", "byte transformer", "BLT", "state space"


def train(name: str, text: str) -> contest.Entrant:
    """One entrant. Every large transformer has three layers of width 128."""
    if name in ("BPE", "SuperBPE"):
        kind = BytePairTokenizer if name == "BPE" else SuperBPETokenizer
        tokenizer = kind.train(text, VOCAB_SIZE)
        model = untrained_model(shape(128, 3, 128, VOCAB_SIZE), SEED)
        tokens = tokenizer.encode_array(text)
        return contest.train(model, tokens, FLOPS, tokenizer=tokenizer, seed=SEED)
    tokens, guide, rngs = BYTES.encode_array(text), None, nnx.Rngs(SEED)
    if name == "BLT":
        guide = contest.train(byte_transformer(48, 1, seed=SEED), tokens, GUIDE_FLOPS, seed=SEED)
        places = np.linspace(0, len(tokens) - 255, 128, dtype=int)[:, None] + np.arange(255)
        sample = np.pad(tokens[places], ((0, 0), (1, 0)), constant_values=START)
        threshold = entropy_threshold(next_byte_entropy(guide.model, sample), 4)
        model = untrained(BLT(PatchConfig(threshold=threshold), rngs))
    elif name == "state space":
        model = untrained(StateSpaceModel(StateSpaceConfig(), rngs))
    else:
        model = byte_transformer(seed=SEED)
    return contest.train(model, tokens, FLOPS, guide=guide, seed=SEED)


def measure(name: str, text: str, clean: list[str]) -> dict[str, Any]:
    """Bits are per byte of the text as typed, with the standard error over passages."""
    start = time.process_time()
    entrant = train(name, text)
    seconds, scored = time.process_time() - start, []
    for rate in TYPO_RATES:
        scores = contest.score(entrant, [add_typos(p, rate, i) for i, p in enumerate(clean)])
        surplus = scores.bits - scores.bits_per_byte * scores.sizes
        scored.append(
            {
                "typo_rate": rate,
                "bits_per_byte": round(scores.bits_per_byte, 4),
                "standard_error": round(np.linalg.norm(surplus) / scores.sizes.sum(), 4),
                "positions_per_byte": round(scores.positions_per_byte, 4),
            }
        )
    bytes_per_token = len(text.encode()) / entrant.tokenizer.count(text)
    return {
        "flops": entrant.flops,
        "steps": len(entrant.losses),
        "bytes_seen": round(len(entrant.losses) * contest.STEP_TOKENS * bytes_per_token),
        "parameters": sum(weight.size for weight in entrant.model.weights.values()),
        "cpu_seconds": round(seconds),
        "training_bits_per_byte": [
            round(part.mean() / np.log(2) / bytes_per_token, 3)
            for part in np.array_split(np.array(entrant.losses), 25)
        ],
        "scores": scored,
    }


def save(results: dict[str, Any]) -> None:
    """Write the record that the chapter reads."""
    settings = {"corpus": "shakespeare", "held_out": 0.05, "passage_bytes": PASSAGE, "seed": SEED}
    sizes = {"flops": FLOPS, "guide_flops": GUIDE_FLOPS, "vocab_size": VOCAB_SIZE}
    record("20_bytes", settings | sizes, results)


def texts() -> tuple[str, list[str]]:
    """The training text, and all the held-out text in passages."""
    training, held_out = load_corpus("shakespeare").split()
    return training.text, contest.passages(held_out.text, PASSAGE)


if __name__ == "__main__":
    text, clean = texts()
    save({name: measure(name, text, clean) for name in NAMES})
