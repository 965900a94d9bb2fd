"""The engine's metrics. Times are readings of its clock, in seconds."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

Outcome = Literal["stop", "length", "cancelled"]


@dataclass
class RequestTrace:
    """One request's history. What has not happened yet is None."""

    prompt_tokens: int
    arrived: float
    cached_tokens: int = 0
    """The prompt's tokens that were found in the cache when it was first admitted."""
    admitted: float | None = None
    token_times: list[float] = field(default_factory=list)
    """When each token was sampled, an end-of-text token too."""
    preemptions: int = 0
    finished: float | None = None
    outcome: Outcome | None = None

    @property
    def queued(self) -> float | None:
        """The wait before its prefill began."""
        return None if self.admitted is None else self.admitted - self.arrived

    @property
    def time_to_first_token(self) -> float | None:
        """Time to first token (TTFT): the wait and the prefill together."""
        return self.token_times[0] - self.arrived if self.token_times else None

    @property
    def token_gaps(self) -> list[float]:
        """Inter-token latency (ITL): the time between each token and the next."""
        return [later - earlier for earlier, later in pairwise(self.token_times)]


@dataclass(frozen=True)
class StepTrace:
    """One step of the engine. Requests are named by their `id`."""

    start: float
    end: float
    decoded: tuple[int, ...]
    prefilled: int | None
    chunk: int
    """The tokens that `prefilled` read."""
    preempted: tuple[int, ...]
    waiting: tuple[int, ...]
    blocks_held: int
