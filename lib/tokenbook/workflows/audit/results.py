"""An audit's results, and the thresholds that can fail it."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tokenbook.context import Budget, Price, Usage
from tokenbook.core.errors import InputError, check_integer, check_number
from tokenbook.data.reading import Unreadable

PERCENTILES = {"median": 50, "p90": 90, "p99": 99, "max": 100}


@dataclass
class Side:
    """The documents' token counts under one tokenizer, the old or the new."""

    name: str
    budget: Budget | None
    price: Price
    lengths: list[int] = field(default_factory=list)
    """Each document's tokens, without any logged reply."""
    reply_tokens: int = 0
    price_name: str = ""
    """The price's table in its sheet."""

    @property
    def tokens(self) -> int:
        """All tokens, with the replies."""
        return sum(self.lengths) + self.reply_tokens

    @property
    def cost(self) -> float:
        """The cost of sending each document once, with no cache, and of the logged replies."""
        return self.cost_at(self.price)

    def cost_at(self, price: Price) -> float:
        """The cost of these tokens at any price."""
        return Usage(input=sum(self.lengths), output=self.reply_tokens).cost(price)

    @property
    def overflowing(self) -> int:
        """The number of documents that do not fit."""
        return sum(map(self.overflows, self.lengths))

    @property
    def distribution(self) -> dict[str, int]:
        """Percentiles of the lengths. Each is the length of some document."""
        values = np.percentile(self.lengths, list(PERCENTILES.values()), method="inverted_cdf")
        return dict(zip(PERCENTILES, map(int, values), strict=True))

    def overflows(self, length: int) -> bool:
        """Whether a document of that length leaves too little room for the output."""
        return self.budget is not None and length > self.budget.input

    def to_json(self) -> dict[str, Any]:
        """The side's settings and totals."""
        return {
            "tokenizer": self.name,
            "window": self.budget.window if self.budget else None,
            "max_output": self.budget.output if self.budget else None,
            "price": asdict(self.price),
            "price_name": self.price_name,
            "input_tokens": sum(self.lengths),
            "reply_tokens": self.reply_tokens,
            "lengths": self.distribution,
            "overflowing": self.overflowing,
        }


@dataclass(frozen=True)
class Overflow:
    """A document that fitted and no longer does, and what cutting its tail would drop."""

    path: str
    old_tokens: int
    new_tokens: int
    dropped_tokens: int
    dropped_headings: list[str]
    """The first ten."""
    dropped_text: str
    """Its first 300 characters."""


@dataclass
class FileAudit:
    """One file's part in an audit. Its tokens include the replies."""

    path: str
    reading: str = ""
    documents: int = 0
    unreadable: int = 0
    old_tokens: int = 0
    new_tokens: int = 0


@dataclass
class Audit:
    """The same documents under an old and a new tokenizer.

    Attributes:
        old: The old tokenizer's side. It has the total `tokens`, their `cost`, each document's
            prompt length in `lengths`, and the number of documents `overflowing`.
        new: The same for the new tokenizer, with its own window and price.
        newly_overflowing: Each document that fitted and no longer does, with its `path`,
            `old_tokens` and `new_tokens`. Its `dropped_tokens`, `dropped_headings` and
            `dropped_text` show what cutting its tail would lose.
        unreadable: The files and records that are in no total, each with a `name` and a `reason`.
        notes: Sentences that qualify the figures, such as that the prices are only examples.
        files: A row for each file, with its `path`, `documents`, `old_tokens` and `new_tokens`.
        readings: A line for each way in which files were read.
    """

    old: Side
    new: Side
    newly_overflowing: list[Overflow] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: list[FileAudit] = field(default_factory=list)
    readings: list[str] = field(default_factory=list)

    @property
    def cost_change(self) -> dict[str, float]:
        """The change in cost from the "tokenizer", at the old price, and then from the "price"."""
        between = self.new.cost_at(self.old.price)
        return {"tokenizer": between - self.old.cost, "price": self.new.cost - between}

    def failures(
        self,
        *,
        max_token_increase: float | None = None,
        max_cost_increase: float | None = None,
        max_newly_overflowing: int | None = None,
        max_unreadable: int | None = None,
    ) -> list[str]:
        """A sentence for each threshold that is exceeded. Increases are in per cent.

        Any threshold also fails on what could not be read, unless `max_unreadable` allows it.

        Args:
            max_token_increase: How far the total of tokens may rise, so 10 allows 10%. None, here
                and for the next two, sets no limit.
            max_cost_increase: How far the cost may rise, from the tokenizer and the price together.
            max_newly_overflowing: How many documents that fitted may no longer fit. The audit must
                have been given a `window`.
            max_unreadable: How many files and records may be unreadable. None allows none if
                another threshold is set, and otherwise any number.

        Returns:
            The sentences, each with the figure and its limit. An empty list means that it passes.
        """
        limits = max_token_increase, max_cost_increase, max_newly_overflowing, max_unreadable
        check_thresholds(*limits, has_window=self.new.budget is not None)
        if max_unreadable is None and any(limit is not None for limit in limits):
            limits = *limits[:3], 0
        found = [
            ("The increase in tokens", percent_change(self.old.tokens, self.new.tokens), "%"),
            ("The increase in cost", percent_change(self.old.cost, self.new.cost), "%"),
            ("The number of documents that newly overflow", len(self.newly_overflowing), ""),
            ("The number of unreadable files and lines", len(self.unreadable), ""),
        ]
        return [
            f"{what} is {value:,.6g}{unit}, and the most allowed is {limit:,g}{unit}."
            for (what, value, unit), limit in zip(found, limits, strict=True)
            if limit is not None and value > limit
        ]

    def to_json(self) -> dict[str, Any]:
        """The results as JSON data, without each document's length.

        Returns:
            A dict for `json.dumps`, with totals such as "old_tokens" and "new_cost", each side's
            settings under "old" and "new", and the files, overflows and notes.
        """
        return {
            "documents": len(self.old.lengths),
            "old_tokens": self.old.tokens,
            "new_tokens": self.new.tokens,
            "old_cost": self.old.cost,
            "new_cost": self.new.cost,
            "cost_change": self.cost_change,
            "newly_overflowing": [overflow.path for overflow in self.newly_overflowing],
            "truncations": list(map(asdict, self.newly_overflowing)),
            "unreadable": list(map(asdict, self.unreadable)),
            "old": self.old.to_json(),
            "new": self.new.to_json(),
            "files": list(map(asdict, self.files)),
            "readings": self.readings,
            "notes": self.notes,
        }


def percent_change(old: float, new: float) -> float:
    """The change in per cent, rounded so that 100 to 110 is 10 exactly. From 0 it is infinite."""
    if not old:
        return float("inf") if new else 0.0
    return round(100 * (new - old) / old, 9)


def check_thresholds(
    tokens: float | None,
    cost: float | None,
    overflowing: int | None,
    unreadable: int | None,
    *,
    has_window: bool,
) -> None:
    """Refuse a threshold that could never be exceeded, because a gate must not fail open."""
    for name, percent in ("token", tokens), ("cost", cost):
        if percent is not None:
            check_number(f"The most {name} increase", percent, -100)
    for name, count in ("newly overflowing", overflowing), ("unreadable", unreadable):
        if count is not None:
            check_integer(f"The most {name}", count, 0)
    if overflowing is not None and not has_window:
        raise InputError("A limit on newly overflowing documents needs a --window.")
