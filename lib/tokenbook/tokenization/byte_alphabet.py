"""GPT-2's way to write any bytes as visible characters, which tokenizer files still use."""

import tokenizers

from tokenbook.core.errors import InputError
from tokenbook.tokenization.base import END_OF_TEXT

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


def byte_level_json(model: tokenizers.models.Model, pattern: str) -> bytes:
    """A tokenizer.json that cuts words by `pattern`, and hands `model` their visible bytes."""
    backend, cutters = tokenizers.Tokenizer(model), tokenizers.pre_tokenizers
    try:
        words = cutters.Split(tokenizers.Regex(pattern), "isolated")
    except Exception as error:  # the library raises nothing more specific
        raise InputError(f"tokenizer.json cannot hold the pattern {pattern!r}: {error}") from None
    backend.pre_tokenizer = cutters.Sequence(
        [words, cutters.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens([END_OF_TEXT])
    return backend.to_str().encode()
