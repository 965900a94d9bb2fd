"""A corpus, and its split into training and held-out text."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from tokenbook.core.errors import InputError, check_number
from tokenbook.core.storage import StrPath
from tokenbook.data.files import check_size, find_files
from tokenbook.data.reading import describe
from tokenbook.data.records import Options, read_files


@dataclass(frozen=True)
class Corpus:
    """Documents in a fixed order: plays, poems, or a user's files and records.

    Attributes:
        name: A short label, such as "tang". For a user's files, the stem of the first path.
        documents: The texts, one string for each play, poem, file or record.
        credit: Who wrote or collected the text. Empty for a user's files.
        readings: A few lines for the user that say how the files were read.
    """

    name: str
    documents: tuple[str, ...] = field(repr=False)
    credit: str = ""
    readings: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        """All the documents, end to end."""
        return "".join(self.documents)

    @cached_property
    def size(self) -> int:
        """The length in UTF-8 bytes."""
        return sum(len(document.encode()) for document in self.documents)

    def fingerprint(self) -> str:
        """A hash that changes if any document does.

        Returns:
            A SHA-256 in 64 hex digits. The order of the documents counts, and the name does not.
        """
        digests = (hashlib.sha256(document.encode()).digest() for document in self.documents)
        return hashlib.sha256(b"".join(digests)).hexdigest()

    def split(self, held_out: float = 0.05) -> tuple[Self, Self]:
        """The training text, and the last `held_out` share of the bytes, cut between characters.

        The end of the text is a harder and fairer test than random pieces of it, whose neighbours
        a model would have seen.

        Args:
            held_out: The share to keep out of training, from 0 to 1.

        Returns:
            The training corpus and the held-out corpus. A document that spans the cut has a part in
            each.
        """
        check_number("held_out", held_out, 0, 1)
        room = self.size - round(self.size * held_out)
        first: list[str] = []
        second: list[str] = []
        for document in self.documents:
            data = document.encode()
            head = data[: max(room, 0)].decode(errors="ignore")  # drops a character cut in two
            room -= len(data)
            first.append(head)
            second.append(document[len(head) :])
        return (
            replace(self, documents=tuple(filter(None, first))),
            replace(self, documents=tuple(filter(None, second))),
        )


def read_corpus(
    paths: Sequence[StrPath],
    encoding: str | None = None,
    *,
    field: str | None = None,
    raw: bool = False,
) -> Corpus:
    """A corpus of the user's files and folders, up to 1 GiB in all.

    A text file is one document, and so is each record of a JSONL, JSON, CSV or TSV file. `field`
    chooses what to read of a record, and `raw` takes every file as plain text.

    Args:
        paths: Files and folders. A folder is read with its subfolders, but without hidden files,
            binary files, Python environments and training runs.
        encoding: The encoding of every file, such as "gb18030". None detects it for each file.
        field: A key or a column, or several with commas between them. `a.b` looks inside `a`. None
            finds chats and usual names such as "text", or else takes the fields with prose.
        raw: Whether to read each file whole, with its JSON or CSV syntax. It cannot go with
            `field`.

    Returns:
        The documents that are not empty. Its `readings` say which fields were read and left out.

    Raises:
        InputError: A path is missing, a file is damaged, a file that you named gives no text, or
            the files are too large. A bad record among good ones is skipped with a warning.
    """
    files = find_files(paths)
    check_size(sum(path.stat().st_size for path in files), "The sum of the files")
    documents, read = [], []
    for file, records in read_files(files, Options(encoding, field, raw)):
        texts = [text for record in records if (text := record.text) and not text.isspace()]
        if not texts and files[file.path] and not file.unreadable:
            how = f" It was read as {file.summary}." if file.fields else ""
            raise InputError(f"{file.path} is empty.{how}")
        documents += texts
        read.append(file)
    if not documents:
        raise InputError("Every text file in the folders given is empty, or cannot be read.")
    readings = describe(read)
    if empty := sum(file.records for file in read) - len(documents):
        readings.append(f"Empty documents, which are left out: {empty:,}.")
    first = paths if isinstance(paths, str | Path) else paths[0]
    return Corpus(Path(first).resolve().stem or "text", tuple(documents), readings=tuple(readings))
