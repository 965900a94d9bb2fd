"""The collectives, such as all-reduce, in a program that was compiled for CPUs."""

import math
import re
from typing import NamedTuple

import jax

_KINDS = "all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute"
_INSTRUCTION = re.compile(rf" = (.*?) ({_KINDS})\(")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


class Transfer(NamedTuple):
    """An array that a collective leaves on each device."""

    kind: str
    shape: tuple[int, ...]
    bytes: int


def transfers(program: jax.stages.Compiled) -> list[Transfer]:
    """Every array that comes out of a collective. One inside a loop is listed once."""
    found = []
    for results, kind in _INSTRUCTION.findall(program.as_text() or ""):
        for bits, lengths in _ARRAY.findall(results):
            shape = tuple(int(length) for length in lengths.split(",") if length)
            found.append(Transfer(kind, shape, math.prod(shape) * int(bits or 8) // 8))
    return found
