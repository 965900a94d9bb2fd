"""Do we and `transformers` give the same ids, logits and greedy text?"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import typer
from harness import GPT2, SMOLLM2, PeerPython, machine, peer

import tokenbook
from tokenbook.inference import LanguageModel
from tokenbook.tokenization import load_merges
from tokenbook.workflows import TrainRequest, train

TOLERANCE = 2e-3
PROMPTS = ["The capital of France is", "床前明月光，疑是地上霜。", "def fibonacci(n):\n    "]
AWKWARD = " a  b\n\tc x ! y . <0x0A> <unk> 🙂 e\u0301 12345 it's\r\n\u00a0"
CHAT = [{"role": "user", "content": "Hello, 世界"}]


def compare_ids(name: str, texts: list[str], ask: Callable[..., Any]) -> dict[str, Any]:
    tokenizer = tokenbook.load_tokenizer(name)
    ours = [tokenizer.encode(text) for text in texts]
    auto = [ask("encode", name, text) for text in texts]
    report = {
        "tokens": sum(map(len, ours)),
        "auto_tokenizer_tokens": sum(map(len, auto)),
        "same_ids_as_auto_tokenizer": ours == auto,
        "same_ids_as_the_file": ours == [ask("encode_as_filed", name, text) for text in texts],
    }
    if tokenizer.chat_template:
        report["same_chat_ids"] = tokenizer.encode_chat(CHAT) == ask("encode_chat", name, CHAT)
    if name == GPT2:
        report["same_ids_from_our_bpe"] = auto == list(map(load_merges(name).encode, texts))
    return report


def compare_logits(name: str, text: str, ask: Callable[..., Any], file: str) -> dict[str, Any]:
    lm = tokenbook.load(name, "float32")
    endless = LanguageModel(lm.model, lm.tokenizer, end_ids=())
    long_prompt = lm.tokenizer.encode(text[:5000])[: min(600, lm.config.window - 40)]
    prompts = [*map(lm.tokenizer.encode, PROMPTS), long_prompt]

    def their_logits(ids: list[int], dtype: str) -> np.ndarray:
        ask("save_logits", name, ids, file, dtype)
        return np.load(file)

    same = [endless.generate(p, 32, 0).token_ids == ask("greedy", name, p, 32) for p in prompts]
    theirs = np.concatenate([their_logits(ids, "float32") for ids in prompts])
    exact = np.concatenate([their_logits(ids, "float64") for ids in prompts])
    ours = np.concatenate([lm.logits(ids) for ids in prompts])
    gaps = np.abs(ours - theirs).max(axis=-1)
    return {
        "same_greedy_text": all(same),
        "positions": len(gaps),
        "positions_over_tolerance": int((gaps > TOLERANCE).sum()),
        "median_logit_gap": float(np.median(gaps)),
        "largest_logit_gap": float(gaps.max()),
        "median_and_largest_gap_from_float64": {
            side: np.quantile(np.abs(logits - exact).max(axis=-1), [0.5, 1]).tolist()
            for side, logits in (("ours", ours), ("theirs", theirs))
        },
    }


def main(peer_python: PeerPython) -> None:
    """Compare GPT-2, SmolLM2, and a model trained here with each kind of tokenizer."""
    jax.config.update("jax_default_matmul_precision", "highest")
    corpora = ("shakespeare", "tang", "python", "parallel")
    texts = [tokenbook.load_corpus(name).text[-200_000:] for name in corpora] + [AWKWARD]
    with peer(peer_python) as ask, tempfile.TemporaryDirectory() as folder:
        models = {GPT2: GPT2, SMOLLM2: SMOLLM2}
        for kind in "sentencepiece", "bpe":
            request = TrainRequest(corpus="python", tokenizer=kind, steps=50)
            models[f"ours, {kind}"] = str(train(request, Path(folder, kind)).folder)
        report = machine() | ask("versions")
        for label, name in models.items():
            logits = compare_logits(name, texts[0], ask, f"{folder}/logits.npy")
            report[label] = compare_ids(name, texts, ask) | logits
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    typer.run(main)
