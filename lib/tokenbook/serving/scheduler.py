"""Continuous batching: at every step, decide afresh who runs. It needs no model."""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from tokenbook.core.blocks import BlockPool
from tokenbook.core.errors import InputError, WindowError, check_integer


@dataclass(eq=False)
class Job:
    """A request as the scheduler sees it."""

    tokens: list[int]
    """The prompt, and then the reply so far."""
    computed: int = 0
    """How many of the tokens have their keys and values in the cache."""
    table: list[int] = field(default_factory=list)
    """The blocks that it holds, in order."""
    salt: Hashable = 0
    """It shares cached prefixes only with jobs that have the same salt."""

    @property
    def pending(self) -> int:
        """The tokens that the model must read before it can write another."""
        return len(self.tokens) - self.computed


@dataclass
class Schedule:
    """The work of one step."""

    decode: list[Job]
    """Each reads one token."""
    preempted: list[Job]
    """Each lost its blocks, and is back in the queue."""
    prefill: Job | None = None
    """It reads `chunk` tokens."""
    chunk: int = 0


class Scheduler:
    """First come, first served. A step decodes all that can, and prefills one chunk of one job."""

    def __init__(
        self, pool: BlockPool, max_batch: int = 16, chunk: int = 256, *, prefix_cache: bool = True
    ) -> None:
        check_integer("max_batch", max_batch, 1)
        check_integer("chunk", chunk, 1)
        self.pool, self.max_batch, self.chunk = pool, max_batch, chunk
        self.prefix_cache = prefix_cache
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []  # oldest first

    def add(self, job: Job) -> None:
        """Put a job at the back of the queue."""
        if not job.tokens:
            raise InputError("A job needs at least one token.")
        self._check_fits(job)
        self.waiting.append(job)

    def schedule(self) -> Schedule:
        """Choose the next step's work, and find blocks for it."""
        preempted = self._make_room()
        plan = Schedule([job for job in self.running if job.pending == 1], preempted)
        plan.prefill = next((job for job in self.running if job.pending > 1), None)
        if plan.prefill is None and not preempted:
            plan.prefill = self._admit()
        if plan.prefill is not None:
            plan.chunk = min(plan.prefill.pending, self.chunk)
        return plan

    def advance(self, job: Job, count: int) -> None:
        """Note that the model has read `count` more of a job's tokens."""
        job.computed += count
        if self.prefix_cache:
            self.pool.publish(job.table, job.tokens[: job.computed], job.salt)

    def remove(self, job: Job) -> None:
        """Take a job out, whether it runs or waits. Its full blocks stay cached."""
        (self.running if job.table else self.waiting).remove(job)
        self.pool.release(job.table)
        job.computed = 0

    def _make_room(self) -> list[Job]:
        """Give each running job a slot for its newest token. The youngest pay for the oldest."""
        preempted = []
        for job in list(self.running):
            while job.table and not self.pool.grow(job.table, len(job.tokens)):
                self._check_fits(job)
                preempted.append(youngest := self.running[-1])
                self.remove(youngest)
                self.waiting.appendleft(youngest)
        return preempted

    def _admit(self) -> Job | None:
        """Start the first in the queue, if the batch has a row and the pool has its blocks."""
        if not self.waiting or len(self.running) == self.max_batch:
            return None
        job = self.waiting[0]
        claim = self.pool.claim(job.tokens, job.salt)
        if claim is None:
            return None
        job.table, job.computed = claim
        self.running.append(self.waiting.popleft())
        return job

    def _check_fits(self, job: Job) -> None:
        slots = self.pool.blocks * self.pool.block_size
        if len(job.tokens) > slots:  # it would wait for ever
            raise WindowError(
                f"A job has {len(job.tokens):,} tokens, and the pool {slots:,} slots."
            )
