"""A grounding check: are the values in an answer found in its evidence?

The check compares values, not claims. A value copied from the wrong sentence passes, and so does
an answer with no values. A right value that the answer worked out, such as a sum, is reported.

Names are found by their look. In English that is a capital, so an unusual first word of a sentence
is reported too. In Chinese it is title marks, an ending such as 市 or 公司, or being the whole
answer. Other Chinese names are checked only if you list them.
"""

import re
from collections.abc import Collection, Iterator

from tokenbook.core.errors import InputError
from tokenbook.evaluation.values.dates import find_dates
from tokenbook.evaluation.values.matching import COMMON_WORDS, Value, blank, normalize, unmatched
from tokenbook.evaluation.values.quantities import find_quantities

_HAN = r"\u3400-\u9fff"
_LETTER = rf"[^\W\d_{_HAN}]"
_WORD = re.compile(rf"{_LETTER}+(?:-{_LETTER}+)*")
_CHINESE_NAME = re.compile(
    rf"\A(?![不是没无未否对好可抱我])[{_HAN}]{{2,4}}(?=[。.]?\s*\Z)|(?<=《)[^《》]+(?=》)"
    rf"|(?:(?![在于是的了为和与及或由向给到从该本此这那个家城都贵我])[{_HAN}]){{1,2}}"
    r"(?:(?<![超上])市(?![场民值价])|(?<!节)省|县|镇|公司|银行|大学|先生|女士)"
)


def unsupported(answer: str, evidence: str, *, names: Collection[str] = ()) -> list[str]:
    """The amounts, dates, numbers and names in `answer` that `evidence` lacks, each once, in order.

    Only whole values count: $11,250 does not support $1,250. Spelling does not: 1,250 equals 1250,
    and 三个月 equals 3 months. A quantity that cannot be read, such as "hundreds", is reported
    unless the evidence has the same words.
    `names` lists more names to look for, which their look would not give away.

    Args:
        answer: What the model wrote, in English or Chinese.
        evidence: The text that it should have taken its facts from. Join several sources into one.
        names: Such as Chinese personal names. One is reported if the answer has it and the evidence
            does not.

    Returns:
        The values as `answer` spells them. An empty list does not prove the answer right, since a
        value copied from the wrong sentence passes.
    """
    if not (isinstance(answer, str) and isinstance(evidence, str)):
        raise InputError("The answer and its evidence must each be one text.")
    if isinstance(names, str) or not all(isinstance(name, str) and name for name in names):
        raise InputError("names must be a list of texts, none of them empty.")
    claim, source = normalize(answer), normalize(evidence)
    values = _values(claim)
    missing = [(value.start, value.end) for value in unmatched(values, _values(source))]
    source = " ".join(source.casefold().split())
    listed = [m.span() for name in names for m in _bounded(normalize(name)).finditer(claim)]
    for start, end in [*_names(blank(claim, values)), *listed]:
        if not _bounded(claim[start:end].casefold()).search(source):
            missing.append((start, end))
    return list(dict.fromkeys(answer[start:end] for start, end in sorted(missing)))


def is_supported(answer: str, evidence: str, *, names: Collection[str] = ()) -> bool:
    """Whether every amount, date, number and name in `answer` is found in `evidence`.

    Args:
        answer: What the model wrote, in English or Chinese.
        evidence: The text that it should have taken its facts from. Join several sources into one.
        names: More names to look for, which their look would not give away, as in `unsupported`.

    Returns:
        True if `unsupported` finds nothing, and so also for an answer that has no such values.
    """
    return not unsupported(answer, evidence, names=names)


def _values(text: str) -> list[Value]:
    dates = find_dates(text)
    return dates + find_quantities(blank(text, dates))


def _names(text: str) -> Iterator[tuple[int, int]]:
    """The spans of names: runs of capitalised words, less the common words that open sentences."""
    runs: list[tuple[int, int]] = []
    for word in _WORD.finditer(text):
        if word[0][0].isupper() and word[0].casefold() not in COMMON_WORDS:
            joined = runs and runs[-1][1] == word.start() - 1 and text[runs[-1][1]] == " "
            runs.append((runs.pop()[0] if joined else word.start(), word.end()))
    yield from runs
    yield from (match.span() for match in _CHINESE_NAME.finditer(text))


def _bounded(name: str) -> re.Pattern[str]:
    """A pattern that finds `name`, but not as part of a longer word."""
    before, after = (bool(_WORD.match(edge)) for edge in (name[0], name[-1]))
    return re.compile(f"(?<!{_LETTER})" * before + re.escape(name) + f"(?!{_LETTER})" * after)
