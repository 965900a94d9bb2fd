"""The engine's metrics. Times are readings of its clock, in seconds."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

Outcome = Literal["stop", "length", "cancelled"]


@dataclass
class RequestTrace:
    """One request's history. What has not happened yet is None.

    Attributes:
        prompt_tokens: The prompt's length, whether or not it was cached.
        arrived: When it was submitted. All the times are in seconds, on the engine's `clock`.
        cached_tokens: The prompt's tokens that were found in the cache when it was first admitted.
        admitted: When it first left the queue, and its prefill began.
        token_times: When each token was sampled, an end-of-text token too.
        preemptions: How often it gave up its blocks for lack of room, and went back to the queue.
        finished: When it ended or was cancelled.
        outcome: "stop" if the reply came to its end or to a stop string, "length" if it reached a
            limit on tokens, or "cancelled".
    """

    prompt_tokens: int
    arrived: float
    cached_tokens: int = 0
    admitted: float | None = None
    token_times: list[float] = field(default_factory=list)
    preemptions: int = 0
    finished: float | None = None
    outcome: Outcome | None = None

    @property
    def queued(self) -> float | None:
        """The wait before its prefill began."""
        return None if self.admitted is None else self.admitted - self.arrived

    @property
    def time_to_first_token(self) -> float | None:
        """Time to first token (TTFT), which is the wait and the prefill together."""
        return self.token_times[0] - self.arrived if self.token_times else None

    @property
    def token_gaps(self) -> list[float]:
        """Inter-token latency (ITL), which is the time between each token and the next."""
        return [later - earlier for earlier, later in pairwise(self.token_times)]


@dataclass(frozen=True)
class StepTrace:
    """One step of the engine. Requests are named by their `id`.

    Attributes:
        start: When the step began, in seconds on the engine's `clock`.
        end: When its work was done.
        decoded: The requests in the decode batch, each of which gained one token.
        prefilled: The request that had a chunk prefilled, or None.
        chunk: The tokens that `prefilled` read, or 0.
        preempted: The requests that lost their blocks in this step, for lack of room.
        waiting: The requests in the queue at its end, with the next to run first.
        blocks_held: The blocks of KV cache that running requests held. A shared block counts once.
    """

    start: float
    end: float
    decoded: tuple[int, ...]
    prefilled: int | None
    chunk: int
    preempted: tuple[int, ...]
    waiting: tuple[int, ...]
    blocks_held: int
