"""What WordPiece and Unigram share: a vocabulary of pieces, with no merges."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

from tokenbook.core.errors import FormatError, InputError
from tokenbook.tokenization.base import END_OF_TEXT
from tokenbook.tokenization.byte_level import ByteLevelTokenizer
from tokenbook.tokenization.settings import JSON_FILE

BYTES = tuple(bytes([byte]) for byte in range(256))


class PieceTokenizer(ByteLevelTokenizer):
    """A tokenizer that segments each word into pieces. `ids` gives each piece its id."""

    def __init__(self, pieces: Sequence[bytes], pattern: str, kind: str) -> None:
        self.ids = {piece: token for token, piece in enumerate(pieces)}
        if len(self.ids) < len(pieces) or not self.ids.keys() >= set(BYTES):
            raise InputError("The pieces must all differ, and must include the 256 single bytes.")
        if END_OF_TEXT.encode() in self.ids:
            raise InputError(f"{END_OF_TEXT} is the special token, so it cannot be a piece too.")
        super().__init__(pieces, pattern, kind)

    @classmethod
    @abstractmethod
    def _from_vocab(cls, vocab: Any, pattern: str) -> Self:
        """The reverse of `_model`, given the "vocab" of its JSON."""

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Take the pieces from the contents of a tokenizer.json that `save` wrote."""
        try:
            pattern = record["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"]
            return cls._from_vocab(record["model"]["vocab"], pattern)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise FormatError(f"This {JSON_FILE} is damaged, or is no {cls.__name__}.") from None
