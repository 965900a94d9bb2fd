"""Count the tokens in users' files. It needs no JAX and no weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tokenbook.core.errors import InputError
from tokenbook.core.storage import StrPath
from tokenbook.data.files import find_files
from tokenbook.data.reading import Unreadable, describe
from tokenbook.data.records import Options, read_files
from tokenbook.tokenization.loading import load_tokenizer
from tokenbook.workflows.measuring import TokenCounter, measure_records


@dataclass(frozen=True)
class FileCount:
    """The size of one file's text as UTF-8, and its tokens under each tokenizer.

    Attributes:
        path: The file, by the path under which it was given or found.
        bytes: The size of the text that was counted, which may differ from the size on disk.
        tokens: The count for each tokenizer, by the name that it was given under.
        unreadable: The records that are in neither figure, each with a `name` and a `reason`.
    """

    path: str
    bytes: int
    tokens: dict[str, int]
    unreadable: list[Unreadable] = field(default_factory=list)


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

    Args:
        paths: Files, and folders to search at any depth. Hidden files in a folder are passed over.
        tokenizers: A list of Hub names, folders or tokenizer files, as `load_tokenizer` takes them.
        encoding: The files' encoding, such as "gb18030". None detects it for each file.
        field: The field or column to count in each record of a JSONL, JSON, CSV or TSV file. Commas
            join several. None chooses by what the records hold.
        raw: Count each file as plain text, and not as records. It cannot go with `field`.
        on_note: Called with one line of text at a time, after the counting. By default the lines
            are dropped.

    Returns:
        A `FileCount` for each text file. A chat counts with its template and any logged reply.

    Raises:
        InputError: A path does not exist, a file that was named cannot be read, or none is text.
    """
    if isinstance(paths, str) or isinstance(tokenizers, str):
        raise InputError("`paths` and `tokenizers` are lists, even of one.")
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
