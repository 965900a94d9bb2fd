"""Count the tokens in users' files. It needs no JAX and no weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tokenbook.core.storage import StrPath
from tokenbook.data.files import find_files
from tokenbook.data.reading import Unreadable, describe
from tokenbook.data.records import Options, read_files
from tokenbook.tokenization.loading import load_tokenizer
from tokenbook.workflows.measuring import TokenCounter, measure_records


@dataclass(frozen=True)
class FileCount:
    """The size of one file's text as UTF-8, and its tokens under each tokenizer."""

    path: str
    bytes: int
    tokens: dict[str, int]
    unreadable: list[Unreadable] = field(default_factory=list)
    """The records that are in neither figure."""


def count_tokens(
    paths: Sequence[StrPath],
    tokenizers: Sequence[str],
    encoding: str | None = None,
    *,
    field: str | None = None,
    raw: bool = False,
    on_note: Callable[[str], None] = lambda note: None,
) -> list[FileCount]:
    """Count each file among or under `paths` with each of the named tokenizers.

    `field` and `raw` are as in `read_corpus`. `on_note` gets each line on how files were read.
    """
    options, files = Options(encoding, field, raw), find_files(paths)
    counters = [TokenCounter(name, load_tokenizer(name)) for name in dict.fromkeys(tokenizers)]
    counts, read = [], []
    for file, records in read_files(files, options):
        size, tokens = 0, dict.fromkeys(tokenizers, 0)
        for record, results in measure_records(records, counters):
            if isinstance(results, str):
                file.reject(record.name, results)
                continue
            size += sum(len(part.encode()) for part in record.parts)
            for counter, (ids, reply_tokens) in zip(counters, results, strict=True):
                tokens[counter.name] += len(ids) + reply_tokens
        counts.append(FileCount(str(file.path), size, tokens, file.unreadable))
        read.append(file)
    for note in [*describe(read), *(note for counter in counters for note in counter.notes)]:
        on_note(note)
    return counts
