"""Tokenbook beside its peers, taking turns on the same weights, text and threads."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from contests import commands, generation, tokenizing, training
from harness import SMOLLM2, machine, note, set_up_peers
from typer import Option

from tokenbook.core import TokenbookError
from tokenbook.inference.roofline import measure_roofline
from tokenbook.model import describe_devices

# Those that start processes come first, since a TPU serves only one process at a time.
CONTESTS = (
    commands.default_run,
    commands.start_up,
    training.training_step,
    generation.one_request,
    generation.many_requests,
    generation.cache_size,
    tokenizing.tokenizers,
)
NAMES = [contest.__name__ for contest in CONTESTS]


def main(
    peers: Annotated[bool, Option(help="Install the peers into .peers, and run them too.")] = False,
    peer_python: Annotated[Path | None, Option(help="A Python that has them already.")] = None,
    only: Annotated[list[str] | None, Option(help=f"May repeat: {', '.join(NAMES)}.")] = None,
    model: str = SMOLLM2,
    dtype: str = "float32",
    rounds: Annotated[int, Option(min=1)] = 7,
) -> None:
    """Print one JSON object. With no peers, only our side runs, on whichever device JAX finds."""
    if unknown := set(only or ()) - set(NAMES):
        sys.exit(f"--only takes {', '.join(NAMES)}, and not {', '.join(sorted(unknown))}.")
    python = peer_python or (set_up_peers() if peers else None)
    sections: dict[str, Any] = {}
    for contest in CONTESTS:
        if not only or contest.__name__ in only:
            note(f"Measuring {contest.__name__}...")
            sections[contest.__name__] = contest(python, model, dtype, rounds)
    roofline = measure_roofline()
    report = machine() | {"device": describe_devices(), "model": model, "rounds": rounds}
    report["gigabytes_per_second"] = round(roofline.bytes_per_second / 1e9, 1)
    report["gigaflops_per_second"] = round(roofline.flops_per_second / 1e9)
    print(json.dumps(report | sections, indent=2))


if __name__ == "__main__":
    try:
        typer.run(main)
    except TokenbookError as error:
        sys.exit(f"Error: {error}")
