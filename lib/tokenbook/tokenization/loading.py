"""Open a tokenizer by name, or train one by kind."""

import json
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from tokenbook.core.errors import FormatError, check_choice
from tokenbook.core.hub import resolve_folder
from tokenbook.core.storage import StrPath, read_json, user_path
from tokenbook.tokenization.base import KIND_KEY, Tokenizer, as_documents
from tokenbook.tokenization.bpe import BytePairTokenizer
from tokenbook.tokenization.sentencepiece_bpe import SentencePieceTokenizer
from tokenbook.tokenization.sentencepiece_file import SentencePieceFile
from tokenbook.tokenization.settings import (
    CONFIG_FILE,
    JSON_FILE,
    MODEL_FILE,
    SENTENCEPIECE_FILES,
    SETTINGS_FILES,
    named_templates,
    read_settings,
)
from tokenbook.tokenization.tokenizer_json import HubTokenizer
from tokenbook.tokenization.unigram import UnigramTokenizer
from tokenbook.tokenization.wordpiece import WordPieceTokenizer

KINDS = ("sentencepiece", "bpe")
TOKENIZER_FILES = (JSON_FILE, MODEL_FILE, *SETTINGS_FILES)
TOKENIZER_NEEDS = (JSON_FILE, CONFIG_FILE)  # with these in the cache, the Hub is not asked
MAX_FILE_BYTES = 256 * 2**20
MAX_TRAINING_BYTES = 50_000_000


def load_tokenizer(name_or_folder: StrPath) -> Tokenizer:
    """The tokenizer in a folder or a Hub repository, or in a tokenizer.json or SentencePiece file.

    No weights are downloaded.

    Args:
        name_or_folder: A path, or a name on the Hugging Face Hub such as "openai-community/gpt2",
            which is downloaded once and then cached. A single file may have up to 256 MiB.

    Returns:
        The tokenizer, with its special tokens and its chat template, if it has one.

    Raises:
        InputError: There is no such file or folder, and it is not a Hub name.
        DownloadError: The tokenizer is not cached, and could not be fetched.
        FormatError: The tokenizer's files are missing, damaged or of a kind that is not supported.
    """
    if (file := user_path(name_or_folder)).is_file():
        return _load_file(file)
    wanted = (*TOKENIZER_FILES, *SENTENCEPIECE_FILES)
    folder = resolve_folder(name_or_folder, wanted, needs=TOKENIZER_NEEDS)
    if not (folder / JSON_FILE).is_file():
        for name in SENTENCEPIECE_FILES:
            if (folder / name).is_file():
                return _load_file(folder / name)
        raise FormatError(f"{name_or_folder} holds no tokenizer: {JSON_FILE} is missing.")
    settings, record = read_settings(folder), read_json(folder / JSON_FILE)
    kind = settings.pop(KIND_KEY, None)
    # Another library may have added tokens to one of ours, or saved it without tokenizer.model.
    added = record.get("added_tokens")
    extended = isinstance(added, list) and len(added) > 1
    if kind is None or extended or (kind == "sentencepiece" and not (folder / MODEL_FILE).exists()):
        return HubTokenizer(json.dumps(record), settings)
    tokenizer: Tokenizer
    match kind:
        case "sentencepiece":
            tokenizer = SentencePieceTokenizer(_read(folder / MODEL_FILE))
        case "bpe":
            tokenizer = BytePairTokenizer.from_json(record)
        case "wordpiece":
            tokenizer = WordPieceTokenizer.from_json(record)
        case "unigram":
            tokenizer = UnigramTokenizer.from_json(record)
        case _:
            raise FormatError(f"{folder} holds a tokenizer of an unknown kind, {kind!r}.")
    tokenizer.settings = {**tokenizer.settings, **settings}
    tokenizer.chat_template = named_templates(settings).get("default")
    return tokenizer


def _load_file(path: Path) -> Tokenizer:
    """Load one file. If it has one of the usual names, the settings beside it apply."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise FormatError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, too large for a tokenizer.")
    settings = read_settings(path.parent) if path.name in (JSON_FILE, *SENTENCEPIECE_FILES) else {}
    if path.name in (JSON_FILE, MODEL_FILE) and KIND_KEY in settings:
        if (path.parent / JSON_FILE).is_file():
            return load_tokenizer(path.parent)
        del settings[KIND_KEY]
    if path.suffix.lower() == ".json" or _read(path).startswith(b"{"):
        return HubTokenizer(json.dumps(read_json(path)), settings)
    return SentencePieceFile(_read(path), settings, str(path))


def load_merges(name_or_folder: StrPath) -> BytePairTokenizer:
    """Our own BPE, given the merges of a tokenizer that is laid out as GPT-2's is.

    Args:
        name_or_folder: A folder or a Hub name, such as "openai-community/gpt2", that holds a
            tokenizer.json.

    Returns:
        A tokenizer with the same ids, which runs in plain Python and whose `merges` can be read.

    Raises:
        DownloadError: The tokenizer is not cached, and could not be fetched.
        FormatError: The tokenizer.json is missing, or is not such a byte-level BPE.
    """
    folder = resolve_folder(name_or_folder, TOKENIZER_FILES, needs=(JSON_FILE,))
    return BytePairTokenizer.from_json(read_json(folder / JSON_FILE))


def _read(path: Path) -> bytes:
    if not path.is_file() or not path.stat().st_size:
        raise FormatError(f"{path} is missing or empty.")
    return path.read_bytes()


def train_tokenizer(
    texts: str | Iterable[str], vocab_size: int | None = None, kind: str = "sentencepiece"
) -> Tokenizer:
    """Train SentencePiece's BPE or our own ("bpe"), on an even sample of at most 50 MB.

    Args:
        texts: One text, or many documents, to learn from. At least one is not empty.
        vocab_size: The number of ids, from 260 (257 for "bpe") to 262,144. None is 4,096, or up to
            16,384 for text with thousands of different characters, such as Chinese.
        kind: "sentencepiece", which merges characters, or "bpe", which merges bytes.

    Returns:
        The tokenizer. It has fewer tokens, with a warning, if the text runs out of pairs.
    """
    check_choice("tokenizer", kind, KINDS)
    documents = _sample(as_documents(texts))
    if vocab_size is None:
        vocab_size = suggest_vocab_size(documents)
    trainer = BytePairTokenizer if kind == "bpe" else SentencePieceTokenizer
    return trainer.train(documents, vocab_size)


def suggest_vocab_size(documents: Iterable[str], least: int = 4096) -> int:
    """`least`, or more if the alphabet is so large that few merges would fit, as in Chinese."""
    alphabet = sum(count > 1 for count in Counter(chain.from_iterable(documents)).values())
    thousands = round(alphabet / 1024)
    return max(least, min(16, thousands + 1) * 1024) if thousands else least


def _sample(documents: list[str]) -> list[str]:
    """The same share of every stretch of every document."""
    share = MAX_TRAINING_BYTES / sum(len(document.encode()) for document in documents)
    if share >= 1:
        return documents
    stretches = (text[i : i + 10_000] for text in documents for i in range(0, len(text), 10_000))
    return [stretch[: round(len(stretch) * share)] for stretch in stretches]
