"""Decode a file's bytes. chardet detects the encoding."""

from tokenbook.core.errors import InputError, warn

# For a file in which the guess decides every character. It falls with their share, since a right
# guess scores near 0.02 when only a few bytes are not ASCII, and so does a wrong one when most are.
MIN_CONFIDENCE = 0.2
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-32")


class NotTextError(InputError):
    """A file is binary. It is skipped if it was only found in a folder."""


def check_encoding(encoding: str | None) -> None:
    """Refuse a name that is no text encoding."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(
            f"There is no text encoding {encoding!r}. Try utf-8, gb18030, big5, cp932 or cp1252."
        ) from None


def choose_encoding(data: bytes, name: str, encoding: str | None = None) -> str:
    """`encoding`, or else chardet's guess, or else UTF-8. Messages call the file `name`."""
    import chardet

    check_encoding(encoding)
    found = chardet.detect(
        data,
        max_bytes=len(data) or 1,
        compat_names=False,
        exclude_encodings=["utf-7", "hz"],  # plain ASCII can pass for these
    )
    guess, kind = found["encoding"], found["mime_type"]
    if guess in _UNICODE and not encoding:
        return guess
    as_utf8 = _decode_lossy(data, "utf-8")
    broken = as_utf8.count("\ufffd")
    # One bad byte makes chardet name another encoding, which would garble every other character.
    damaged = 0 < 3 * broken <= len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))
    doubtful = found["confidence"] * len(as_utf8) < MIN_CONFIDENCE * broken
    chosen = encoding or ("utf-8" if guess is None or damaged or doubtful else guess)
    text = _decode_lossy(data, chosen)
    if kind == "application/pdf":
        raise NotTextError(f"{name} is a PDF, not text. Export it as plain text.")
    # chardet also finds no encoding for a log full of colour codes, or a text that starts "BMW".
    if guess is None and ("\0" in text or "\ufffd" in text):
        raise NotTextError(
            f"{name} is a binary file ({kind}). Export it as plain text, or if it is text "
            "already, name its encoding with --encoding."
        )
    if text == as_utf8:
        return encoding or "utf-8"
    if not encoding:
        warn(f"{name} is not UTF-8. It is read as {chosen}; use --encoding if that is wrong.")
    elif not broken and not data.isascii():
        warn(f"{name} is valid UTF-8, but is read as {encoding}, as asked.")
    return chosen


def _decode_lossy(data: bytes, encoding: str) -> str:
    return data.decode(encoding, "replace").lstrip("\ufeff")


def decode(data: bytes, name: str, encoding: str, errors: str = "strict") -> str:
    """The text in `data`, with "\\n" line ends and no byte-order mark."""
    try:
        text = data.decode(encoding, errors)
    except UnicodeError as error:
        line = _decode_lossy(data[: getattr(error, "start", 0)], encoding).count("\n") + 1
        raise InputError(
            f"{name} is not valid {encoding}: it has damaged bytes, first on line {line}, or "
            "another encoding. Repair it, or name its encoding with --encoding."
        ) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
