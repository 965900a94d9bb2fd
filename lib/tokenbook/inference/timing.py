"""The two speeds of generation: the time to first token (TTFT), and tokens per second after it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from tokenbook.core.errors import check_integer
from tokenbook.inference.language_model import LanguageModel


@dataclass(frozen=True)
class Speed:
    """One timed generation."""

    first_token_seconds: float
    tokens_per_second: float


def time_generation(
    lm: LanguageModel, prompt: Sequence[int], new_tokens: int, *, use_cache: bool = True
) -> Speed:
    """Time exactly `new_tokens` greedy tokens. A first call for a shape includes compilation."""
    check_integer("new_tokens", new_tokens, 2, lm.config.window - len(prompt))
    endless = LanguageModel(lm.model, lm.tokenizer, end_ids=(), start_id=lm.start_id)
    start = time.perf_counter()
    stream = endless.stream(prompt, new_tokens, temperature=0, use_cache=use_cache)
    times = [time.perf_counter() for _ in stream]
    return Speed(times[0] - start, (len(times) - 1) / (times[-1] - times[0]))
