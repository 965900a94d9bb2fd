"""WordPiece: learn pieces by merging the best-scoring pairs, and encode by longest match.

BERT's works on characters, drops white space, marks the inside of a word with ##, and has an
unknown token. Ours works on bytes and keeps the space that starts a word, so it loses nothing.
Google's trainer was never published, so the two scores here are readings of its description.
"""

from collections.abc import Container, Iterable, Sequence
from typing import Any, Self

import numpy as np
import tokenizers

from tokenbook.core.errors import check_choice, check_integer
from tokenbook.tokenization.base import END_OF_TEXT
from tokenbook.tokenization.bpe import MAX_VOCAB_SIZE, PATTERN
from tokenbook.tokenization.byte_alphabet import from_visible, to_visible
from tokenbook.tokenization.pair_table import Counts, best_merges
from tokenbook.tokenization.pieces import BYTES, PieceTokenizer
from tokenbook.tokenization.words import count_words


def ratio(pair: Counts, left: Counts, right: Counts, total: float) -> Counts:
    """How many times more often a pair occurs than it would by chance."""
    return pair * total / (left * right)


def gain(pair: Counts, left: Counts, right: Counts, total: float) -> Counts:
    """Roughly the bits that merging a pair saves, over the whole text."""
    return pair * np.log2(ratio(pair, left, right, total))


SCORES = {"gain": gain, "ratio": ratio}


def longest_match(word: bytes, pieces: Container[bytes]) -> list[bytes]:
    """From the left, take the longest piece that fits. A single byte always does."""
    cut, start = [], 0
    while start < len(word):
        ends = (end for end in range(len(word), start, -1) if word[start:end] in pieces)
        cut.append(word[start : next(ends, start + 1)])
        start += len(cut[-1])
    return cut


class WordPieceTokenizer(PieceTokenizer):
    """WordPiece, by greedy longest match. `pieces` must include the 256 single bytes.

    Args:
        pieces: The bytes of each token, all different. Piece i has id i, and one more id ends text.
        pattern: The regular expression that splits text into words, which no piece crosses.
    """

    def __init__(self, pieces: Sequence[bytes], pattern: str = PATTERN) -> None:
        super().__init__(pieces, pattern, "wordpiece")

    @classmethod
    def train(cls, texts: str | Iterable[str], vocab_size: int, *, score: str = "gain") -> Self:
        """Learn `vocab_size` tokens by "gain" or "ratio", or fewer once no pair occurs twice.

        Args:
            texts: One text, or many documents, with up to 4 MB of distinct words.
            vocab_size: The number of ids, with the 256 bytes and the end of text, up to 262,144.
            score: Which pair to merge next. "gain" takes the one that saves the most bits over the
                text. "ratio" takes the one that most exceeds chance, which favours rare pairs.

        Returns:
            The tokenizer, with a warning if it has fewer tokens than were asked for.
        """
        check_integer("vocab_size", vocab_size, 257, MAX_VOCAB_SIZE)
        check_choice("score", score, SCORES)
        words = {tuple(word.encode()): n for word, n in count_words(texts, PATTERN).items()}
        pieces = list(BYTES)
        for left, right in best_merges(words, range(256, vocab_size - 1), SCORES[score]):
            pieces.append(pieces[left] + pieces[right])
        return cls(pieces)._warn_if_smaller(vocab_size)

    def _encode_word(self, word: str) -> list[int]:
        return [self.ids[piece] for piece in longest_match(word.encode(), self.ids)]

    def _model(self) -> tokenizers.models.Model:
        vocab = {to_visible(piece): token for token, piece in enumerate(self.token_bytes)}
        return tokenizers.models.WordPiece(
            vocab,
            unk_token=END_OF_TEXT,  # the format needs one, but every word can be spelt
            continuing_subword_prefix="",
            max_input_chars_per_word=1 << 20,
        )

    @classmethod
    def _from_vocab(cls, vocab: Any, pattern: str) -> Self:
        return cls([from_visible(name) for name in sorted(vocab, key=vocab.get)[:-1]], pattern)
