"""The loop: score, choose a token, feed it back, until each row has a reason to finish."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tokenbook.inference.decoder import CachedDecoder, Rows, UncachedDecoder
from tokenbook.inference.sampling import Settings, sample
from tokenbook.inference.stops import StopFilter
from tokenbook.tokenization.base import StreamDecoder, Tokenizer
from tokenbook.tokenization.chat import starts_reply

FinishReason = Literal["stop", "length"]


@dataclass
class DraftCounts:
    """The work behind a reply that was written with a draft."""

    drafted: int = 0
    """Tokens that were guessed."""
    accepted: int = 0
    """Guesses that were kept."""
    target_passes: int = 0
    """Runs of the main model, counting the prefill as one. With no draft, each token takes one."""


@dataclass(frozen=True)
class Completion:
    """What a model wrote after a prompt."""

    text: str
    """The new text, up to any stop string, without special tokens."""
    token_ids: list[int]
    """The new tokens: those that spell a stop string too, but not the end-of-text token."""
    finish_reason: FinishReason
    """Either "stop", after a stop string or an end-of-text token, or "length", at a limit."""
    speculation: DraftCounts | None = field(default=None, compare=False)
    """What the draft achieved, if there was one."""


class _Opening:
    """Drops the space that parts a chat reply from its prompt. Indentation stays."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._prefix = " " if tokenizer.adds_space else ""
        self._held: str | None = ""

    def add(self, text: str) -> str:
        if self._held is None:
            return text
        self._held += text
        if not self._held.strip(" "):
            return ""
        text, self._held = self._held.removeprefix(self._prefix), None
        return text if text.startswith("  ") else text.removeprefix(" ")


class Reply:
    """One row's output so far. It turns tokens into text and decides when to finish."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        limit: int,
        end_ids: Collection[int],
        stop: str | Sequence[str] | None,
        prompt: Sequence[int] = (),
    ) -> None:
        self.token_ids: list[int] = []
        self.pieces: list[str] = []
        self.finish_reason: FinishReason | None = None if limit else "length"
        self.limit, self._end_ids = limit, end_ids
        self.speculation: DraftCounts | None = None
        self._decoder, self._stops = StreamDecoder(tokenizer), StopFilter(stop)
        self._special = {token: name for name, token in tokenizer.special_ids.items()}
        self._named_in_stops: set[str] = set()
        self._opening = _Opening(tokenizer) if starts_reply(prompt) else None
        if self._opening is None and tokenizer.eos_id is not None:
            # A text that is allowed to run past its end should show where that was.
            self._special.pop(tokenizer.eos_id, None)

    def add(self, token: int) -> None:
        """Take the next token, and append a piece of text, which may be empty."""
        ended = token in self._end_ids
        piece = ""
        if not ended:
            self.token_ids.append(token)
            piece = self._visible(self._spell(token))
        if ended or self._stops.stopped or len(self.token_ids) == self.limit:
            piece += self._visible(self._decoder.finish()) + self._stops.finish()
            self.finish_reason = "stop" if ended or self._stops.stopped else "length"
        for name in self._named_in_stops:
            piece = piece.replace(name, "")
        self.pieces.append(piece)

    def _spell(self, token: int) -> str:
        """A special token has no text, except for a stop string that names it."""
        if name := self._special.get(token):
            if not any(name in stop for stop in self._stops.stops):
                return ""
            self._named_in_stops.add(name)
        return self._decoder.add(token)

    def _visible(self, text: str) -> str:
        return self._stops.add(self._opening.add(text) if self._opening else text)

    def completion(self) -> Completion:
        """The result of a finished reply."""
        assert self.finish_reason
        return Completion(
            "".join(self.pieces), self.token_ids, self.finish_reason, self.speculation
        )


def generate_tokens(
    decoder: CachedDecoder | UncachedDecoder,
    prompts: Rows,
    replies: Sequence[Reply],
    settings: Settings,
    vocab_size: int,
) -> Iterator[None]:
    """Add one token to each unfinished reply, and pause; repeat until all have finished."""
    rows, step = prompts, 0
    while not all(reply.finish_reason for reply in replies):
        logits = decoder.feed(rows)  # the prefill at first, and a decode step ever after
        if logits.shape[1] > vocab_size:  # some models have spare rows that stand for no text
            logits = logits[:, :vocab_size]
        tokens = sample(logits, settings, step)
        if isinstance(decoder, CachedDecoder) and 0 < step < max(r.limit for r in replies) - 1:
            decoder.expect(tokens)  # only for speed: the next step starts while this one is read
        for reply, token in zip(replies, tokens.tolist(), strict=True):
            if not reply.finish_reason:
                reply.add(token)
        rows = [[] if reply.finish_reason else reply.token_ids[-1:] for reply in replies]
        step += 1
        yield


class TextStream(Iterator[str]):
    """One piece of text for each token. A piece is empty while a character or a stop is unsure."""

    def __init__(self, steps: Iterator[None], reply: Reply) -> None:
        self._steps, self._reply = steps, reply

    def __next__(self) -> str:
        next(self._steps)
        return self._reply.pieces[-1]

    def finish(self) -> Completion:
        """Generate whatever is left, and return the whole result."""
        for _ in self._steps:
            pass
        return self._reply.completion()
