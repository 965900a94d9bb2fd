"""Byte-level BPE: start from 256 bytes, and replay a list of merges in the order of learning."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import tokenizers

from tokenbook.core.errors import FormatError, InputError, check_integer
from tokenbook.tokenization.bpe_training import Pair, learn_merges
from tokenbook.tokenization.byte_alphabet import from_visible, to_visible
from tokenbook.tokenization.byte_level import ByteLevelTokenizer
from tokenbook.tokenization.settings import JSON_FILE
from tokenbook.tokenization.words import training_words

GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# Ours keeps vowel marks with their letters, and bounds every run, so that text without spaces
# still falls into short words.
PATTERN = (
    r"'(?:s|t|re|ve|m|ll|d)| ?[\p{L}\p{M}]{1,32}| ?\p{N}{1,32}"
    r"| ?[^\s\p{L}\p{M}\p{N}]{1,32}\n{0,2}|\s{1,32}(?!\S)|\s{1,32}"
)
MAX_VOCAB_SIZE = 1 << 18
_BYTES = bytes(range(256))
_MERGED = -1


def apply_merges(ids: Sequence[int], merged_id: Mapping[Pair, int]) -> list[int]:
    """Merge neighbours, earliest-learnt pair first. A heap makes a long word cost n log n."""
    tokens = [*ids, _MERGED]  # the extra item serves as the neighbour of both ends
    before, after = list(range(-1, len(tokens))), list(range(1, len(tokens) + 1))
    pairs = enumerate(itertools.pairwise(ids))
    heap = sorted((merged_id[pair], left) for left, pair in pairs if pair in merged_id)
    while heap:
        token, left = heapq.heappop(heap)
        right = after[left]
        if merged_id.get((tokens[left], tokens[right])) != token:
            continue  # an earlier merge took one of the two
        tokens[left], tokens[right] = token, _MERGED
        after[left], before[after[right]] = after[right], left
        for i, j in (before[left], left), (left, after[left]):
            if (tokens[i], tokens[j]) in merged_id:
                heapq.heappush(heap, (merged_id[tokens[i], tokens[j]], i))
    return [token for token in tokens if token != _MERGED]


class BytePairTokenizer(ByteLevelTokenizer):
    """Byte-level BPE. Ids 0 to 255 are the bytes of `alphabet`, and merge i makes id 256 + i.

    The last id ends text. `pattern` splits text into words, and no token crosses the edge of one.
    What it does not match makes words too.

    Args:
        merges: The pairs of ids to join, in the order of learning. Each uses only earlier ids.
        pattern: A regular expression, for the `regex` package. The default parts letters, digits
            and punctuation, in runs of up to 32.
        alphabet: All 256 bytes, in the order of their ids. By default, a byte's id is its value.
    """

    def __init__(
        self, merges: Sequence[Pair], pattern: str = PATTERN, alphabet: bytes = _BYTES
    ) -> None:
        self.merges = list(merges)
        tokens = [bytes([byte]) for byte in alphabet]
        for left, right in self.merges:
            tokens.append(tokens[left] + tokens[right])
        super().__init__(tokens, pattern, "bpe")
        self._merged_id = {pair: 256 + rank for rank, pair in enumerate(self.merges)}
        self._byte_ids = bytes.maketrans(alphabet, _BYTES)

    @classmethod
    def train(cls, texts: str | Iterable[str], vocab_size: int, pattern: str = PATTERN) -> Self:
        """Learn `vocab_size` tokens, or fewer, with a warning, once no pair occurs twice.

        Args:
            texts: One text, or many documents, to learn from. At least one is not empty.
            vocab_size: The number of ids, with the 256 bytes and the end of text, up to 262,144.
            pattern: The regular expression that splits text into words, which no merge crosses.

        Returns:
            A tokenizer that can encode any text. Its `merges` are in the order of learning.
        """
        check_integer("vocab_size", vocab_size, 257, MAX_VOCAB_SIZE)
        counts = Counter(training_words(texts, pattern))
        merges = list(itertools.islice(learn_merges(counts), vocab_size - 257))
        return cls(merges, pattern)._warn_if_smaller(vocab_size)

    def _encode_word(self, word: str) -> list[int]:
        return apply_merges(word.encode().translate(self._byte_ids), self._merged_id)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Take the merges from the contents of a tokenizer.json: one of ours, or GPT-2's.

        Args:
            record: The whole file as a dict, as `json.load` returns it.

        Returns:
            A tokenizer in which every token has the id that the file gives it.

        Raises:
            FormatError: The ids are not the 256 bytes, then one for each merge, then the end of
                text.
        """
        try:
            vocab, pre = record["model"]["vocab"], record["pre_tokenizer"]
            names = sorted(vocab, key=vocab.get)
            pairs = (p.split(" ") if isinstance(p, str) else p for p in record["model"]["merges"])
            merges = [(vocab[left], vocab[right]) for left, right in pairs]
            own = pre["type"] != "ByteLevel"
            pattern = pre["pretokenizers"][0]["pattern"]["Regex"] if own else GPT2_PATTERN
            tokenizer = cls(merges, pattern, from_visible("".join(names[:256])))
            if list(tokenizer.token_bytes) == [from_visible(name) for name in names]:
                return tokenizer
        except (LookupError, TypeError, ValueError):
            pass
        raise FormatError(f"This {JSON_FILE} is not a byte-level BPE laid out as GPT-2's is.")

    def _model(self) -> tokenizers.models.Model:
        names = [to_visible(token) for token in self.token_bytes]
        vocab = {name: token for token, name in enumerate(names)}
        if len(vocab) < len(names):
            raise InputError(f"Two tokens have the same bytes, which {JSON_FILE} cannot hold.")
        merges = [(names[left], names[right]) for left, right in self.merges]
        return tokenizers.models.BPE(vocab, merges)
