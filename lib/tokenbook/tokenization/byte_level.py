"""What byte-level BPE, WordPiece and Unigram share: split text into words, and encode each."""

import functools
import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence

import tokenizers
from tokenizers.pre_tokenizers import ByteLevel, Split

from tokenbook.core.errors import InputError
from tokenbook.tokenization.base import END_OF_TEXT, Tokenizer, own_settings
from tokenbook.tokenization.settings import JSON_FILE
from tokenbook.tokenization.words import compile_pattern, split_words

WORDS_PER_CHUNK = 1 << 14


class ByteLevelTokenizer(Tokenizer):
    """Token i has id i, and one more id ends text. No token crosses a word of `pattern`."""

    def __init__(self, tokens: Sequence[bytes], pattern: str, kind: str) -> None:
        self.token_bytes = (*tokens, END_OF_TEXT.encode())
        self.eos_id = len(tokens)
        self.special_ids = {END_OF_TEXT: len(tokens)}
        self.settings = own_settings(kind)
        self.pattern, self._compiled = pattern, compile_pattern(pattern)
        self._encode_cached = functools.lru_cache(maxsize=1 << 16)(self._encode_word)

    @abstractmethod
    def _encode_word(self, word: str) -> list[int]:
        """The ids of one word."""

    @abstractmethod
    def _model(self) -> tokenizers.models.Model:
        """The same vocabulary and algorithm, for the `tokenizers` library."""

    def _encode(self, text: str) -> list[int]:
        return list(itertools.chain.from_iterable(self._encode_chunks(text)))

    def _encode_chunks(self, text: str) -> Iterator[list[int]]:
        words = split_words(self._compiled, text)
        while chunk := list(itertools.islice(words, WORDS_PER_CHUNK)):
            yield [token for word in chunk for token in self._encode_cached(word)]
        yield []  # so that empty text, too, has a chunk

    def _files(self) -> dict[str, bytes]:
        backend, pattern = tokenizers.Tokenizer(self._model()), self.pattern
        try:
            split = Split(tokenizers.Regex(pattern), "isolated")
        except Exception as error:  # the library raises nothing more specific
            raise InputError(f"{JSON_FILE} cannot hold the pattern {pattern!r}: {error}") from None
        to_bytes = ByteLevel(add_prefix_space=False, use_regex=False)
        backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence([split, to_bytes])
        backend.decoder = tokenizers.decoders.ByteLevel()
        backend.add_special_tokens([END_OF_TEXT])
        return {JSON_FILE: backend.to_str().encode()}
