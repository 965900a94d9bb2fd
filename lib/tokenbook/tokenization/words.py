"""Pre-tokenization: split text into the words inside which tokens are found."""

from collections import Counter
from collections.abc import Iterable, Iterator

import regex

from tokenbook.core.errors import InputError
from tokenbook.tokenization.base import END_OF_TEXT, as_documents

MAX_DISTINCT_BYTES = 4_000_000


def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """`pattern`, ready for `split_words`."""
    try:
        return regex.compile(pattern)
    except (regex.error, TypeError) as error:
        raise InputError(f"The pattern {pattern!r} is no regular expression: {error}.") from None


def split_words(pattern: regex.Pattern[str], text: str) -> Iterator[str]:
    """Each match is a word, and so is any text between two matches, so that none is lost."""
    done = 0
    for match in pattern.finditer(text):
        start, end = match.span()
        if done < start:
            yield text[done:start]
        if start < end:
            yield text[start:end]
        done = end
    if done < len(text):
        yield text[done:]


def training_words(texts: str | Iterable[str], pattern: str) -> Iterator[str]:
    """The words of all documents. No token may be learnt that has the name of the special one."""
    compiled = compile_pattern(pattern)
    for text in as_documents(texts):
        for word in split_words(compiled, text):
            if END_OF_TEXT in word:
                yield from filter(None, word.split(END_OF_TEXT))
            else:
                yield word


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
