"""Pretrained SentencePiece models, run with their own settings."""

from collections.abc import Mapping
from typing import Any

import sentencepiece

from tokenbook.core.errors import FormatError
from tokenbook.tokenization.base import Tokenizer, any_of
from tokenbook.tokenization.sentencepiece_bpe import SPACE
from tokenbook.tokenization.settings import (
    MODEL_FILE,
    added_tokens,
    named_templates,
    named_tokens,
    special_names,
)

MAX_UNUSED_IDS = 1 << 18


class SentencePieceFile(Tokenizer):
    """Follows the file exactly, with the tokens that its settings add or call special."""

    def __init__(self, model: bytes, settings: Mapping[str, Any], name: str) -> None:
        try:
            processor = sentencepiece.SentencePieceProcessor(model_proto=model)
            names = {i: processor.id_to_piece(i) for i in range(processor.vocab_size())}
        except (RuntimeError, UnicodeError):
            raise FormatError(
                f"{name} is neither a tokenizer.json nor a SentencePiece model, or is damaged."
            ) from None
        size, self._model, self._added = len(names), model, added_tokens(settings)
        if max(self._added, default=0) > size + MAX_UNUSED_IDS:
            raise FormatError(f"An added token's id, {max(self._added):,}, is far beyond {name}'s.")
        control = {i for i in names if processor.is_control(i)}
        names |= {i: token["content"] for i, token in self._added.items()}
        self._ids = {name: i for i, name in names.items()}
        self.token_bytes = tuple(
            bytes.fromhex(names[i][3:5])
            if i < size and processor.is_byte(i) and i not in self._added
            else names.get(i, "").replace(SPACE, " ").encode()
            for i in range(max(names) + 1)
        )

        special = control | {i for i, token in self._added.items() if token["special"]}
        special |= {self._ids[name] for name in special_names(settings) & self._ids.keys()}
        self.special_ids = {names[i]: i for i in sorted(special)}
        ordinary = [names[i] for i in self._added if i not in special]
        self._ordinary, self._any = any_of(ordinary), any_of([*ordinary, *self.special_ids])

        own = {"bos": processor.bos_id(), "eos": processor.eos_id(), "unk": processor.unk_id()}
        self.settings = {f"{role}_token": names[i] for role, i in own.items() if i >= 0}
        self.settings |= settings
        roles = {role: self._ids.get(name) for role, name in named_tokens(self.settings).items()}
        bos, eos = (own[r] if (i := roles.get(f"{r}_token")) is None else i for r in ("bos", "eos"))
        self.eos_id = eos if eos >= 0 else None
        self.start_ids = (bos,) if settings.get("add_bos_token") and bos >= 0 else ()
        self.chat_template = named_templates(settings).get("default")

        spaced = processor.normalize("a").startswith(SPACE)
        self.adds_space = spaced and settings.get("add_prefix_space") is not False
        # With "legacy", the text after each added token gains a space too, as the first text does.
        # For Llama's class, `transformers` adds none where there is one already.
        self._llama = str(settings.get("tokenizer_class")).startswith("Llama")
        self._legacy = settings.get("legacy", not self._llama)
        hidden = {i for i in special if i < size} - control - {own["unk"]}
        hidden = {i for i in hidden if not processor.is_byte(i)}
        self._first = _processor(model, hidden, drop_space=spaced and not self.adds_space)
        self._spaceless = self._first
        if self.adds_space and (self._llama or not self._legacy):
            self._spaceless = _processor(model, hidden, drop_space=True)

    def _encode(self, text: str) -> list[int]:
        return self._encode_parts(self._ordinary.split(text))

    def _encode_prompt(self, text: str, restore: Mapping[int, str]) -> list[int]:
        return self._encode_parts([part.translate(restore) for part in self._any.split(text)])

    def _encode_parts(self, parts: list[str]) -> list[int]:
        """`parts` holds text at its even places, and an added or special token between each two."""
        ids: list[int] = []
        tokens = [self._ids[name] for name in parts[1::2]]
        flags = [{}, *(self._added.get(token, {}) for token in tokens), {}]
        for i, text in enumerate(parts[::2]):
            text = text.lstrip() if flags[i].get("rstrip") else text
            text = text.rstrip() if flags[i + 1].get("lstrip") else text
            spaced = i == 0 or (self._legacy and not (self._llama and text.startswith(" ")))
            ids += (self._first if spaced else self._spaceless).encode(text) + tokens[i : i + 1]
        return ids

    def _files(self) -> dict[str, bytes]:
        return {MODEL_FILE: self._model}


def _processor(
    model: bytes, hidden: set[int], *, drop_space: bool
) -> sentencepiece.SentencePieceProcessor:
    """`model`, changed so that no text gives the `hidden` ids, or so that it adds no space."""
    if hidden or drop_space:
        from sentencepiece import sentencepiece_model_pb2 as schema

        edited = schema.ModelProto.FromString(model)  # type: ignore[attr-defined]
        for token in hidden:
            edited.pieces[token].type = edited.SentencePiece.CONTROL
        edited.normalizer_spec.add_dummy_prefix &= not drop_space
        model = edited.SerializeToString()
    return sentencepiece.SentencePieceProcessor(model_proto=model)
