"""What WordPiece and Unigram share: a list of pieces, and a rule that cuts a word into them."""

import functools
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import tokenizers

from tokenbook.core.errors import FormatError, InputError
from tokenbook.tokenization.base import END_OF_TEXT, Tokenizer, own_settings
from tokenbook.tokenization.byte_alphabet import byte_level_json
from tokenbook.tokenization.settings import JSON_FILE
from tokenbook.tokenization.words import compile_pattern, split_words, training_words

BYTES = tuple(bytes([byte]) for byte in range(256))
MAX_DISTINCT_BYTES = 4_000_000


def count_words(texts: str | Iterable[str], pattern: str) -> Counter[str]:
    """How often each word of `pattern` occurs. The distinct words may add up to 4 MB."""
    counts, size = Counter[str](), 0
    for word in training_words(texts, pattern):
        if word not in counts:
            size += len(word.encode())
            if size > MAX_DISTINCT_BYTES:
                raise InputError(
                    f"This trainer takes up to {MAX_DISTINCT_BYTES:,} bytes of distinct words or "
                    "phrases, and the text has more. Train on a sample, or use train_tokenizer."
                )
        counts[word] += 1
    return counts


class PieceTokenizer(Tokenizer):
    """Piece i has id i, and one more id ends text. No token crosses a word of `pattern`."""

    def __init__(self, pieces: Sequence[bytes], pattern: str, kind: str) -> None:
        self.ids, self.pattern = {piece: token for token, piece in enumerate(pieces)}, pattern
        if len(self.ids) < len(pieces) or not self.ids.keys() >= set(BYTES):
            raise InputError("The pieces must all differ, and must include the 256 single bytes.")
        if END_OF_TEXT.encode() in self.ids:
            raise InputError(f"{END_OF_TEXT} is the special token, so it cannot be a piece too.")
        self.token_bytes = (*pieces, END_OF_TEXT.encode())
        self.eos_id = len(pieces)
        self.special_ids = {END_OF_TEXT: len(pieces)}
        self.settings = own_settings(kind)
        self._words = compile_pattern(pattern)

        @functools.lru_cache(maxsize=1 << 16)
        def encode_word(word: str) -> list[int]:
            return [self.ids[piece] for piece in self._cut(word.encode())]

        self._encode_word = encode_word

    @abstractmethod
    def _cut(self, word: bytes) -> list[bytes]:
        """The pieces of one word."""

    @abstractmethod
    def _model(self) -> tokenizers.models.Model:
        """The same pieces and rule, for the `tokenizers` library."""

    @classmethod
    @abstractmethod
    def _from_vocab(cls, vocab: Any, pattern: str) -> Self:
        """The reverse of `_model`, given the "vocab" of its JSON."""

    def _encode(self, text: str) -> list[int]:
        words = split_words(self._words, text)
        return [token for word in words for token in self._encode_word(word)]

    def _files(self) -> dict[str, bytes]:
        return {JSON_FILE: byte_level_json(self._model(), self.pattern)}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Take the pieces from the contents of a tokenizer.json that `save` wrote."""
        try:
            pattern = record["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"]
            return cls._from_vocab(record["model"]["vocab"], pattern)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise FormatError(f"This {JSON_FILE} is damaged, or is no {cls.__name__}.") from None
