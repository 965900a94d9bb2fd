"""The rows of a CSV or TSV file, as spreadsheets and scripts write them."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator

from tokenbook.core.errors import InputError
from tokenbook.data.fields import fold, is_prose, unique

SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars", "\x1f": "one column"}
_SAMPLE = 50
# A number, a sentence or a long text is no column's name.
_NO_NAME = re.compile(r"\s*-?[\d.,]+\s*|.*[.!。！]\s*|.{100,}|.*[\u4e00-\u9fff]{12}.*", re.DOTALL)

Row = tuple[int, list[str]]  # the line on which it starts, and its cells


def _is_data(cell: str) -> bool:
    return bool(_NO_NAME.fullmatch(cell)) or is_prose(cell)


class Table:
    """A table, with its delimiter and header detected. `names` are the wanted columns."""

    def __init__(self, text: str, name: str, names: Collection[str]) -> None:
        self._text, self._names = text, set(map(fold, names))
        csv.field_size_limit(2**31 - 1)
        self._quoting = csv.QUOTE_MINIMAL
        usual = "\t" if name.lower().endswith(".tsv") else ","
        self.separator = max(dict.fromkeys([usual, *SEPARATORS]), key=self._separator_score)
        sample = self._sample(self.separator)
        place = self._header(sample)
        line, cells = sample[place] if sample else (0, [])
        self.has_header = self._has_wanted(cells) or not any(map(_NO_NAME.fullmatch, cells))
        self.above = place if self.has_header else 0
        """The number of rows above the header, such as a title."""
        self._header_line = line if self.has_header else 0
        self._columns = [
            cell.strip() if self.has_header and cell.strip() else f"column {number}"
            for number, cell in enumerate(cells, 1)
        ]
        # A space after every separator of the first row is layout, and not text.
        self._spaced = len(cells) > 1 and all(cell[:1] == " " for cell in cells[1:])

    def __iter__(self) -> Iterator[tuple[int, dict[str, str] | InputError]]:
        """Each row's line and its cells by name, or what is wrong with it."""
        width = len(self._columns)
        for line, cells in self._checked_rows():
            if line <= self._header_line:
                continue
            if any(cell.strip() for cell in cells[width:]):
                what = f"It has {len(cells)} cells, and the table has {width} columns."
                yield line, InputError(f"{what} Put quotes round a text that holds a separator.")
            else:
                yield line, unique(list(zip(self._columns, cells, strict=False)))

    def _checked_rows(self) -> list[Row]:
        rows: list[Row] = []
        try:
            rows.extend(self._rows(self.separator, strict=True, spaced=self._spaced))
        except csv.Error as error:
            if self.separator != "\t":
                line = rows[-1][0] if rows else 0
                raise InputError(
                    f"It is not valid CSV: a quote after line {line} is out of place "
                    f"or never closed ({error})."
                ) from None
            self._quoting = csv.QUOTE_NONE  # most programs write TSV without quoting
            return list(self._rows("\t"))
        return rows

    def _rows(self, separator: str, strict: bool = False, spaced: bool = False) -> Iterator[Row]:
        reader = csv.reader(
            io.StringIO(self._text),
            delimiter=separator,
            quoting=self._quoting,  # type: ignore[arg-type]
            strict=strict,
            skipinitialspace=spaced,
        )
        line = 1
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1

    def _sample(self, separator: str) -> list[Row]:
        return list(itertools.islice(self._rows(separator), _SAMPLE))

    def _has_wanted(self, cells: list[str]) -> bool:
        return any(fold(cell).strip('"') in self._names for cell in cells)

    def _header(self, rows: list[Row]) -> int:
        """The first row that names a wanted column, or else the first that is as full as most."""
        filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows]
        usual = sorted(filled)[len(filled) // 2] if rows else 0
        first = next((place for place, count in enumerate(filled) if 2 * count > usual), 0)
        named = (
            place
            for place, (_, cells) in enumerate(rows[:10])
            if self._has_wanted(cells)
            and (place == first or (place > first and not any(map(_is_data, cells))))
        )
        return next(named, first)

    def _separator_score(self, separator: str) -> tuple[bool, bool, int]:
        """How well a separator divides the text: by a known header, then by even rows."""
        rows = self._sample(separator)
        header, *body = [cells for _, cells in rows[self._header(rows) :]] or [[]]
        even = sum(len(cells) == len(header) for cells in body)
        return self._has_wanted(header), len(header) > 1 and 2 * even >= len(body), even
