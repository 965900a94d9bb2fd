"""The inference engine: each step schedules requests, runs the model, and samples tokens."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tokenbook.core.block_pool import BlockPool
from tokenbook.core.errors import InputError, WindowError
from tokenbook.inference.detokenizer import Completion, Detokenizer
from tokenbook.inference.forms import Form
from tokenbook.inference.language_model import LanguageModel, Prompt, Stop
from tokenbook.inference.logits_processors import LogitsProcessor, process_logits
from tokenbook.inference.roofline import cache_bytes
from tokenbook.inference.sampling import Sampling
from tokenbook.kernels.devices import free_memory
from tokenbook.serving.config import EngineConfig
from tokenbook.serving.runner import Row, Runner
from tokenbook.serving.scheduler import Scheduler, SequenceState
from tokenbook.serving.trace import Outcome, RequestTrace, StepTrace

STEPS_KEPT = 10_000


@dataclass(eq=False, repr=False, kw_only=True)
class Request(SequenceState):
    """A request in the engine. `Engine.submit` makes one, and `trace` records its timings.

    Attributes:
        tokens: The ids of the prompt, and then of the reply so far.
        computed: How many of them have their keys and values in its blocks. It is 0 once it is
            done.
        table: Its block table: the numbers of the blocks that it holds, in order.
        salt: The `cache_salt` that it was submitted with.
        id: Its number in this engine, from 0, by which a `StepTrace` names it.
        sampling: How each of its tokens is drawn.
        output: What turns its tokens into text and sees when to stop. Read it through `text`,
            `token_ids` and `completion`.
        logits_processor: The function that changes its logits, with any form's mask, or None.
        trace: When it arrived, ran and ended, and how much of its prompt was cached.
    """

    id: int
    sampling: Sampling
    output: Detokenizer
    logits_processor: LogitsProcessor | None
    trace: RequestTrace

    @property
    def done(self) -> bool:
        """Whether it has finished or been cancelled."""
        return self.trace.outcome is not None

    @property
    def text(self) -> str:
        """The reply so far."""
        return "".join(self.output.pieces)

    @property
    def token_ids(self) -> list[int]:
        """The new tokens so far."""
        return list(self.output.token_ids)

    def completion(self) -> Completion:
        """The finished reply, as `generate` would return it.

        Returns:
            A `Completion`, with the text, its token ids and the reason that it ended.

        Raises:
            InputError: The request has not finished, or was cancelled.
        """
        if not self.output.finish_reason:
            state = "was cancelled" if self.done else "has not finished: call engine.run()"
            raise InputError(f"Request {self.id} {state}. Its `text` holds the reply so far.")
        return self.output.completion()


class Engine:
    """Continuous batching over a paged KV cache. Each request gets what `generate` would give.

    Use it from one thread. `steps` keeps the traces of the last 10,000 steps, and `pool` counts the
    blocks that were evicted and that expired.

    Args:
        lm: The model and tokenizer to run, as from `load`.
        config: The sizes of the batch and the cache. None is `EngineConfig()`.
        clock: A function that gives the time in seconds, for the traces and for the expiry of
            cached prefixes. Give your own to simulate time.
    """

    def __init__(
        self,
        lm: LanguageModel,
        config: EngineConfig | None = None,
        *,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.lm, self.clock = lm, clock
        self.config = config = config or EngineConfig()
        token_bytes = cache_bytes(lm.config, 1, itemsize=jnp.dtype(lm.model.dtype).itemsize)
        blocks = config.blocks(lm.config.window, token_bytes, free_memory())
        self.window = min(lm.config.window, blocks * config.block_size)
        chunk = min(config.chunk, self.window)
        self.pool = BlockPool(blocks, config.block_size, expiry=config.expiry, clock=clock)
        self.scheduler = Scheduler(
            self.pool, config.max_batch, chunk, prefix_cache=config.prefix_cache
        )
        self.runner = Runner(
            lm.model,
            lm.tokenizer.vocab_size,
            blocks=blocks,
            block_size=config.block_size,
            max_batch=config.max_batch,
            chunk=chunk,
        )
        self.steps: deque[StepTrace] = deque(maxlen=STEPS_KEPT)
        self._ids = itertools.count()

    @property
    def busy(self) -> bool:
        """Whether any request runs or waits."""
        return bool(self.scheduler.running or self.scheduler.waiting)

    def warm_up(self) -> None:
        """Compile every shape now, so that no request waits for the compiler."""
        for shape in self.runner.shapes:
            self.runner.compile(*shape)

    def submit(
        self,
        prompt: Prompt,
        max_new_tokens: int = 64,
        sampling: Sampling | None = None,
        stop: Stop = None,
        *,
        cache_salt: str = "",
        form: Form | None = None,
        logits_processor: LogitsProcessor | None = None,
    ) -> Request:
        """Put a prompt, as text or token ids, in the queue. Nothing runs until `step` or `run`.

        It shares cached prefixes only with requests that have the same `cache_salt`. `form` and
        `logits_processor` are as for `generate`. If they raise an error, so does `step`, and this
        request is cancelled.

        Args:
            prompt: The text to continue, or its ids. For a chat, give those from `encode_chat`.
            max_new_tokens: The longest reply, in tokens. It ends sooner if the window fills.
            sampling: The temperature, the seed and the other settings for drawing a token. None is
                `Sampling()`.
            stop: A text, or several, at which the reply ends. The reply does not include it.
            cache_salt: Any text. Give each user their own, so that none can tell from the speed of
                a reply what another has sent.
            form: What the reply must look like, from `one_of` or `json_object`. None allows any
                text.
            logits_processor: A function that takes the new token ids so far and the next logits, of
                shape `[V]`, and returns the logits to sample from.

        Returns:
            The `Request`, whose `text` grows as the engine steps.

        Raises:
            WindowError: The prompt leaves no room for a reply, in the model's window or the cache.
        """
        request = self.prepare(
            prompt, max_new_tokens, sampling, stop, cache_salt, form, logits_processor
        )
        self.enqueue(request)
        return request

    def prepare(
        self,
        prompt: Prompt,
        max_new_tokens: int,
        sampling: Sampling | None,
        stop: Stop,
        cache_salt: str = "",
        form: Form | None = None,
        logits_processor: LogitsProcessor | None = None,
    ) -> Request:
        """The first half of `submit`: check and tokenize. Any thread may call it.

        Args:
            prompt: The text to continue, or its token ids.
            max_new_tokens: The longest reply, in tokens. It ends sooner if the window fills.
            sampling: How each token is drawn. None is `Sampling()`.
            stop: A text, or several, at which the reply ends, or None.
            cache_salt: Only requests with the same salt share cached prefixes.
            form: What the reply must look like, as for `submit`.
            logits_processor: A function that changes the logits, as for `submit`.

        Returns:
            A `Request` that counts as having arrived, but does not run until `enqueue` has it.

        Raises:
            WindowError: The prompt leaves no room for a reply, in the model's window or the cache.
        """
        if not isinstance(sampling, Sampling | None):
            raise InputError(f"sampling must be a Sampling, not {sampling!r}.")
        if not isinstance(cache_salt, str):
            raise InputError(f"cache_salt must be text, not {type(cache_salt).__name__}.")
        (ids,), (output,), processor = self.lm.prepare(
            [prompt], max_new_tokens, stop, form, logits_processor
        )
        if len(ids) >= self.window:
            raise WindowError(
                f"The prompt has {len(ids):,} tokens, and the engine's cache of {self.window:,} "
                "must also hold the reply. Shorten the prompt, or raise cache_tokens."
            )
        output.limit = min(output.limit, self.window - len(ids))
        return Request(
            ids,
            salt=cache_salt,
            id=next(self._ids),
            sampling=sampling or Sampling(),
            output=output,
            logits_processor=processor,
            trace=RequestTrace(len(ids), self.clock()),
        )

    def enqueue(self, request: Request) -> None:
        """The second half of `submit`: hand the request to the scheduler.

        Args:
            request: One from this engine's `prepare`, not yet enqueued. It joins the back of the
                queue.
        """
        self.scheduler.add(request)
        if request.output.finish_reason:  # it asked for no tokens
            self._finish(request, request.output.finish_reason)

    def cancel(self, request: Request) -> None:
        """Stop a request and free its blocks. If it is done already, nothing happens.

        Args:
            request: One that this engine is running or has in its queue. It keeps its `text` so
                far.
        """
        if not request.done:
            self._finish(request, "cancelled")

    def step(self) -> list[Request]:
        """Run one decode batch and one prefill chunk. Return the requests that gained a token.

        Returns:
            Those requests, with any that the token finished. The list is empty if the engine is
            idle, or if the step only read an earlier chunk of a long prompt.
        """
        if not self.busy:
            return []
        start, plan = self.clock(), self.scheduler.schedule()
        decode, preempted = cast(list[Request], plan.decode), cast(list[Request], plan.preempted)
        prefill = cast(Request | None, plan.prefill)
        for request in preempted:
            request.trace.preemptions += 1
        if prefill and prefill.trace.admitted is None:
            prefill.trace.admitted, prefill.trace.cached_tokens = start, prefill.computed
        blocks_held = self.pool.blocks - self.pool.available
        sampled = self._execute(decode, 1) if decode else []
        sampled += self._execute([prefill], plan.chunk) if prefill else []
        trace = StepTrace(
            start=start,
            end=self.clock(),
            decoded=tuple(request.id for request in decode),
            prefilled=prefill.id if prefill else None,
            chunk=plan.chunk,
            preempted=tuple(request.id for request in preempted),
            waiting=tuple(cast(Request, sequence).id for sequence in self.scheduler.waiting),
            blocks_held=blocks_held,
        )
        self.steps.append(trace)
        return sampled

    def run(self) -> None:
        """Step until every request is done."""
        while self.busy:
            self.step()

    def stream(self, request: Request) -> Iterator[str]:
        """One piece of text for each of a request's tokens, stepping the engine as needed.

        Args:
            request: One that was submitted to this engine. The others advance along with it.

        Yields:
            The reply's pieces from its start, which join to make its `text`. A piece is empty while
            text is held back, as for half a character or what may be the start of a stop string.
        """
        for sent in itertools.count():
            while sent == len(request.output.pieces) and not request.done and self.busy:
                self.step()
            if sent == len(request.output.pieces):
                return
            yield request.output.pieces[sent]

    def _execute(self, requests: list[Request], count: int) -> list[Request]:
        """Run the model on each request's next `count` tokens. Return those that sampled one."""
        rows = []
        for r in requests:
            tokens = r.tokens[r.computed : r.computed + count]
            rows.append(Row(tokens, r.computed, r.table, r.sampling, len(r.output.token_ids)))
        # A prefill chunk that is not the last samples nothing, so no processor may see it.
        processed = any(r.logits_processor and r.pending == count for r in requests)
        tokens = self.runner.run(rows, partial(self._process, requests) if processed else None)
        now, sampled = self.clock(), []
        for request, token in zip(requests, tokens, strict=True):
            self.scheduler.advance(request, count)
            if request.pending:
                continue
            request.tokens.append(token)
            request.output.add(token)
            request.trace.token_times.append(now)
            sampled.append(request)
            if request.output.finish_reason:
                self._finish(request, request.output.finish_reason)
        return sampled

    def _process(self, requests: list[Request], logits: Float[Array, "B V"]) -> np.ndarray:
        """Apply the logits processors. One that fails cancels its own request, and no other."""
        rows = np.array(logits)
        for i, r in enumerate(requests):
            try:
                rows[i] = process_logits(rows[i, None], [r.output.token_ids], [r.logits_processor])
            except Exception:
                self.cancel(r)
                raise
        return rows

    def _finish(self, request: Request, outcome: Outcome) -> None:
        self.scheduler.remove(request)
        request.trace.finished, request.trace.outcome = self.clock(), outcome
