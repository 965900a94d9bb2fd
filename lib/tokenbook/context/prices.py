"""Price sheets. Prices change, so they are dated inputs, kept in a file that the user edits."""

import tomllib
from dataclasses import dataclass, fields
from pathlib import Path

from tokenbook.core.errors import FormatError, InputError, check_integer, check_number
from tokenbook.core.storage import FORMAT_KEY, StrPath, check_version
from tokenbook.data.files import read_text

EXAMPLES = Path(__file__).with_name("example_prices.toml")
MAX_CHARACTERS, MAX_DOTS = 1_000_000, 100  # for a sheet, and for a line of it
_SHARED = ("currency", "date", "example")


@dataclass(frozen=True, kw_only=True)
class Price:
    """One model's prices for a million tokens, and the rules of its prompt cache.

    Attributes:
        input: For prompt tokens that are neither read from the cache nor written to it.
        output: For tokens that the model generates.
        cache_read: For input that is found in the cache. None means that there is no cache.
        cache_write: For input that is put into the cache, in place of `input`. None means no
            surcharge. It needs a `cache_read`.
        min_cached_tokens: A shorter prefix is neither written nor read.
        block_size: The tokens in a block. Only whole blocks are cached.
        expiry: The seconds for which an unused prefix is kept. None keeps it for ever.
        caches_replies: Whether a reply stays in the cache at no charge, as in Tokenbook's engine.
        caches_at_marks: Whether only the prefixes that a `Call` marks are cached. `block_size` then
            plays no part. It cannot go with `caches_replies`.
        currency: The name of the prices' unit. Nothing is converted.
        date: When the prices held, as text, or None if that is not recorded.
        example: True for prices that were made up.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    min_cached_tokens: int = 0
    block_size: int = 16
    expiry: float | None = None
    caches_replies: bool = False
    caches_at_marks: bool = False
    currency: str = "USD"
    date: str | None = None
    example: bool = False

    def __post_init__(self) -> None:
        for name in "input", "output", "cache_read", "cache_write", "expiry":
            value = getattr(self, name)
            if value is not None or name in ("input", "output"):
                check_number(name, repr(value) if isinstance(value, bool) else value, 0, 1e12)
        check_integer("min_cached_tokens", self.min_cached_tokens, 0)
        check_integer("block_size", self.block_size, 1)
        if self.cache_write is not None and self.cache_read is None:
            raise InputError("cache_write needs a cache_read.")
        for name in "caches_replies", "caches_at_marks", "example":
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be true or false.")
        if not isinstance(self.currency, str):
            raise InputError("currency must be text.")
        if self.caches_at_marks and self.caches_replies:
            raise InputError(
                "A reply has no marks: set caches_at_marks or caches_replies, not both."
            )


def load_prices(path: StrPath | None = None) -> dict[str, Price]:
    """Each model's `Price` in a TOML file. With no file, two examples: "small" and "large".

    Args:
        path: A sheet with a table for each model, whose keys are the fields of `Price`. `currency`,
            `date` and `example` may stand once, above the tables. None takes the made-up examples.

    Returns:
        A dict from each table's name to its `Price`.

    Raises:
        FormatError: The file is not TOML, or a table lacks a price or has a bad or unknown setting.
    """
    path = EXAMPLES if path is None else path
    sheet = _parse(read_text(path), path)
    check_version(sheet, Path(path))
    sheet.pop(FORMAT_KEY, None)
    shared = {name: sheet.pop(name) for name in _SHARED if name in sheet}
    if not sheet or not all(isinstance(table, dict) for table in sheet.values()):
        raise FormatError(f"{path} needs a [table] for each model, and its prices under that.")
    return {name: _price(shared | table, f"[{name}] in {path}") for name, table in sheet.items()}


def _parse(text: str, path: StrPath) -> dict:
    if len(text) > MAX_CHARACTERS:
        raise FormatError(f"{path} has over {MAX_CHARACTERS:,} characters: too long for prices.")
    too_deep = f"{path} is nested too deeply. A price sheet has a table for each model."
    lines = (line for line in text.split("\n") if not line.lstrip().startswith("#"))
    if any(line.count(".") > MAX_DOTS for line in lines):  # a.b.c... takes quadratic time
        raise FormatError(too_deep)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise FormatError(too_deep) from None
    except ValueError as error:
        raise FormatError(f"{path} is not valid TOML: {error}.") from None


def _price(table: dict, where: str) -> Price:
    known = [field.name for field in fields(Price)]
    if unknown := sorted(table.keys() - set(known)):
        message = f"{where} sets {unknown[0]}, not one of {', '.join(known)}."
        if isinstance(table[unknown[0]], dict):
            message += ' A name with a dot needs quotes: ["a.b"].'
        raise FormatError(message)
    if missing := [name for name in ("input", "output") if name not in table]:
        raise FormatError(f"{where} lacks the price of {missing[0]}.")
    if nested := [name for name, value in table.items() if isinstance(value, dict | list)]:
        raise FormatError(f"{where}: {nested[0]} must be one value, not a list or a table.")
    if "date" in table:
        table["date"] = str(table["date"])
    try:
        return Price(**table)
    except (InputError, OverflowError) as error:
        raise FormatError(f"{where}: {error}") from None
