"""Recognise a record's schema, and extract its prompt (a text or a chat) and any reply."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tokenbook.core.errors import InputError
from tokenbook.data.fields import Fields, objects
from tokenbook.data.messages import (
    Message,
    as_json,
    as_text,
    is_chat,
    message_text,
    parse_nested,
    read_messages,
    read_tools,
)

CHATS = ("messages", "conversations", "conversation", "contents")
TEXTS = ("text", "prompt", "instruction", "question", "input", "content", "document", "body")
REPLIES = ("completion", "response", "output", "answer", "chosen", "reply", "choices")
_WRAPPERS = ("body", "request")
_QUESTIONS = ("instruction", "question")
_PROMPTS = ("prompt", *_QUESTIONS, "input")


@dataclass(frozen=True)
class Record:
    """A prompt, and any reply that was logged."""

    name: str  # the path, and the place in the file
    prompt: str | list[Message]
    reply: Message | None = None  # the assistant's
    tools: list[dict[str, Any]] = field(default_factory=list)

    @property
    def parts(self) -> list[str]:
        """Every text in the record, in order, without the speakers."""
        prompt = [self.prompt] if isinstance(self.prompt, str) else map(message_text, self.prompt)
        reply = [message_text(self.reply)] if self.reply else []
        return [*map(as_json, self.tools), *prompt, *reply]

    @property
    def text(self) -> str:
        """The record as one document. A chat has a line for each turn, with its speaker."""
        if isinstance(self.prompt, str):
            reply = message_text(self.reply) if self.reply else ""
            spaced = not reply or self.prompt[-1:].isspace() or reply[0].isspace()
            return self.prompt + ("" if spaced else "\n") + reply
        turns = [*self.prompt, *filter(None, [self.reply])]
        roles = ["tool"] * len(self.tools) + [turn["role"] for turn in turns]
        return "".join(f"{r.title()}: {text}\n" for r, text in zip(roles, self.parts, strict=True))


def as_fields(value: Any) -> Fields:
    """A record's fields. A bare string is a text, and a bare list is a chat."""
    if not isinstance(value, dict | list | str):
        raise InputError("It is not a JSON object, a list of messages or a string.")
    name = "text" if isinstance(value, str) else "messages"
    return Fields(value if isinstance(value, dict) else {name: value})


def has_shape(value: Any) -> bool:
    """Whether `value` is a record whose text can be found without `--field`."""
    if not isinstance(value, dict):
        return isinstance(value, str) or is_chat(value)
    fields = Fields(value)
    return (
        any(is_chat(parse_nested(fields.peek(name))) for name in CHATS)
        or any(isinstance(text := fields.peek(name), str) or is_chat(text) for name in TEXTS)
        or any(has_shape(fields.peek(name)) for name in _WRAPPERS)
    )


def read_record(name: str, fields: Fields, chosen: Sequence[str], every: bool) -> Record:
    """The record in `fields`: by its shape, or from `every` one or any of the `chosen` fields."""
    record = _from_chosen(name, fields, chosen, every) if chosen else _from_shape(name, fields)
    if broken := re.search("[\ud800-\udfff]", record.text):
        if "\udc80" <= broken[0] <= "\udcff":  # how a byte that did not decode is carried
            raise InputError("It is not UTF-8. If the file has another encoding, give --encoding.")
        raise InputError("It holds half of a surrogate pair, so a character was cut.")
    return record


def _from_chosen(name: str, fields: Fields, chosen: Sequence[str], every: bool) -> Record:
    if len(chosen) == 1 and is_chat(parse_nested(fields.peek(chosen[0]))):
        return _chat(name, read_messages(fields, chosen[0]))
    found = {path: fields.take_path(path) for path in chosen}
    values = [value for each in found.values() for value in each]
    # An empty cell or a null is no fault, but a name that is not there may be mistyped.
    absent = [path for path in chosen if not found[path] and not fields.has(path)]
    if not values or (absent and every):
        raise _no_text(fields, f'no "{", ".join(absent or chosen)}"')
    if len(values) == 1 and is_chat(values[0]):
        return _chat(name, read_messages(as_fields(values[0]), "messages"))
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    texts = (as_json(item) if isinstance(item, dict) else as_text(item) for item in items)
    return Record(name, "\n".join(filter(None, texts)))


def _from_shape(name: str, outer: Fields) -> Record:
    fields = _unwrapped(outer, _WRAPPERS)
    chats = [key for key in CHATS if isinstance(parse_nested(fields.peek(key)), list)]
    if (key := fields.find(*chats) or fields.find(*TEXTS)) is None:
        raise _no_text(fields, "no text under a usual name")
    if chatting := key in chats or is_chat(fields.peek(key)):
        turns = read_messages(fields, key)
    elif key in _PROMPTS:
        # Alpaca, Dolly and their kin keep the material for a question in a field of its own.
        texts = (as_text(fields.take(part)) for part in dict.fromkeys([key, "input", "context"]))
        turns = [*_history(fields), {"role": "user", "content": "\n\n".join(filter(None, texts))}]
    else:
        # A text beside a prompt is a data set's own rendering of the prompt and the reply.
        text = as_text(fields.take(key))
        replies = [] if fields.find(*_PROMPTS) else _replies(fields) or _replies(outer)
        reply = {"role": "assistant", "content": "\n".join(map(message_text, replies))}
        return Record(name, text, reply if replies else None)
    system = as_text(fields.take("system", "system_prompt", "instructions"))
    turns = ([{"role": "system", "content": system}] if system else []) + turns
    tools, replies = read_tools(fields), _replies(fields) or _replies(outer)
    if not (chatting or key in _QUESTIONS or tools or turns[1:] or replies[1:]):
        return Record(name, turns[0]["content"], replies[0] if replies else None)
    return _chat(name, turns + replies, tools)


def _chat(name: str, turns: list[Message], tools: Sequence[dict[str, Any]] = ()) -> Record:
    replied = len(turns) > 1 and turns[-1]["role"] == "assistant"
    return Record(name, turns[:-1] if replied else turns, turns[-1] if replied else None, [*tools])


def _unwrapped(fields: Fields, names: Sequence[str]) -> Fields:
    """The request inside a line of a batch file or a gateway's log."""
    for name in names:
        if isinstance(inner := fields.peek(name), dict) and not fields.find(*CHATS, "text"):
            return _unwrapped(fields.enter(name, [inner])[0], names)
    return fields


def _history(fields: Fields) -> list[Message]:
    """Earlier turns, as messages or as Alpaca's pairs."""
    pairs = parse_nested(fields.peek("history"))
    if is_chat(pairs):
        return read_messages(fields, "history")
    if not (isinstance(pairs, list) and all(isinstance(p, list) and len(p) == 2 for p in pairs)):
        return []
    fields.take("history")
    turns = (turn for pair in pairs for turn in zip(("user", "assistant"), pair, strict=True))
    return [{"role": role, "content": as_text(text)} for role, text in turns]


def _replies(fields: Fields) -> list[Message]:
    """A reply that stands beside the prompt: text, messages, or an API's whole response."""
    names = [*REPLIES, "message", "body", "content", "text"] if fields.prefix else REPLIES
    if (key := fields.find(*(name for name in names if fields.is_unread(name)))) is None:
        return []
    value = fields.peek(key)
    if is_chat(objects(value)):
        return read_messages(fields, key)
    if (inner := objects(value)) and "type" not in inner[0]:
        replies = [reply for each in fields.enter(key, inner) for reply in _replies(each)]
        if not replies:
            raise InputError(f'Its "{key}" holds no text that can be counted.')
        return replies
    if key == "choices":  # the options of a multiple-choice question
        return []
    text = as_text(fields.take(key))
    return [{"role": "assistant", "content": text}] if text else []


def _no_text(fields: Fields, what: str) -> InputError:
    names = ", ".join(list(fields.values)[:20])[:300] or "none"
    return InputError(f"It has {what}. Its fields are: {names}. Choose with --field, or use --raw.")
