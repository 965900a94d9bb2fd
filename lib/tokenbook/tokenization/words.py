"""Pre-tokenization: cut text into the words inside which tokens are found."""

from collections.abc import Iterable, Iterator

import regex

from tokenbook.core.errors import InputError
from tokenbook.tokenization.base import END_OF_TEXT, as_documents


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
