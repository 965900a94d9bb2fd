"""The HTTP routes: parse a request, hand it to the worker, and send or stream its output."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import AsyncIterator

import fastapi
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response, StreamingResponse
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from tokenbook.core.errors import TokenbookError
from tokenbook.serving.engine import Request
from tokenbook.serving.http.access import Access
from tokenbook.serving.http.errors import ApiError, handle_error
from tokenbook.serving.http.lanes import Lanes
from tokenbook.serving.http.protocol import Body, ChatBody, CompletionBody
from tokenbook.serving.http.responses import Json, Responses
from tokenbook.serving.http.worker import Worker

log = logging.getLogger("tokenbook.serving")

MAX_BODY_BYTES = 2**20
BODY_SECONDS = 30
COMPLETION_TOKENS = 16  # OpenAI's default for /v1/completions. A chat may fill the window.


class Api:
    """One model behind OpenAI's routes, as an ASGI application."""

    def __init__(self, worker: Worker, name: str, access: Access) -> None:
        self.worker, self.name, self.access = worker, name, access
        self.created = int(time.time())
        self._watchers: set[asyncio.Task[None]] = set()  # the loop holds tasks only weakly
        self._lanes = Lanes(worker.limit)
        app = fastapi.FastAPI(openapi_url=None, dependencies=[fastapi.Depends(self._authenticate)])
        app.get("/health")(self._health)
        app.get("/v1/models")(self._models)
        app.get("/v1/models/{name:path}")(self._model)
        app.post("/v1/completions")(self._completions)
        app.post("/v1/chat/completions")(self._chat)
        for kind in ApiError, TokenbookError, HTTPException, ClientDisconnect, Exception:
            app.add_exception_handler(kind, handle_error)
        self._app = CORSMiddleware(
            app,
            allow_origins=access.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one request, unless a foreign web page sent it."""
        try:
            self.access.check_sender(Headers(scope=scope))
        except ApiError as error:
            log.info(f"Refused a request: {error}")  # a browser hides the reply from its page
            await error.response()(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _authenticate(self, http: fastapi.Request) -> None:
        http.state.bearer_token = self.access.check_key(http.headers)

    async def _health(self) -> Json:
        self.worker.check_running()
        pool = self.worker.engine.pool
        blocks = {"blocks": pool.blocks, "blocks_held": pool.blocks - pool.available}
        return {"open_requests": self.worker.open_requests, **blocks}

    async def _models(self) -> Json:
        return {"object": "list", "data": [await self._model(self.name)]}

    async def _model(self, name: str) -> Json:
        self._check_model(name)
        card = {"id": name, "object": "model", "created": self.created, "owned_by": "tokenbook"}
        return card | {"max_model_len": self.worker.engine.window}

    async def _completions(self, http: fastapi.Request) -> Response:
        return await self._complete(http, CompletionBody)

    async def _chat(self, http: fastapi.Request) -> Response:
        return await self._complete(http, ChatBody)

    async def _complete(self, http: fastapi.Request, kind: type[Body]) -> Response:
        data = await _read_body(http)
        async with self._lanes.acquire(kind.__name__, len(data)):
            self.worker.check_capacity()  # before the work of tokenizing
            if await http.is_disconnected():
                raise ClientDisconnect
            token = http.state.bearer_token
            body, request = await run_in_threadpool(self._prepare, kind, data, token)
        pieces = self._submit(http, request)
        responses = Responses(request, self.name, chat=kind is ChatBody)
        if body.stream:
            events = _events(responses, pieces, body.stream_options.include_usage)
            headers = {"Cache-Control": "no-cache"}
            return StreamingResponse(events, media_type="text/event-stream", headers=headers)
        async for _ in pieces:
            pass
        return Response(json.dumps(responses.complete()), media_type="application/json")

    def _prepare(self, kind: type[Body], data: bytes, bearer_token: str) -> tuple[Body, Request]:
        engine, body = self.worker.engine, kind.parse(data)
        self._check_model(body.model or self.name)
        limit = body.limit(engine.window if kind is ChatBody else COMPLETION_TOKENS)
        prompt, stops = body.inputs(engine.lm.tokenizer, engine.window)
        stops, salt = body.stops() + stops, body.salt(bearer_token)
        return body, engine.prepare(prompt, limit, body.sampling(), stops, salt)

    def _check_model(self, name: str) -> None:
        if name != self.name:
            message = f"This server has only the model {self.name!r}, not {name[:100]!r}."
            raise ApiError(404, "model_not_found", message, "model")

    def _submit(self, http: fastapi.Request, request: Request) -> AsyncIterator[str]:
        """Start a request, and return its text as it comes. A client that leaves cancels it."""
        loop, outputs = asyncio.get_running_loop(), asyncio.Queue[str | None]()

        def listen(piece: str | None) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(outputs.put_nowait, piece)

        async def cancel_on_disconnect() -> None:
            while (await http.receive())["type"] != "http.disconnect":
                pass
            self.worker.cancel(request)

        async def pieces() -> AsyncIterator[str]:
            while (piece := await outputs.get()) is not None:
                if piece:
                    yield piece
            if not request.output.finish_reason:
                self.worker.check_running()
                raise ApiError(503, "engine_stopped", "The request was cancelled.")

        self.worker.submit(request, listen)
        self._watchers.add(watcher := asyncio.create_task(cancel_on_disconnect()))
        watcher.add_done_callback(self._watchers.discard)
        return pieces()


async def _read_body(http: fastapi.Request) -> bytes:
    too_large = ApiError(413, "body_too_large", f"The body is over {MAX_BODY_BYTES:,} bytes.")
    if int(http.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    data = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for part in http.stream():
                data += part
                if len(data) > MAX_BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise ApiError(408, "timeout", f"The body took over {BODY_SECONDS} s to arrive.") from None
    return bytes(data)


async def _events(
    responses: Responses, pieces: AsyncIterator[str], include_usage: bool
) -> AsyncIterator[str]:
    """Server-sent events. The status has gone out by now, so a failure becomes an event too."""

    def lines(*events: Json) -> str:
        return "".join(f"data: {json.dumps(event)}\n\n" for event in events)

    try:
        async for piece in pieces:
            yield lines(responses.chunk(piece))
        yield lines(*responses.final_chunks(include_usage)) + "data: [DONE]\n\n"
    except ApiError as error:
        yield lines(error.body())
