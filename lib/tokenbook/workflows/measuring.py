"""Count the tokens of records. `count` and `audit` both do it here, so they agree."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokenbook.core.errors import FormatError, InputError
from tokenbook.data.messages import Message, as_json, message_text
from tokenbook.data.shapes import Record
from tokenbook.tokenization.base import Tokenizer
from tokenbook.tokenization.transcript import chat_ids

BATCH_CHARACTERS = 2**20
_TEXTS = ("content", "name", "reasoning_content")


class Measured(NamedTuple):
    """The ids of a record's prompt, and the length of its reply."""

    ids: np.ndarray
    reply_tokens: int


class TokenCounter:
    """Counts records with one tokenizer, and keeps `notes` on how their chats were rendered."""

    def __init__(self, name: str, tokenizer: Tokenizer) -> None:
        self.name, self.tokenizer = name, tokenizer
        self.notes: dict[str, None] = {}
        self._omissions: dict[tuple, list[tuple[str, str]]] = {}  # by a chat's shape

    def measure(self, batch: Sequence[Record]) -> Iterator[Measured | str]:
        """Each record's tokens, or else why its chat cannot be counted."""
        encode = self.tokenizer.encode_batch
        texts = iter(encode([record.prompt for record in batch if isinstance(record.prompt, str)]))
        replies = iter(encode([message_text(record.reply) for record in batch if record.reply]))
        for record in batch:
            reply_tokens = len(next(replies)) if record.reply else 0
            if isinstance(record.prompt, str):
                yield Measured(next(texts), reply_tokens)
                continue
            try:
                ids = self._encode_chat(record.prompt, record.tools)
                yield Measured(np.array(ids), reply_tokens)
            except (InputError, FormatError) as error:
                yield f"With {self.name}: {error}"

    def _encode_chat(self, messages: list[Message], tools: list[dict[str, Any]]) -> list[int]:
        """Apply the chat template. Tools that it does not support are counted as JSON text."""
        if self.tokenizer.chat_template is None:
            self._note("has no chat template, so it counts a plain transcript")
        try:
            return self._encode_checked(messages, tools)
        except (InputError, FormatError):
            if (flat := _flattened(messages, tools)) == messages:
                raise
        ids = self._encode_checked(flat, [])
        self._note(
            "has no place in its template for some tools, calls or system messages, "
            "so they are counted as text in the messages that it does take"
        )
        return ids

    def _encode_checked(self, messages: list[Message], tools: list[dict[str, Any]]) -> list[int]:
        ids = chat_ids(self.tokenizer, messages, tools=tools or None)
        shape = bool(tools), *((m["role"], *(key for key in m if m[key])) for m in messages)
        if shape not in self._omissions:
            self._omissions[shape] = self._find_omissions(messages, bool(tools))
        omitted = self._omissions[shape]
        if fatal := [what for key, what in omitted if key == "content"]:
            raise InputError(f"The chat template drops {fatal[0]}.")
        for key, _ in sorted(omitted):
            self._note(f'leaves the "{key}" of some messages out of a prompt, so it is not counted')
        return ids

    def _find_omissions(self, messages: list[Message], has_tools: bool) -> list[tuple[str, str]]:
        """The key and description of each text that the chat template leaves out of such a chat.

        It renders a chat of the same shape with a sentinel for each text, and looks for those.
        """
        sentinels: dict[str, tuple[str, str]] = {}

        def sentinel(key: str, what: str) -> str:
            sentinels[number := f"7{len(sentinels):06}7"] = key, what
            return number

        probe = []
        for place, message in enumerate(messages, 1):
            what = f"message {place} ({message['role']})"
            turn = message | {key: sentinel(key, what) for key in _TEXTS if message.get(key)}
            if calls := message.get("tool_calls"):
                args = {"a": sentinel("content", f"a call in {what}")}
                turn["tool_calls"] = [calls[0] | {"function": {"name": "f", "arguments": args}}]
            probe.append(turn)
        tools = None
        if has_tools:
            schema = {"type": "object", "properties": {}, "required": []}
            name = sentinel("content", "the tools")
            tool = {"name": name, "description": "d", "parameters": schema}
            tools = [{"type": "function", "function": tool}]
        text = self.tokenizer.decode(chat_ids(self.tokenizer, probe, tools=tools)).replace(" ", "")
        return [entry for number, entry in sentinels.items() if number not in text]

    def _note(self, words: str) -> None:
        self.notes[f"{self.name} {words}."] = None


def _flattened(messages: list[Message], tools: list[dict[str, Any]]) -> list[Message]:
    """The chat with one system message at its start, which holds the tools, and calls as text."""
    turns = [{"role": "system", "content": as_json(tools)}] if tools else []
    for message in messages:
        if message["role"] == "system" and [turn["role"] for turn in turns] == ["system"]:
            turns[0]["content"] += "\n\n" + message_text(message)
        else:
            role = "user" if message["role"] == "tool" else message["role"]
            turns.append({"role": role, "content": message_text(message)})
    return turns


def measure_records(
    records: Iterable[Record], counters: Sequence[TokenCounter]
) -> Iterator[tuple[Record, list[Measured] | str]]:
    """Each record with its tokens under every tokenizer, or the reason that one refused it."""
    for batch in _batches(records):
        for record, *results in zip(batch, *(c.measure(batch) for c in counters), strict=True):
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
