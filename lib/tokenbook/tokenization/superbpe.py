"""SuperBPE: learn merges inside words, then drop the split at spaces and go on merging.

Ours drops that split alone. Line ends, and punctuation that follows a word, still end a token.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Self

from tokenbook.core.errors import check_integer
from tokenbook.tokenization.base import as_documents
from tokenbook.tokenization.bpe import MAX_VOCAB_SIZE, PATTERN, BytePairTokenizer
from tokenbook.tokenization.bpe_training import learn_merges
from tokenbook.tokenization.pair_table import best_merges
from tokenbook.tokenization.words import count_words


def phrase_pattern(word: str) -> str:
    """A pattern for up to 16 matches of the pattern `word`, with single spaces between them."""
    return rf"(?:{word})(?:(?<=\S)(?= \S)(?:{word})){{0,15}}"


class SuperBPETokenizer(BytePairTokenizer):
    """A BPE whose later merges may cross spaces. Once saved, it loads as any other BPE does.

    Args:
        merges: The pairs of ids to join, in the order of learning. Merge i makes id 256 + i.
        pattern: A regular expression whose matches no token crosses. The default matches single
            words, and `train` passes one that matches phrases.
        alphabet: All 256 bytes, in the order of their ids. By default, a byte's id is its value.
    """

    @classmethod
    def train(
        cls,
        texts: str | Iterable[str],
        vocab_size: int,
        pattern: str = PATTERN,
        *,
        transition: int | None = None,
    ) -> Self:
        """Learn a BPE of `transition` tokens (80% of them by default), and the rest on phrases.

        Args:
            texts: One text, or many documents, with up to 4 MB of distinct phrases.
            vocab_size: The number of ids, with the 256 bytes and the end of text, up to 262,144.
            pattern: The regular expression for a word. A phrase is up to 16 words with single
                spaces between them.
            transition: The vocabulary size at which merges begin to cross spaces, from 257 to
                `vocab_size`.

        Returns:
            The tokenizer. It has fewer tokens, with a warning, if the text runs out of pairs.
        """
        check_integer("vocab_size", vocab_size, 257, MAX_VOCAB_SIZE)
        transition = max(257, vocab_size * 4 // 5) if transition is None else transition
        check_integer("transition", transition, 257, vocab_size)
        documents = as_documents(texts)
        phrases = count_words(documents, phrase_pattern(pattern))

        merges = list(islice(learn_merges(count_words(documents, pattern)), transition - 257))
        subwords = BytePairTokenizer(merges, pattern)
        encoded = {tuple(subwords.encode(phrase)): count for phrase, count in phrases.items()}
        new_ids = range(256 + len(merges), vocab_size - 1)
        merges += best_merges(encoded, new_ids, score=lambda pair, left, right, total: pair)
        return cls(merges, phrase_pattern(pattern))._warn_if_smaller(vocab_size)
