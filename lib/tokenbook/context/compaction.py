"""Compaction: fit a chat in the context window by dropping or summarising its oldest turns."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from tokenbook.context.tool_calls import token_counter, turn_starts
from tokenbook.context.truncation import cut_tail
from tokenbook.core.errors import FormatError, InputError, WindowError, check_integer
from tokenbook.tokenization.base import Tokenizer
from tokenbook.tokenization.chat_template import Message, Tools, plain_messages

SUMMARY = "Summary of the earlier conversation: "


@dataclass(frozen=True)
class Compaction:
    """A compacted chat, its length as a prompt, and the messages that were dropped.

    Attributes:
        messages: The chat to send: the opening system messages, any summary, and the turns kept.
        tokens: Its length with the chat template and any tools, which is within the limit.
        dropped: The messages that were taken out, oldest first. It is empty if the chat fitted.
        summary_cut: Whether the summary lost its end, or all of itself, for want of room.
    """

    messages: list[Message]
    tokens: int
    dropped: list[Message]
    summary_cut: bool = False


def compact(
    messages: Sequence[Message],
    tokenizer: Tokenizer,
    limit: int,
    *,
    target: int | None = None,
    summarize: Callable[[list[Message]], str] | None = None,
    tools: Tools = None,
) -> Compaction:
    """If a chat is over `limit` tokens, drop its oldest turns until it is within `target`.

    The opening system messages and the last turn always stay. Dropping changes the prefix and so
    loses the cache: a `target` well under the limit, which is its default, makes that rare.

    Tool calls count, as do the descriptions in `tools`. A call and its result stay or go together.

    `summarize` is given the dropped messages, with any earlier summary. What it returns follows the
    system messages, cut to fit the limit. With it, `target` is half the limit by default.

    Args:
        messages: The chat, oldest first, as dicts with a "role" and a "content". It is not changed.
        tokenizer: The tokenizer of the model that will read it, whose chat template counts too.
        limit: The most tokens that the prompt may have, such as a `Budget`'s `input`.
        target: The length to shrink to, before any summary, from 0 to `limit`. None is `limit`, or
            half of it with `summarize`.
        summarize: A function from a list of messages to their summary, as text. With None, nothing
            takes the place of the dropped turns.
        tools: The JSON schema, as a dict, of each tool that is sent with the chat.

    Returns:
        A `Compaction`, whose `messages` are ready to send. A chat that fits comes back whole.

    Raises:
        WindowError: The system messages and the last turn alone are over `limit`.
    """
    check_integer("limit", limit, 1)
    if target is None:
        target = limit // 2 if summarize else limit
    check_integer("target", target, 0, limit)
    plain = plain_messages(messages)
    count = token_counter(plain, tokenizer, tools)
    if (tokens := count(messages)) <= limit:
        return Compaction(list(messages), tokens, [])
    system = list(messages[: len(list(takewhile(_is_instruction, plain)))])
    rest = list(messages[len(system) :])
    starts = turn_starts(plain[len(system) :]) or [0]
    fits = bisect.bisect_left(starts, True, key=lambda i: count(system + rest[i:]) <= target)
    first = starts[min(fits, len(starts) - 1)]
    dropped, kept = rest[:first], rest[first:]
    if (tokens := count(system + kept)) > limit:
        raise WindowError(
            f"The system messages and the last turn alone have {tokens:,} tokens, and the limit is "
            f"{limit:,}. Truncate them first."
        )
    if summarize is None:
        return Compaction(system + kept, tokens, dropped)

    whole = summary = summarize(dropped)
    if not isinstance(whole, str):
        raise InputError(f"summarize must return text, not {type(whole).__name__}.")
    while summary:
        chat = [*system, {"role": "system", "content": SUMMARY + summary}, *kept]
        if not _is_rendered(chat, len(system), count):  # the template takes only one system message
            chat = [*system, _prefixed(kept[0], f"{SUMMARY}{summary}\n\n"), *kept[1:]]
        if (excess := count(chat) - limit) <= 0:
            return Compaction(chat, limit + excess, dropped, summary != whole)
        room = tokenizer.count(summary) - excess
        summary = cut_tail(summary, tokenizer, room).text if room > 0 else ""
    return Compaction(system + kept, tokens, dropped, bool(whole))


def _is_instruction(message: Message) -> bool:
    is_summary = str(message.get("content")).startswith(SUMMARY)
    return message["role"] in ("system", "developer") and not is_summary


def _is_rendered(chat: list[Message], place: int, count: Callable[[list[Message]], int]) -> bool:
    """Whether the chat template accepts the message at `place`, and renders its text."""
    blanked = [*chat[:place], {**chat[place], "content": ""}, *chat[place + 1 :]]
    try:
        return count(chat) > count(blanked)
    except (InputError, FormatError):
        return False


def _prefixed(message: Message, text: str) -> Message:
    (plain,) = plain_messages([message])
    if isinstance(content := plain.get("content", ""), list):
        return plain | {"content": [{"type": "text", "text": text}, *content]}
    return plain | {"content": f"{text}{content}"}
