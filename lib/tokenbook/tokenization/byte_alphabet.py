"""GPT-2's `bytes_to_unicode`: a visible character for each byte, as tokenizer files use."""

_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_CHARACTERS = {byte: chr(byte) for byte in _VISIBLE}
_CHARACTERS |= {byte: chr(256 + rank) for rank, byte in enumerate(_HIDDEN)}
_BYTES = {character: byte for byte, character in _CHARACTERS.items()}


def to_visible(token: bytes) -> str:
    """b" the" is written "Ġthe"."""
    return "".join(_CHARACTERS[byte] for byte in token)


def from_visible(name: str) -> bytes:
    """The reverse of `to_visible`. A name with other characters stands for its own UTF-8."""
    return bytes(map(_BYTES.__getitem__, name)) if _BYTES.keys() >= set(name) else name.encode()
