"""Our BPE, which is plain Python and NumPy, against SentencePiece and `tokenizers`."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from harness import THREADS, peer, summarise, take_turns

import tokenbook
from tokenbook.tokenization import BytePairTokenizer
from tokenbook.tokenization.settings import JSON_FILE

VOCAB_SIZE = 8192


def seconds(call: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def tokenizers(python: Path | None, model: str, dtype: str, rounds: int) -> dict[str, Any]:
    """Seconds to learn 8,192 tokens from Shakespeare, and to encode it with our merges."""
    text = tokenbook.load_corpus("shakespeare").text
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        file, learnt = Path(folder, "plays.txt"), BytePairTokenizer.train(text, VOCAB_SIZE)
        file.write_bytes(text.encode())
        learnt.save(folder)
        rivals: dict[str, Callable[[], float]] = {
            "train": partial(seconds, BytePairTokenizer.train, text, VOCAB_SIZE),
            # Loaded afresh, so that it remembers no word from the last round.
            "encode": lambda: seconds(tokenbook.load_tokenizer(folder).encode, text),
        }
        report = {}
        if python:
            ask = stack.enter_context(peer(python, "tokenizer_side"))
            encode = partial(ask, "encode", str(Path(folder, JSON_FILE)), str(file))
            report = ask("versions") | {"same_count": encode()[1] == len(learnt.encode(text))}
            rivals |= {
                "SentencePiece train": partial(
                    ask, "train_sentencepiece", str(file), VOCAB_SIZE, THREADS
                ),
                "tokenizers train": partial(ask, "train_tokenizers", str(file), VOCAB_SIZE),
                "tokenizers encode": lambda: encode()[0],
            }
        pairs = [(name, name.split()[-1]) for name in rivals if " " in name]
        return report | summarise(take_turns(rivals, rounds), pairs)
