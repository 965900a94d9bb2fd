"""Checks for chapter 13: a reply's end, shares of a budget, truncation, clearing and compaction.

The later oracles take a `fault`, which is the diagnosis of the one mistake that they then make.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tokenbook.course.checks.framework import Attempt, Checks, Mistake, brief

Random = np.random.Generator
Chat = list[tuple[str, str]]
Count = Callable[[str], int]
Cut = tuple[list[str], list[int], Count, int]

CHECKS = Checks()

reply_ends = CHECKS.exercise("reply_ends")


def _written(room: int, thinking: int, answer: int) -> tuple[int, str]:
    tokens = ["thought"] * thinking + ["answer"] * answer
    return tokens[:room].count("answer"), "length" if tokens[room:] else "stop"


@reply_ends.part("outcome", points=2)
def _outcome(attempt: Attempt, random: Random) -> None:
    cases: list[tuple[int, ...]]
    cases = [(100, 60, 50, 0, 45), (100, 60, 45, 30, 20), (100, 10, 25, 20, 30)]
    cases += [(100, 60, 50, 30, 10), (100, 10, 50, 5, 5), (100, 90, 50, 30, 5)]
    cases += [(100, 120, 50, 0, 5), (100, 100, 50, 0, 5), (100, 99, 50, 0, 1)]
    cases += [(50, *random.integers(1, 40, 4).tolist()) for _ in range(20)]
    for window, prompt, ceiling, thinking, answer in cases:
        room = min(ceiling, window - prompt)
        want = _written(room, thinking, answer)
        mistakes = {
            "The ceiling reserves nothing. The reply also ends where the window does.": _written(
                ceiling, thinking, answer
            ),
            "The ceiling on new tokens ends a reply too.": _written(
                window - prompt, thinking, answer
            ),
            "Thinking counts towards the ceiling too.": _written(
                min(ceiling + thinking, window - prompt), thinking, answer
            ),
            "Thinking takes room, and comes before the answer.": _written(room, 0, answer),
            "Count only the answer's tokens, not the thinking.": (
                min(room, thinking + answer),
                want[1],
            ),
            "A reply that fits exactly is complete.": (answer, "length"),
            "When the thinking is cut, 0 tokens of the answer arrive.": (room - thinking, "length"),
            "There is room for a token, so this is no error: the reply is only cut.": (0, "error"),
        }
        if prompt >= window:
            want = (0, "error")
            mistakes = {"A prompt that leaves no room for one token is an error.": (0, "length")}
        attempt(window, prompt, ceiling, thinking, answer).expect(want, mistakes)


share_out = CHECKS.exercise("share_out")


@share_out.part("shares", points=2)
def _shares(attempt: Attempt, random: Random) -> None:
    cases = [([90, 10, 50], 70), ([40, 2, 90, 22], 80), ([5, 7], 100), ([9, 9, 9], 20), ([4, 3], 0)]
    cases += [(random.integers(0, 60, n).tolist(), int(random.integers(99))) for n in range(1, 9)]
    for sizes, limit in cases:
        by_cap = [[min(size, cap) for size in sizes] for cap in range(max(sizes) + 2)]
        want = max(shares for shares in by_cap if sum(shares) <= limit)
        even = limit // len(sizes)
        small = [size for size in sizes if size <= even]
        second = (limit - sum(small)) // max(len(sizes) - len(small), 1)
        mistakes = {
            "A small part leaves room unused. Pass it on to the larger ones.": [
                min(size, even) for size in sizes
            ],
            "You pass room on only once. That can make another part fit, with room to spare.": [
                min(size, second) for size in sizes
            ],
            "You cut every part in proportion. Parts under the cap stay whole.": [
                size * limit // max(sum(sizes), 1) for size in sizes
            ],
            "The shares must be in the order of `sizes`.": sorted(want),
            "Shares that add up to exactly `limit` fit.": max(
                (shares for shares in by_cap if sum(shares) < limit), default=want
            ),
        }
        call = attempt(sizes, limit)
        call.expect_form(want)
        if list(call.value) != want and sum(call.value) > limit:
            call.fail(f"Your shares add up to {sum(call.value)}, which is over the limit.")
        cut = {share for share, size in zip(call.value, sizes, strict=False) if share < size}
        if len(cut) == 2 and cut == {max(want), max(want) + 1}:
            call.fail("Every document that is cut gets the same cap. Leave the odd tokens unused.")
        call.expect(want, mistakes)


_GAP = "[...]\n"
_BY_RANK = "Your sections are in order of score. Put them back in the document's order."
_LOWEST = "You take the lowest scores first."
_GIVES_UP = "You stop at the first section that does not fit. A shorter one may still fit."
_FREE_GAPS = "You count only the sections. The marks take tokens too."
_MANY_GAPS = "Neighbouring dropped sections share one mark."
_NO_GAPS = "Nothing shows where sections were dropped. Put a mark in each gap."
_LATER = "Of two equal scores, the earlier section goes first."
_SUMMED = "You add up the pieces' counts. Tokens can merge at a join, so count the whole text."
_CHARACTERS = "You measure in characters. Use `count`."
_EAGER = "The whole text fits, so return it as it is."
_ONLY_GAP = "When no section fits, return the empty string."
_EXACT = "A text of exactly `limit` tokens fits."
_NO_FIRST_GAP = "Dropped sections at the start need a mark too."
_NO_ZEROS = "You skip the sections that score 0. Try them too, while there is room."
_CUTS = [_BY_RANK, _LOWEST, _GIVES_UP, _FREE_GAPS, _MANY_GAPS, _NO_GAPS, _LATER, _SUMMED]
_CUTS += [_CHARACTERS, _EAGER, _ONLY_GAP, _EXACT, _NO_FIRST_GAP, _NO_ZEROS]


def _kept_text(
    sections: list[str], scores: list[int], count: Count, limit: int, fault: str = ""
) -> str:
    def text(chosen: list[int]) -> str:
        places = iter(chosen if fault == _BY_RANK else sorted(chosen))
        holes = "".join(sections[next(places)] if i in chosen else "\0" for i in range(len(scores)))
        holes = holes.lstrip("\0") if fault == _NO_FIRST_GAP else holes
        return re.sub("\0" if fault == _MANY_GAPS else "\0+", _GAP * (fault != _NO_GAPS), holes)

    def cost(text: str) -> int:
        if fault == _SUMMED:
            return sum(map(count, text.splitlines(keepends=True)))
        text = text.replace(_GAP, "") if fault == _FREE_GAPS else text
        return len(text) if fault == _CHARACTERS else count(text) + (fault == _EXACT)

    if fault != _EAGER and cost("".join(sections)) <= limit:
        return "".join(sections)
    ties = np.arange(len(scores)) * (-1 if fault == _LATER else 1)
    chosen: list[int] = []
    for i in np.lexsort((ties, np.array(scores) * (1 if fault == _LOWEST else -1))).tolist():
        if cost(text([*chosen, i])) <= limit and (scores[i] or fault != _NO_ZEROS):
            chosen.append(i)
        elif fault == _GIVES_UP:
            break
    return text(chosen) if chosen or fault == _ONLY_GAP else ""


keep_sections = CHECKS.exercise("keep_sections")


def _expect_texts(attempt: Attempt, cases: list[Cut]) -> None:
    """Several faults can give the same text, so blame the one that explains the most cases."""
    calls = [attempt(*case) for case in cases]
    got = [str(call.value) for call in calls]
    wrong = {fault: [_kept_text(*case, fault) for case in cases] for fault in _CUTS}
    likeliest = sorted(_CUTS, key=lambda fault: sum(map(str.__ne__, got, wrong[fault])))
    for i, (call, case) in enumerate(zip(calls, cases, strict=True)):
        call.expect(_kept_text(*case), {fault: wrong[fault][i] for fault in likeliest})


@keep_sections.part("choice", points=2)
def _choice(attempt: Attempt, random: Random) -> None:
    sections = ["pets 40\n", "keys 15\n", "parking by the day 90\n", "beds 25\n", "tax 5\n"]
    cases: list[Cut] = [
        (sections, [1, 0, 0, 2, 0], len, 28),
        (sections, [0, 3, 2, 1, 0], len, 34),
        (sections, [0, 1, 0, 1, 0], len, 20),
        (sections, [0, 0, 1, 0, 0], len, 52),
        (sections, [0, 0, 1, 0, 0], len, 9),
        (["a\n", "b\n", "c\n"], [0, 1, 0], len, 6),
    ]
    _expect_texts(attempt, cases)
    attempt(["see above\n", "keys 15\n", "see above\n"], [0, 0, 1], len, 16).expect(
        f"{_GAP}see above\n",
        {"Two sections can have the same text. Tell them apart by index.": f"see above\n{_GAP}"},
    )


def _four_bytes_a_token(text: str) -> int:
    return -(-len(text.encode()) // 4)


@keep_sections.part("tokens", points=1)
def _tokens(attempt: Attempt, random: Random) -> None:
    cases: list[Cut] = [
        (["停车\n", "床\n", "宠物\n"], [0] * 3, _four_bytes_a_token, 5),
        (["pets\n", "keys\n", "beds\n", "cars\n"], [0] * 4, _four_bytes_a_token, 4),
        (["a\n", "b\n", "c\n", "d\n"], [0] * 4, _four_bytes_a_token, 2),
    ]
    for _ in range(30):
        sections = [f"{word * int(random.integers(1, 6))}\n" for word in ("a", "停车", "bc", "床")]
        scores, limit = random.integers(3, size=4).tolist(), int(random.integers(3, 14))
        cases.append((sections, scores, _four_bytes_a_token, limit))
    _expect_texts(attempt, cases)


def _count(chat: Sequence[Sequence[str]]) -> int:
    """A token for each word, one for each message, and two to open the reply."""
    if isinstance(chat, str) or any(isinstance(m, str) or len(m) != 2 for m in chat):
        raise Mistake("`count` takes a whole chat: a list of (role, text) pairs.")
    return 2 + sum(1 + len(text.split()) for _, text in chat)


def _random_chat(random: Random, turns: int) -> Chat:
    chat = [("system", "rules")]
    for n in range(turns):
        chat.append(("user", f"q{n}"))
        chat += [("tool", "x " * size + f"t{n}") for size in random.integers(5, size=n % 3)]
        chat += [("assistant", f"a{n}")] * (n < turns - 1)
    return chat


_CLEARED = ("tool", "[result cleared]")
_EVERY = "You clear more than is needed. Stop as soon as the chat fits."
_NEWEST = "You clear the newest results first. Begin with the oldest."
_CURRENT = "You clear a result in the last turn, which the model has yet to use."
_REMOVED = "You remove the message, which leaves its call with no result. Replace only its text."
_GROWN = "You clear a result that is no longer than the placeholder, which saves nothing."
_STRICT = "A chat of exactly `limit` tokens fits."
_NOT_TOOL = 'You clear a message that is not a result. Only those of the role "tool" may change.'
_STOPS = "You stop at a result that is too short to clear. Skip it, and go on to the next."
_TWIN = "A user can say the same thing twice. Find the last turn by position, not with `index`."


def _cleared(chat: Chat, limit: int, fault: str = "") -> Chat:
    last = max(i for i, (role, _) in enumerate(chat) if role == "user" or fault == _CURRENT)
    last = chat.index(chat[last]) if fault == _TWIN else last
    results = [i for i, (role, _) in enumerate(chat[: last + 1]) if role == "tool"]
    short = [i for i in results if len(chat[i][1].split()) <= 2 and fault != _GROWN]
    results = [i for i in results if i not in short]
    results = [i for i in results if fault != _STOPS or i < min(short, default=len(chat))]
    results = results[::-1] if fault == _NEWEST else results
    choices = [
        [_CLEARED if i in results[:n] else message for i, message in enumerate(chat)]
        for n in range(len(results) + 1)
    ]
    if fault == _REMOVED:
        choices = [[message for message in choice if message is not _CLEARED] for choice in choices]
    fitting = [choice for choice in choices if _count(choice) + (fault == _STRICT) <= limit]
    return fitting[0] if fitting and fault != _EVERY else choices[-1]


clear_results = CHECKS.exercise(
    "clear_results",
    errors={"item assignment": "A pair cannot be changed. Put a new one in your copy of the list."},
)


def _expect_cleared(attempt: Attempt, chat: Chat, limit: int) -> None:
    faults = _STRICT, _EVERY, _NEWEST, _CURRENT, _REMOVED, _GROWN, _STOPS, _TWIN
    mistakes = {fault: _cleared(chat, limit, fault) for fault in faults}
    call, want = attempt(chat, _count, limit), _cleared(chat, limit)
    if isinstance(call.value, list) and len(call.value) == len(chat):
        call.expect_form(want)
        last = max(i for i, (role, _) in enumerate(chat) if role == "user")
        for i, (role, text) in enumerate(chat):
            if call.value[i][1] != text and (role != "tool" or i > last):
                call.fail(_CURRENT if role == "tool" else _NOT_TOOL, f"expected: {brief(want)}")
    call.expect(want, mistakes)


@clear_results.part("oldest_first", points=2)
def _oldest_first(attempt: Attempt, random: Random) -> None:
    chat = [("user", "q1"), ("tool", "a b c d e"), ("user", "q2"), ("tool", "f g h i j")]
    for limit in 18, 17, 14, 20:
        _expect_cleared(attempt, [*chat, ("user", "q3")], limit)


@clear_results.part("what_stays", points=1)
def _what_stays(attempt: Attempt, random: Random) -> None:
    chat = [("user", "q1"), ("tool", "ok"), ("tool", "a b c d"), ("user", "q2")]
    _expect_cleared(attempt, [*chat, ("tool", "e f g h"), ("tool", "i j k l")], 5)
    chat = [("system", "be kind to guests"), ("user", "do the next one"), ("tool", "a b c d")]
    _expect_cleared(attempt, [*chat, ("assistant", "that one is done"), chat[1]], 5)
    for turns in range(1, 7):
        chat = _random_chat(random, turns)
        _expect_cleared(attempt, chat, _count(chat) - int(random.integers(1, 6)))


_EARLY = "The chat is within the limit, so leave it alone. The target applies only once it is over."
_TO_LIMIT = "You stop dropping at the limit. Go on down to the target, so that the cache can last."
_UNPINNED = "You drop a pinned turn."
_BLOCKED = "You stop at a pinned turn. Step over it, and drop the ones after it."
_LAST = "You drop the last turn, which the model has yet to answer."
_UNCUT = "With the summary, your chat is over the limit. Drop words from the summary's end."
_OVERCUT = "The summary may fill the room up to the limit, and not only up to the target."
_EMPTY = "When no word of the summary fits, leave its message out."
_FORGOTTEN = "The old summary is lost. Give it to `summarize`, before the dropped turns."
_STACKED = "The old summary is still there. The new one takes its place."
_OVER = "What must stay is over the limit. Return None, and not a chat that will overflow."
_FRONT = "You drop words from the summary's start. Drop them from its end."
_COUNTED = "You drop too many turns. Take the old summary out before you count."
_ANY_MARK = 'You keep a turn that is not pinned. Only a "!" that starts the user\'s text pins one.'
_DROPS = [_EARLY, _TO_LIMIT, _UNPINNED, _BLOCKED, _LAST, _UNCUT, _OVERCUT, _EMPTY, _FORGOTTEN]
_DROPS += [_STACKED, _OVER, _FRONT, _COUNTED, _ANY_MARK]


def _gist(dropped: Chat) -> str:
    """The text of each question and old summary."""
    return " ".join(text for role, text in dropped if role in ("user", "system"))


def _compacted(
    chat: Chat, limit: int, target: int, fault: str = ""
) -> tuple[Chat | None, list[Chat]]:
    """The result, and what each call of `summarize` is given."""
    if _count(chat) <= (target if fault == _EARLY else limit):
        return chat, []
    turn_of = np.cumsum([role == "user" for role, _ in chat]).tolist()  # an old summary is in 0
    marked = [i for i, (_, text) in enumerate(chat) if "!" in text]
    pinned = [i for i in marked if chat[i][0] == "user" and chat[i][1].startswith("!")]
    pins = [turn_of[i] for i in (marked if fault == _ANY_MARK else pinned)]
    old = chat[1 : turn_of.index(1)] if fault == _COUNTED else []
    free = [*range(1, turn_of[-1] + (fault == _LAST))]
    free = [turn for turn in free if turn not in pins or fault == _UNPINNED]
    free = [turn for turn in free if fault != _BLOCKED or turn < min(pins, default=len(chat))]
    for n in range(len(free) + 1):
        gone = free[:n] + [0] * (fault != _STACKED)
        kept = [chat[i] for i in range(1, len(chat)) if turn_of[i] not in gone]
        if _count(chat[:1] + old + kept) <= (limit if fault == _TO_LIMIT else target):
            break
    if _count(chat[:1] + kept) > limit:
        return chat[:1] + kept if fault == _OVER else None, []
    gone = free[:n] if fault == _FORGOTTEN else gone
    dropped = [chat[i] for i in range(1, len(chat)) if turn_of[i] in gone]
    room = (target if fault == _OVERCUT else limit) - _count(chat[:1] + kept) - 1
    words = _gist(dropped).split()
    extra = 0 if fault == _UNCUT else max(len(words) - max(room, 0), 0)
    words = words[extra:] if fault == _FRONT else words[: len(words) - extra]
    summary = [("system", " ".join(words))] * bool(words or fault == _EMPTY)
    return chat[:1] + summary + kept, [dropped]


compact_chat = CHECKS.exercise("compact_chat")


def _expect_compacted(attempt: Attempt, chat: Chat, limit: int, target: int) -> None:
    given: list[Chat] = []

    def summarize(dropped: Any) -> str:
        if any(isinstance(m, str) or len(m) != 2 or not isinstance(m[0], str) for m in dropped):
            raise Mistake("`summarize` takes one flat list of (role, text) pairs.")
        given.append([(role, text) for role, text in dropped])
        return _gist(dropped)

    call = attempt(chat, _count, limit, target, summarize)
    want, wanted = _compacted(chat, limit, target)
    wrong = {fault: _compacted(chat, limit, target, fault)[0] for fault in _DROPS}
    if want is not None:
        if call.value is None:
            call.fail(
                "You return None, but what must stay is within `limit`. (Exactly `limit` fits, "
                "and being over `target` is allowed.) Or is a `return` missing?",
                f"expected: {brief(want)}",
            )
        call.expect_form(want)
        roles = [role for role, _ in call.value if role != "system"]
        if roles and roles[0] != "user":
            call.fail("You drop part of a turn. A reply or a result must go with its question.")
    if given == wanted:
        del wrong[_FORGOTTEN]
    call.expect(want, {fault: result for fault, result in wrong.items() if result is not None})
    if len(given) > len(wanted):
        call.fail("A summary costs a call to a model. Ask once, and only if you return a new chat.")
    if given != wanted:
        call.fail("Give `summarize` every dropped message, in order.", f"expected: {brief(wanted)}")


def _questions(*texts: str) -> Chat:
    turns = [pair for text in texts for pair in (("user", text), ("assistant", "ok"))]
    return [("system", "rules"), *turns[:-1]]


@compact_chat.part("turns", points=2)
def _turns(attempt: Attempt, random: Random) -> None:
    for limit, target in (20, 12), (22, 12), (20, 10), (12, 0):
        _expect_compacted(attempt, _questions("q1", "q2", "q3", "q4", "q5"), limit, target)


@compact_chat.part("pins", points=1)
def _pins(attempt: Attempt, random: Random) -> None:
    _expect_compacted(attempt, _questions("q1", "q2", "!q3", "q4", "q5"), 20, 10)
    for limit, target in (20, 14), (16, 0), (9, 5):
        _expect_compacted(attempt, _questions("q1", "!q2", "q3", "q4", "q5"), limit, target)
    _expect_compacted(attempt, _questions("thanks!", "q2", "q3", "q4"), 17, 10)
    rules, first, _, *rest = _questions("q1", "q2", "q3", "q4")
    _expect_compacted(attempt, [rules, first, ("tool", "!error"), *rest], 17, 10)


@compact_chat.part("summary", points=2)
def _summary(attempt: Attempt, random: Random) -> None:
    rules, *rest = _questions("q3", "q4", "q5", "q6")
    for limit, target in (18, 10), (13, 10), (11, 10), (20, 18):
        _expect_compacted(attempt, [rules, ("system", "q1 q2"), *rest], limit, target)
    for _ in range(30):
        rules, *rest = _random_chat(random, int(random.integers(2, 6)))
        rest = [(r, "!" + t if r == "user" and random.random() < 0.2 else t) for r, t in rest]
        chat = [rules, *[("system", "old notes")] * int(random.integers(2)), *rest]
        limit = int(random.integers(8, _count(chat) + 3))
        _expect_compacted(attempt, chat, limit, int(random.integers(limit + 1)))
