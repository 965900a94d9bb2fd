"""Chat templates: Jinja programs that turn a list of messages into one prompt."""

import dataclasses
import functools
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tokenbook.core.errors import InputError
from tokenbook.tokenization.template_pool import TemplateError, render

Message = Mapping[str, Any]
Tools = Sequence[Mapping[str, Any]] | None

MAX_DEPTH = 100
_REASONING = ("reasoning_content", "thinking", "reasoning")  # one field, by its three names
_PLACEHOLDERS = range(0x2A6D6, 0x1FFFF, -1)  # rare ideographs: they have no case or escape


class ChatIds(list[int]):
    """The ids of a chat. Given these, a model starts a reply, and does not continue a text."""

    def __init__(self, ids: Iterable[int] = ()) -> None:
        super().__init__(ids)
        self._reply_start = len(self)


def starts_reply(prompt: Sequence[int]) -> bool:
    """Whether `prompt` is a chat to which no start of a reply has been added."""
    return isinstance(prompt, ChatIds) and len(prompt) == prompt._reply_start


def render_chat(
    template: str,
    messages: Sequence[Message],
    tools: Tools,
    variables: Mapping[str, Any],
    special: Collection[str],
) -> tuple[str, dict[int, str]]:
    """Render a chat template. Return the prompt, and a table for `str.translate` to restore it.

    A special token typed in the chat has its first character replaced by a placeholder, so that
    only the template's own can match.
    """
    chat = {"messages": plain_messages(messages), "tools": plain_tools(tools), "documents": None}
    typed, placeholders = _special_pattern(tuple(special)), dict[str, str]()

    @functools.cache
    def unused() -> Iterable[str]:
        used = set(json.dumps([template, chat, variables], ensure_ascii=False))
        return (chr(code) for code in _PLACEHOLDERS if chr(code) not in used)

    def placeholder(match: re.Match[str]) -> str:
        if match[0] not in placeholders:
            if not (character := next(iter(unused()), None)):
                raise InputError("The chat uses too many different characters.")
            placeholders[match[0]] = character
        return placeholders[match[0]]

    masked = _plain(chat, lambda text: typed.sub(placeholder, text))
    try:
        text = render(template, {**variables, **masked})
    except TemplateError:  # many templates take no content but text
        as_text = [{**message, "content": _text_of(message)} for message in masked["messages"]]
        if as_text == masked["messages"]:
            raise
        text = render(template, {**variables, **masked, "messages": as_text})
    for character, mask in placeholders.items():  # the template may have written JSON in ASCII
        written = mask if character.isascii() else json.dumps(character)[1:-1]
        text = text.replace(json.dumps(mask)[1:-1], written)
    return text, {ord(mask): character for character, mask in placeholders.items()}


@functools.lru_cache(maxsize=8)
def _special_pattern(special: tuple[str, ...]) -> re.Pattern[str]:
    """Matches the first character of a special token, or of one that the next text may finish."""
    marks = [name for name in special if re.match(r"[^\w\s]", name)]
    starts = {name[:end] for name in marks for end in range(1, len(name))}
    whole, begun = ("|".join(map(re.escape, names)) or "(?!)" for names in (special, starts))
    first = "".join({re.escape(name[0]) for name in special}) or "\0"
    return re.compile(rf"(?=[{first}])(?={whole}|(?:{begun})\s*\Z).", re.DOTALL)


def _text_of(message: Message) -> object:
    """No content is empty text, and a list of text parts is their text."""
    content = message.get("content", "")
    if isinstance(content, list):
        texts = [part.get("text") if isinstance(part, dict) else part for part in content]
        if all(isinstance(text, str) for text in texts):
            return "".join(map(str, texts))
    return content


def plain_messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """The messages as `transformers` hands them to a template: JSON data, with no null fields."""
    chat = _plain(messages)
    if not (isinstance(chat, list) and chat and all(map(_is_message, chat))):
        raise InputError('A chat is a non-empty list of {"role": text, "content": text}.')
    chat = [{key: value for key, value in m.items() if value is not None} for m in chat]
    for message in chat:
        if reasoning := [message[key] for key in _REASONING if key in message]:
            message["reasoning_content"] = reasoning[0]
            message.setdefault("thinking", reasoning[0])
    return chat


def plain_tools(tools: Tools) -> list[dict[str, Any]] | None:
    """The tools as JSON data."""
    listed = _plain(tools)
    if listed is None or (isinstance(listed, list) and all(isinstance(t, dict) for t in listed)):
        return listed
    raise InputError("tools must be a list with a JSON schema, as a dict, for each tool.")


def _is_message(message: object) -> bool:
    return (
        isinstance(message, dict)
        and isinstance(message.get("role"), str)
        and isinstance(message.get("content"), str | list | dict | None)
        and not message.keys().isdisjoint(("content", "tool_calls", "function_call", *_REASONING))
    )


def _plain(value: Any, change: Callable[[str], str] = str.__str__, depth: int = 0) -> Any:
    """A copy of `value` as JSON data, with `change` applied to all its text."""
    if depth > MAX_DEPTH:
        raise InputError(f"The chat is nested more than {MAX_DEPTH} deep.")
    if isinstance(value, str):
        return change(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "model_dump"):  # as the OpenAI client's messages have
        value = value.model_dump()
    if isinstance(value, Mapping):
        return {change(str(key)): _plain(item, change, depth + 1) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [_plain(item, change, depth + 1) for item in value]
    return f"<{type(value).__name__}>"  # an image, say, of which templates only note the presence
