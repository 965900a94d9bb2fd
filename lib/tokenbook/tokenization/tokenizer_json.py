"""Pretrained tokenizers, run by Hugging Face's `tokenizers` library from their tokenizer.json."""

import json
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from tokenbook.core.errors import FormatError, warn
from tokenbook.tokenization.base import END_OF_TEXT, Tokenizer, any_of, check_text
from tokenbook.tokenization.byte_alphabet import from_visible
from tokenbook.tokenization.chunks import CHUNK, cut_safely
from tokenbook.tokenization.settings import (
    JSON_FILE,
    added_tokens,
    named_templates,
    named_tokens,
    special_names,
)

_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")


class HubTokenizer(Tokenizer):
    """Follows a tokenizer.json exactly, so it is lossless only if that file is."""

    def __init__(self, definition: str, settings: Mapping[str, Any]) -> None:
        self._definition, self.settings = definition, settings
        backend = self._extended_backend()
        added = backend.get_added_tokens_decoder()
        self.special_ids = {token.content: i for i, token in added.items() if token.special}
        self.eos_id = self.special_ids.get(named_tokens(settings).get("eos_token", END_OF_TEXT))
        self.chat_template = named_templates(settings).get("default")

        to_bytes = _token_decoder(backend)
        decoded = {i: to_bytes(name) for name, i in backend.get_vocab().items()}
        for i, token in added.items():
            if backend.model.token_to_id(name := token.content) is None:
                if token.normalized and backend.normalizer:  # it may take the space before it
                    name = backend.normalizer.normalize_str(name)
                # Byte-level spelling would take a typed "é" for one byte.
                decoded[i] = to_bytes(name) if _is_utf8(to_bytes(name)) else name.encode()
        self.token_bytes = tuple(decoded.get(i, b"") for i in range(max(decoded, default=-1) + 1))
        single = {token[0] for token in self.token_bytes if len(token) == 1}
        self._missing = set(range(256)) - single if to_bytes is from_visible else set()

        # A model such as Unigram finds a special token in text by itself, as it finds any piece.
        # So plain text goes to a copy in which each has an alias that nobody can type.
        # One character of the model's own has no other spelling, so it keeps its name.
        secret, model = uuid.uuid4().hex, backend.model
        self._aliases = {
            name: f"<{secret}{token}>"
            for name, token in self.special_ids.items()
            if len(name) > 1 or model.token_to_id(name) is None
        }
        record = backend.to_str()
        del backend, model  # a large one takes hundreds of megabytes
        self._plain = _backend(_renamed(record, self._aliases))
        self._plain.encode_special_tokens = True  # as text; an alias is not special

        bare, framed = self._encode("a"), self._plain.encode("a").ids
        self.start_ids = tuple(framed[: framed.index(bare[0])]) if bare else ()
        self.adds_space = bool(bare) and self.token_bytes[bare[0]].startswith(b" ")

    def _extended_backend(self) -> tokenizers.Tokenizer:
        """The file's tokenizer, with the added and special tokens that only the settings give."""
        backend = _backend(self._definition)
        known = {token.content: token for token in backend.get_added_tokens_decoder().values()}
        for token, record in sorted(added_tokens(self.settings).items()):
            name = record["content"]
            if name in known and (known[name].special or not record["special"]):
                continue
            if token >= backend.get_vocab_size() or backend.token_to_id(name) == token:
                backend.add_tokens([tokenizers.AddedToken(**record)])
                if backend.token_to_id(name) != token:
                    raise FormatError(f"The added token {name}'s id does not fit {JSON_FILE}.")
        known = {token.content: token for token in backend.get_added_tokens_decoder().values()}
        for name in sorted(special_names(self.settings)):
            is_special = name in known and known[name].special
            if backend.token_to_id(name) is not None and not is_special:
                backend.add_special_tokens([known.get(name, name)])
        return backend

    @cached_property
    def _with_special(self) -> tokenizers.Tokenizer:
        return self._extended_backend()

    @cached_property
    def _special_names(self) -> re.Pattern[str]:
        return any_of(self.special_ids)

    def _encode(self, text: str) -> list[int]:
        return _run(self._plain, text).ids

    def encode_batch(self, texts: Sequence[str]) -> list[NDArray[np.int32]]:
        """`encode_array` for each text, on all cores."""
        parts: list[list[NDArray[np.int32]]] = [[] for _ in texts]
        waiting: list[tuple[int, str]] = []

        def encode_waiting() -> None:
            chunks = [chunk for _, chunk in waiting]
            results = self._plain.encode_batch_fast(chunks, add_special_tokens=False)
            for (owner, _), result in zip(waiting, results, strict=True):
                parts[owner].append(np.array(result.ids, np.int32))
            waiting.clear()

        size = 0
        for owner, text in enumerate(texts):
            check_text(text)
            self._warn_of_dropped_bytes(text)
            for chunk in cut_safely(text, self._encode):
                waiting.append((owner, chunk))
                if (size := size + len(chunk)) > 8 * CHUNK:  # bounds the library's working memory
                    encode_waiting()
                    size = 0
        encode_waiting()
        return [np.concatenate(arrays) for arrays in parts]

    def _encode_chunks(self, text: str) -> Iterator[list[int]]:
        self._warn_of_dropped_bytes(text)
        return super()._encode_chunks(text)

    def _encode_with_special(self, text: str) -> list[int]:
        self._warn_of_dropped_bytes(text)
        return _run(self._with_special, text).ids

    def _encode_prompt(self, text: str, restore: Mapping[int, str]) -> list[int]:
        # The prompt is encoded whole, since each part might gain a space at its start.
        self._warn_of_dropped_bytes(text)
        found = _run(self._with_special, text)
        names = {token: name for name, token in self.special_ids.items()}
        written = self._special_names.findall(text)
        if not restore and written == [names[token] for token in found.ids if token in names]:
            return found.ids
        parts, done = list[str](), 0
        for token, (start, end) in zip(found.ids, found.offsets, strict=True):
            name = names.get(token)
            if name in self._aliases and (at := text.find(name, max(start, done), end)) >= 0:
                parts += text[done:at], self._aliases[name]
                done = at + len(name)
        return self._encode("".join([*parts, text[done:]]).translate(restore))

    def _warn_of_dropped_bytes(self, text: str) -> None:
        data = text.encode() if self._missing else b""
        if dropped := [f"0x{byte:02x}" for byte in sorted(self._missing) if byte in data]:
            warn(f"This tokenizer has no token for byte {', '.join(dropped)}, and drops it.")

    def _files(self) -> dict[str, bytes]:
        return {JSON_FILE: self._definition.encode()}


def _backend(definition: str) -> tokenizers.Tokenizer:
    try:
        backend = tokenizers.Tokenizer.from_str(definition)
    except Exception as error:  # the library raises nothing more specific
        raise FormatError(f"{JSON_FILE} is damaged or of an unknown kind: {error}") from None
    backend.no_truncation()  # some files ask to cut every text short, or to pad it
    backend.no_padding()
    return backend


def _run(backend: tokenizers.Tokenizer, text: str) -> tokenizers.Encoding:
    """Encode one text. A long one goes as a batch, because only that call releases the GIL."""
    if len(text) > 2 * CHUNK:
        return backend.encode_batch([text], add_special_tokens=False)[0]
    return backend.encode(text, add_special_tokens=False)


def _renamed(definition: str, aliases: Mapping[str, str]) -> str:
    """A tokenizer.json in which some tokens have other names, and no merge leads to them."""
    record = json.loads(definition)
    model = record["model"]
    for token in record["added_tokens"]:
        if token["content"] in aliases:
            token |= {"content": aliases[token["content"]], "special": False}
    if isinstance(model["vocab"], list):
        model["vocab"] = [(aliases.get(name, name), score) for name, score in model["vocab"]]
    else:
        model["vocab"] = {aliases.get(name, name): i for name, i in model["vocab"].items()}
    if model.get("unk_token") in aliases:
        model["unk_token"] = aliases[model["unk_token"]]
    if "merges" in model:
        inside = model.get("continuing_subword_prefix") or ""
        model["merges"] = [
            (left, right)
            for left, right in model["merges"]
            if aliases.keys().isdisjoint((left, right, left + right.removeprefix(inside)))
        ]
    return json.dumps(record)


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _token_decoder(backend: tokenizers.Tokenizer) -> Callable[[str], bytes]:
    """The function from a token's name in the file to its bytes."""
    if "ByteLevel" in repr(backend.decoder):
        return from_visible
    if isinstance(backend.model, tokenizers.models.WordPiece):
        inside = backend.model.continuing_subword_prefix
        return lambda name: (
            name[len(inside) :] if name.startswith(inside) else f" {name}"
        ).encode()
    word_end = getattr(backend.model, "end_of_word_suffix", None) or "▁"

    def to_bytes(name: str) -> bytes:
        byte = _BYTE_TOKEN.fullmatch(name)
        return bytes.fromhex(byte[1]) if byte else name.replace(word_end, " ").encode()

    return to_bytes
