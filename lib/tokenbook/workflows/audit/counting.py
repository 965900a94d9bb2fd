"""Count every document with both tokenizers, a batch at a time, keeping only the counts."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tokenbook.context import Budget, Price, load_prices
from tokenbook.context.sections import headings
from tokenbook.core.errors import InputError
from tokenbook.core.storage import StrPath
from tokenbook.data.files import find_files
from tokenbook.data.jsonfiles import MAX_RECORD_BYTES, TOO_LARGE
from tokenbook.data.reading import Unreadable, describe
from tokenbook.data.records import RECORD_SUFFIXES, Options, RecordFile
from tokenbook.data.shapes import Record
from tokenbook.tokenization.base import Tokenizer
from tokenbook.tokenization.loading import load_tokenizer
from tokenbook.workflows.audit.results import Audit, FileAudit, Overflow, Side
from tokenbook.workflows.measuring import Measured, TokenCounter, measure_records

EXCERPT, HEADINGS = 300, 10
LOOK_BACK = 128  # tokens before a cut in which to find the start of its line


def audit_documents(
    paths: Sequence[StrPath],
    old: StrPath,
    new: StrPath,
    *,
    window: int | None = None,
    old_window: int | None = None,
    max_output: int = 0,
    old_price: Price | None = None,
    new_price: Price | None = None,
    encoding: str | None = None,
    field: str | None = None,
    raw: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Audit:
    """Compare two tokenizers on the texts and records among or under `paths`.

    A document overflows if it leaves less than `max_output` of the window. `field` and `raw` are as
    in `read_corpus`.

    Args:
        paths: Files, and folders to search at any depth. A text file is one document, and so is
            each record of a JSONL, JSON, CSV or TSV file.
        old: The tokenizer in use now, as a Hub name, a folder or a tokenizer file.
        new: The tokenizer that would replace it, given in the same way.
        window: The new model's context window, in tokens. With None, overflow is not checked.
        old_window: The old model's window, if it differs. It needs `window`.
        max_output: The tokens to keep free in each window for the reply. It needs `window`.
        old_price: The old model's prices. None takes `new_price`, or else the made-up "large" one.
        new_price: The new model's prices, in the same currency. None takes the old ones.
        encoding: The files' encoding, such as "gb18030". None detects it for each file.
        field: The field or column to count in each record. Commas join several. None chooses by
            what the records hold.
        raw: Count each file as plain text, and not as records. It cannot go with `field`.
        on_progress: Called again and again with the bytes read so far and the bytes in all.

    Returns:
        An `Audit` of tokens, costs and overflows. Its `failures` holds them to your thresholds.

    Raises:
        InputError: A path does not exist, or no document can be read.
    """
    if window is None and (old_window is not None or max_output):
        raise InputError("--old-window and --max-output need a --window.")
    options = Options(encoding, field, raw)
    old_price = old_price or new_price or load_prices()["large"]
    new_price = new_price or old_price
    if old_price.currency != new_price.currency:
        raise InputError("The old and the new price must be in one currency.")
    windows = window if old_window is None else old_window, window
    budgets = [None if size is None else Budget(size, output=max_output) for size in windows]
    result = Audit(Side(str(old), budgets[0], old_price), Side(str(new), budgets[1], new_price))

    def closed_folder(error: OSError) -> None:
        result.unreadable.append(Unreadable(str(error.filename), f"{error.strerror}."))

    files = [RecordFile(path, options) for path in find_files(paths, closed_folder)]
    counters = [TokenCounter(str(name), load_tokenizer(name)) for name in (old, new)]
    rows = {file: FileAudit(str(file.path)) for file in files}
    owners: deque[RecordFile] = deque()  # of the records that are read and not yet counted
    for record, sides in measure_records(_records(files, owners, on_progress), counters):
        file = owners.popleft()
        if isinstance(sides, str):
            file.reject(record.name, sides)
        else:
            _add(record.name, sides, counters[1].tokenizer, rows[file], result)
    for file, row in rows.items():
        row.unreadable = len(file.unreadable)
        row.reading = file.summary if file.records or not file.unreadable else "not read"
        result.unreadable += file.unreadable
    if not result.old.lengths:
        first = "".join(f" {bad.name}: {bad.reason}" for bad in result.unreadable[:1])
        empty = " The files hold no record with text." if files else ""
        raise InputError(f"There is no document that can be read.{first or empty}")
    result.files = list(rows.values())
    result.readings = describe(file for file in files if file.records or not file.unreadable)
    result.notes += counters[0].notes | counters[1].notes
    if old_price.example or new_price.example:
        result.notes.append(
            "The prices are examples, and no vendor's. Give your own with --prices."
        )
    return result


def _records(
    files: list[RecordFile], owners: deque[RecordFile], on_progress: Callable[[int, int], None]
) -> Iterator[Record]:
    """The records of all the files in one stream, so that small files share a batch."""
    sizes = [file.path.stat().st_size for file in files]
    done, total = 0, sum(sizes)
    for file, size in zip(files, sizes, strict=True):
        read = 0
        try:
            whole = file.options.raw or file.path.suffix.lower() not in RECORD_SUFFIXES
            if whole and size > MAX_RECORD_BYTES:
                raise InputError(TOO_LARGE)
            for record in file:
                if (length := sum(map(len, record.parts))) > MAX_RECORD_BYTES:
                    file.reject(record.name, TOO_LARGE)
                    continue
                owners.append(file)
                yield record
                read = min(read + length, size)
                on_progress(done + read, total)
        except (InputError, OSError) as error:
            file.unreadable.append(Unreadable(str(file.path), str(error)))
        done += size
    on_progress(total, total)


def _add(
    name: str, sides: list[Measured], tokenizer: Tokenizer, row: FileAudit, result: Audit
) -> None:
    """Add one document to its file's row and to the whole."""
    old, new = sides
    for side, (ids, reply_tokens) in (result.old, old), (result.new, new):
        side.lengths.append(len(ids))
        side.reply_tokens += reply_tokens
    before, after = len(old.ids), len(new.ids)
    row.documents += 1
    row.old_tokens += before + old.reply_tokens
    row.new_tokens += after + new.reply_tokens
    if result.new.budget and result.new.overflows(after) and not result.old.overflows(before):
        room = result.new.budget.input
        lost = _dropped(new.ids, room, tokenizer)
        result.newly_overflowing.append(Overflow(name, before, after, after - room, *lost))


def _dropped(ids: np.ndarray, room: int, tokenizer: Tokenizer) -> tuple[list[str], str]:
    """The headings that lose text when `ids` are truncated to `room`, and the first text lost."""
    start = max(room - LOOK_BACK, 0)
    cut = len(tokenizer.decode(ids[start:room]).rstrip("\ufffd"))  # it may split a character
    text = tokenizer.decode(ids[start:])
    # Only a line's true start can be a heading: the rest of "2027. The buyer" looks like one.
    line = text.rfind("\n", 0, cut + 1) + 1
    lines = text[line:] if line or not start else text.partition("\n")[2]
    return headings(lines)[:HEADINGS], text[cut : cut + EXCERPT]
