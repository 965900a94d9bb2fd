"""RoPE's scaling, to and from its settings in config.json."""

import math
from collections.abc import Mapping
from typing import Any

from tokenbook.core.config import RopeScaling
from tokenbook.core.errors import InputError, check_integer, check_number

_TURNS = {"llama3": ("low_freq_factor", "high_freq_factor"), "yarn": ("beta_slow", "beta_fast")}


def scaling_from_json(kind: Any, rope: Mapping[str, Any]) -> RopeScaling | None:
    """The scaling of this `rope_type`. `rope` has the whole config, and over it RoPE's settings."""
    if kind == "default":
        return None
    if kind == "linear":
        return RopeScaling(kind=kind, factor=rope["factor"])
    original = rope.get("original_max_position_embeddings", rope["max_position_embeddings"])
    factor, (slow, fast) = rope["factor"], _TURNS[kind]
    check_integer("original_max_position_embeddings", original, 1)
    check_number("factor", factor, 1)
    if kind == "llama3":
        settings = {"slow_turns": rope[slow], "fast_turns": rope[fast]}
    else:
        settings = {"slow_turns": rope.get(slow) or 1, "fast_turns": rope.get(fast) or 32}
        usual, given = 0.1 * math.log(factor) + 1, rope.get("attention_factor")
        settings["attention_factor"] = usual if given is None else given
    return RopeScaling(kind=kind, factor=factor, original_window=original, **settings)


def scaling_to_json(scaling: RopeScaling) -> dict[str, Any]:
    """The value of `rope_scaling`."""
    record: dict[str, Any] = {"rope_type": scaling.kind, "factor": float(scaling.factor)}
    if scaling.kind != "linear":
        slow, fast = _TURNS[scaling.kind]
        record |= {slow: float(scaling.slow_turns), fast: float(scaling.fast_turns)}
        record["original_max_position_embeddings"] = scaling.original_window
    if scaling.kind == "yarn":
        record["attention_factor"] = float(scaling.attention_factor)
    elif scaling.attention_factor != 1:
        raise InputError("A folder can hold an attention_factor only with YaRN's scaling.")
    return record
