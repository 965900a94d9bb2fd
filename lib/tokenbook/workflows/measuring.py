"""Records as tokens. `count` and `audit` both measure here, so they agree."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tokenbook.core.errors import FormatError, InputError
from tokenbook.data.messages import Message, as_json, said
from tokenbook.data.shapes import Record
from tokenbook.tokenization.base import Tokenizer
from tokenbook.tokenization.transcript import chat_ids

BATCH_CHARACTERS = 2**20
_TEXTS = ("content", "name", "reasoning_content")


class Measured(NamedTuple):
    """The ids of a record's prompt, and the length of its reply."""

    ids: np.ndarray
    reply_tokens: int


@dataclass(frozen=True)
class _Losses:
    """What a template leaves out of a chat: what must be counted, and what may go."""

    fatal: list[str]
    minor: set[str]


class Meter:
    """One tokenizer, and `notes` on what it did to the chats that it was given."""

    def __init__(self, name: str, tokenizer: Tokenizer) -> None:
        self.name, self.tokenizer = name, tokenizer
        self.notes: dict[str, None] = {}
        self._losses: dict[tuple, _Losses] = {}

    def measure(self, batch: Sequence[Record]) -> Iterator[Measured | str]:
        """Each record's tokens, or else why its chat cannot be counted."""
        encode = self.tokenizer.encode_batch
        texts = iter(encode([record.prompt for record in batch if isinstance(record.prompt, str)]))
        replies = iter(encode([said(record.reply) for record in batch if record.reply]))
        for record in batch:
            reply_tokens = len(next(replies)) if record.reply else 0
            if isinstance(record.prompt, str):
                yield Measured(next(texts), reply_tokens)
                continue
            try:
                yield Measured(np.array(self._chat(record.prompt, record.tools)), reply_tokens)
            except (InputError, FormatError) as error:
                yield f"With {self.name}: {error}"

    def _chat(self, messages: list[Message], tools: list[dict[str, Any]]) -> list[int]:
        """As the template lays it out. Tools that it has no place for are counted as JSON."""
        if self.tokenizer.chat_template is None:
            self._note("has no chat template, so it counts a plain transcript")
        try:
            return self._whole(messages, tools)
        except (InputError, FormatError):
            if (flat := _flattened(messages, tools)) == messages:
                raise
        ids = self._whole(flat, [])
        self._note(
            "has no place in its template for some tools, calls or system messages, "
            "so they are counted as text in the messages that it does take"
        )
        return ids

    def _whole(self, messages: list[Message], tools: list[dict[str, Any]]) -> list[int]:
        ids = chat_ids(self.tokenizer, messages, tools=tools or None)
        shape = bool(tools), *((m["role"], *(key for key in m if m[key])) for m in messages)
        if shape not in self._losses:
            self._losses[shape] = self._probe(messages, bool(tools))
        losses = self._losses[shape]
        if losses.fatal:
            raise InputError(f"The chat template drops {losses.fatal[0]}.")
        for key in sorted(losses.minor):
            self._note(f'leaves the "{key}" of some messages out of a prompt, so it is not counted')
        return ids

    def _probe(self, messages: list[Message], has_tools: bool) -> _Losses:
        """Lay out a chat of the same shape with a number for each text, and see which are gone."""
        marks: dict[str, tuple[str, str]] = {}

        def mark(key: str, what: str) -> str:
            marks[number := f"7{len(marks):06}7"] = key, what
            return number

        probe = []
        for place, message in enumerate(messages, 1):
            what = f"message {place} ({message['role']})"
            turn = message | {key: mark(key, what) for key in _TEXTS if message.get(key)}
            if calls := message.get("tool_calls"):
                function = {"name": "f", "arguments": {"a": mark("content", f"a call in {what}")}}
                turn["tool_calls"] = [calls[0] | {"function": function}]
            probe.append(turn)
        tools = None
        if has_tools:
            schema = {"type": "object", "properties": {}, "required": []}
            tool = {"name": mark("content", "the tools"), "description": "d", "parameters": schema}
            tools = [{"type": "function", "function": tool}]
        text = self.tokenizer.decode(chat_ids(self.tokenizer, probe, tools=tools)).replace(" ", "")
        lost = [entry for number, entry in marks.items() if number not in text]
        fatal = [what for key, what in lost if key == "content"]
        return _Losses(fatal, {key for key, _ in lost} - {"content"})

    def _note(self, words: str) -> None:
        self.notes[f"{self.name} {words}."] = None


def _flattened(messages: list[Message], tools: list[dict[str, Any]]) -> list[Message]:
    """The chat with one system message at its start, which holds the tools, and calls as text."""
    turns = [{"role": "system", "content": as_json(tools)}] if tools else []
    for message in messages:
        if message["role"] == "system" and [turn["role"] for turn in turns] == ["system"]:
            turns[0]["content"] += "\n\n" + said(message)
        else:
            role = "user" if message["role"] == "tool" else message["role"]
            turns.append({"role": role, "content": said(message)})
    return turns


def measure_records(
    records: Iterable[Record], meters: Sequence[Meter]
) -> Iterator[tuple[Record, list[Measured] | str]]:
    """Each record under every tokenizer, or under none, with the reason."""
    for batch in _batches(records):
        for record, *results in zip(batch, *(m.measure(batch) for m in meters), strict=True):
            refusal = next((result for result in results if isinstance(result, str)), None)
            yield record, refusal or results


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        if (size := size + sum(map(len, record.parts))) >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch
