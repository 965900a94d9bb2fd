"""A chat as a prompt, for any model: one with no chat template gets a plain transcript."""

import json
from collections.abc import Sequence

from tokenbook.tokenization.base import Tokenizer
from tokenbook.tokenization.chat_template import (
    ChatIds,
    Message,
    Tools,
    plain_messages,
    plain_tools,
)


def chat_ids(
    tokenizer: Tokenizer,
    messages: Sequence[Message],
    *,
    add_reply: bool = True,
    tools: Tools = None,
) -> list[int]:
    """The ids of a conversation."""
    if tokenizer.chat_template is not None:
        return tokenizer.encode_chat(messages, add_reply=add_reply, tools=tools)
    listed = [{"role": "tools", "content": plain_tools(tools)}] if tools else []
    turns = [f"{m['role'].title()}: {_text(m)}\n" for m in [*listed, *plain_messages(messages)]]
    ids = [*tokenizer.start_ids, *tokenizer.encode("".join(turns) + "Assistant:" * add_reply)]
    return ChatIds(ids) if add_reply else ids


def _text(message: Message) -> str:
    """A message's text and its calls. What is not text is written as JSON."""
    parts = (message.get(key) for key in ("content", "tool_calls", "function_call"))
    return " ".join(
        part.strip() if isinstance(part, str) else json.dumps(part, ensure_ascii=False)
        for part in parts
        if part
    )


def chat_stops(tokenizer: Tokenizer) -> list[str]:
    """The stop strings of a plain transcript. A template has an end-of-turn token instead."""
    return [] if tokenizer.chat_template is not None else ["\nUser:"]
