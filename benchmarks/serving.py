"""The engine: what a batch adds to decode, and what a cached prefix saves."""

import json
import time
from typing import Any

import typer
from contests.generation import engine_rate
from harness import SMOLLM2, machine, peak_megabytes, spread

import tokenbook
from tokenbook.inference import LanguageModel, Sampling
from tokenbook.inference.timing import time_generation
from tokenbook.model import describe_devices
from tokenbook.serving import Engine

PROMPT_TOKENS, NEW_TOKENS, USERS = 128, 64, 16
PREFIX_TOKENS, QUESTION_TOKENS = 1000, 20
GREEDY = Sampling(temperature=0)


def first_token(engine: Engine, prompt: list[int], cached: int) -> float:
    """Milliseconds to the first token of a prompt of which `cached` tokens must be found."""
    request = engine.submit(prompt, 1, GREEDY)
    engine.run()
    assert request.trace.cached_tokens == cached and request.trace.time_to_first_token
    return 1000 * request.trace.time_to_first_token


def main(
    model: str = SMOLLM2, dtype: str = "float32", quantize: str | None = None, rounds: int = 7
) -> None:
    """Print the figures as JSON. Every prompt is a different passage of Shakespeare."""
    lm = tokenbook.load(model, dtype, quantize=quantize)
    engine = Engine(LanguageModel(lm.model, lm.tokenizer, end_ids=()))
    start = time.perf_counter()
    engine.warm_up()
    report: dict[str, Any] = machine() | {"device": describe_devices(), "model": model}
    report |= {"dtype": dtype, "quantize": quantize}
    report |= {"warm_up_seconds": round(time.perf_counter() - start, 1)}
    text = iter(lm.tokenizer.encode(tokenbook.load_corpus("shakespeare").text[: 20_000 * rounds]))

    def take(count: int) -> list[int]:
        return [next(text) for _ in range(count)]

    time_generation(lm, take(PROMPT_TOKENS), 2)
    whole_blocks = PREFIX_TOKENS - PREFIX_TOKENS % engine.config.block_size
    runs = []
    for _ in range(rounds):
        plain = time_generation(lm, take(PROMPT_TOKENS), NEW_TOKENS).tokens_per_second
        one = engine_rate(engine, [take(PROMPT_TOKENS)], NEW_TOKENS)
        many = engine_rate(engine, [take(PROMPT_TOKENS) for _ in range(USERS)], NEW_TOKENS)
        prefix = take(PREFIX_TOKENS)
        miss = first_token(engine, prefix + take(QUESTION_TOKENS), 0)
        hit = first_token(engine, prefix + take(QUESTION_TOKENS), whole_blocks)
        runs.append(
            {"one_request": one, "one_over_generate": one / plain}
            | {"many_requests": many, "many_over_one": many / one}
            | {"miss_ms": miss, "hit_ms": hit, "miss_over_hit": miss / hit}
        )
    report |= {name: spread([run[name] for run in runs]) for name in runs[0]}
    print(json.dumps(report | {"peak_megabytes": peak_megabytes()}, indent=2))


if __name__ == "__main__":
    typer.run(main)
