"""Unigram: start from too many pieces, give each a probability, and prune the least useful.

SentencePiece's version works on characters, and keeps them all. Ours keeps the 256 bytes instead,
so it loses nothing, and a rare character can be pruned like any other piece.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tokenizers
from numpy.typing import NDArray

from tokenbook.core.errors import check_integer, check_number
from tokenbook.tokenization.base import END_OF_TEXT
from tokenbook.tokenization.bpe import MAX_VOCAB_SIZE, PATTERN
from tokenbook.tokenization.byte_alphabet import from_visible, to_visible
from tokenbook.tokenization.pieces import BYTES, PieceTokenizer
from tokenbook.tokenization.words import count_words

Floats = NDArray[np.float64]

LONGEST = 24  # bytes in a learnt piece
CANDIDATES_PER_TOKEN = 8
KEPT_SHARE = 0.75  # in each round of pruning: SentencePiece's `shrinking_factor`
_SMOOTHING = 0.01  # so that a byte that the text lacks is unlikely, and not impossible


def viterbi(word: bytes, log_p: Mapping[bytes, float], longest: int = LONGEST) -> list[bytes]:
    """The likeliest segmentation, in pieces up to `longest`. Ties go to a longer last piece."""
    best = [0.0] + [-math.inf] * len(word)  # best[end] scores the likeliest cut of word[:end]
    last = [b""] * (len(word) + 1)
    for end in range(1, len(word) + 1):
        for start in range(max(0, end - longest), end):
            piece = word[start:end]
            if piece in log_p and best[start] + log_p[piece] > best[end]:
                best[end], last[end] = best[start] + log_p[piece], piece
    cut, end = [], len(word)
    while last[end]:
        cut.append(last[end])
        end -= len(last[end])
    return cut[::-1]


class Lattice:
    """Every segmentation of every word. A node is an offset in a word, and an edge is a piece."""

    def __init__(self, words: Mapping[str, int], pieces: Sequence[bytes]) -> None:
        ids = {piece: token for token, piece in enumerate(pieces)}
        edges: defaultdict[int, list[int]] = defaultdict(list)  # by the offset in the word
        firsts, lasts, node = [], [], 0
        for word in map(str.encode, words):
            for start in range(len(word)):
                for end in range(start + 1, min(start + LONGEST, len(word)) + 1):
                    if word[start:end] in ids:
                        edges[start] += node + start, node + end, ids[word[start:end]]
            firsts.append(node)
            lasts.append(node + len(word))
            node += len(word) + 1
        self._steps = [np.reshape(edges[start], (-1, 3)).T for start in sorted(edges)]
        self._firsts, self._lasts, self._nodes = np.array(firsts), np.array(lasts), node
        self._log_counts = np.log(list(words.values()))

    def expected_counts(self, log_p: Floats) -> Floats:
        """The E step, by forward-backward: each piece's uses, averaged over all segmentations."""
        forward, backward = np.full((2, self._nodes), -np.inf)
        forward[self._firsts] = 0
        for start, end, piece in self._steps:
            np.logaddexp.at(forward, end, forward[start] + log_p[piece])
        backward[self._lasts] = self._log_counts - forward[self._lasts]
        counts = np.zeros(len(log_p))
        for start, end, piece in reversed(self._steps):
            onward = log_p[piece] + backward[end]
            np.logaddexp.at(backward, start, onward)
            np.add.at(counts, piece, np.exp(forward[start] + onward))
        return counts


def candidates(words: Mapping[str, int], limit: int) -> dict[bytes, int]:
    """The seed vocabulary: counts of the `limit` repeated substrings that cover the most text."""
    counts: Counter[bytes] = Counter()
    for word, count in words.items():
        for start in range(len(word)):
            for end in range(start + 1, len(word) + 1):
                if len(piece := word[start:end].encode()) > LONGEST:
                    break
                counts[piece] += count
    repeated = [piece for piece, count in counts.items() if len(piece) > 1 and count > 1]
    repeated.sort(key=lambda piece: -counts[piece] * len(piece))
    return {piece: counts[piece] for piece in (*BYTES, *repeated[:limit])}


def replacement_cost(piece: bytes, log_p: Mapping[bytes, float]) -> float:
    """The log-probability that is lost each time `piece` must be spelt with shorter ones."""
    return log_p[piece] - sum(log_p[part] for part in viterbi(piece, log_p, len(piece) - 1))


def _log_probs(counts: Floats, kept: Sequence[int]) -> Floats:
    log_p = np.full(len(counts), -np.inf)
    log_p[kept] = np.log((counts[kept] + _SMOOTHING) / (counts[kept] + _SMOOTHING).sum())
    return log_p


class UnigramTokenizer(PieceTokenizer):
    """Unigram, with Viterbi segmentation. `log_p` must include the 256 single bytes.

    Args:
        log_p: Each piece's bytes and the natural log of its probability. The order gives the ids,
            and one more id ends text.
        pattern: The regular expression that splits text into words, which no piece crosses.
    """

    def __init__(self, log_p: Mapping[bytes, float], pattern: str = PATTERN) -> None:
        super().__init__(list(log_p), pattern, "unigram")
        for piece, value in log_p.items():
            check_number(f"Minus the log-probability of {piece!r}", -value, 0)
        # Multiples of 1/1024 add up exactly, so ties fall the same way in every implementation.
        self.log_p = {piece: round(value * 1024) / 1024 for piece, value in log_p.items()}
        self._longest = max(map(len, log_p))

    @classmethod
    def train(cls, texts: str | Iterable[str], vocab_size: int) -> Self:
        """Learn `vocab_size` tokens, or fewer, with a warning, if too few pieces occur twice.

        Args:
            texts: One text, or many documents, with up to 4 MB of distinct words.
            vocab_size: The number of ids, with the 256 bytes and the end of text, up to 262,144.

        Returns:
            A tokenizer whose `log_p` holds the pieces that survived pruning, with their scores.
        """
        check_integer("vocab_size", vocab_size, 257, MAX_VOCAB_SIZE)
        words = count_words(texts, PATTERN)
        seen = candidates(words, CANDIDATES_PER_TOKEN * vocab_size)
        pieces, counts = list(seen), np.array(list(seen.values()), float)
        lattice, kept = Lattice(words, pieces), list(range(len(pieces)))
        while True:
            for _ in range(2):  # EM: probabilities give counts, which give better probabilities
                counts = lattice.expected_counts(_log_probs(counts, kept))
            scores = _log_probs(counts, kept).tolist()
            log_p = {pieces[i]: scores[i] for i in kept}
            if len(kept) < vocab_size:  # the end of text needs an id too
                break
            ranked = sorted(
                kept[256:], key=lambda i: -counts[i] * replacement_cost(pieces[i], log_p)
            )
            kept = kept[:256] + ranked[: max(vocab_size - 257, int(KEPT_SHARE * len(ranked)))]
        return cls(log_p)._warn_if_smaller(vocab_size)

    def _encode_word(self, word: str) -> list[int]:
        return [self.ids[piece] for piece in viterbi(word.encode(), self.log_p, self._longest)]

    def _model(self) -> tokenizers.models.Model:
        vocab = [(to_visible(piece), value) for piece, value in self.log_p.items()]
        return tokenizers.models.Unigram([*vocab, (END_OF_TEXT, 0.0)], None, False)

    @classmethod
    def _from_vocab(cls, vocab: Any, pattern: str) -> Self:
        return cls({from_visible(name): value for name, value in vocab[:-1]}, pattern)
