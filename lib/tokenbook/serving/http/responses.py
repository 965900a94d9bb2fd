"""Responses in OpenAI's format, whole or as a stream of chunks."""

import time
import uuid
from typing import Any

from tokenbook.serving.engine import Request

Json = dict[str, Any]


class Responses:
    """The objects that answer one request."""

    def __init__(self, request: Request, model: str, *, chat: bool) -> None:
        self.request, self.chat = request, chat
        name = f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}"
        self._head = {"id": name, "created": int(time.time()), "model": model}
        self._begun = False

    def complete(self) -> Json:
        """The finished reply."""
        text = self.request.text
        content = (
            {"message": {"role": "assistant", "content": text}} if self.chat else {"text": text}
        )
        choice = self._choice(content, self.request.trace.outcome)
        return self._object("chat.completion", [choice]) | {"usage": self._usage()}

    def chunk(self, text: str) -> Json:
        """The chunk for a piece of text. A chat's first also gives the role."""
        role = {} if self._begun else {"role": "assistant"}
        self._begun = True
        return self._event(role | {"content": text})

    def final_chunks(self, include_usage: bool) -> list[Json]:
        """The chunks after the text: the finish reason, and then the usage."""
        usage = self._object("chat.completion.chunk", []) | {"usage": self._usage()}
        empty_reply = [self.chunk("")] if self.chat and not self._begun else []
        finish = self._event({}, self.request.trace.outcome)
        return [*empty_reply, finish, *([usage] if include_usage else [])]

    def _event(self, delta: Json, finish_reason: str | None = None) -> Json:
        content = {"delta": delta} if self.chat else {"text": delta.get("content", "")}
        return self._object("chat.completion.chunk", [self._choice(content, finish_reason)])

    def _choice(self, content: Json, finish_reason: str | None) -> Json:
        return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}

    def _object(self, chat_kind: str, choices: list[Json]) -> Json:
        kind = chat_kind if self.chat else "text_completion"
        return {**self._head, "object": kind, "choices": choices}

    def _usage(self) -> Json:
        trace, written = self.request.trace, len(self.request.token_ids)
        return {
            "prompt_tokens": trace.prompt_tokens,
            "completion_tokens": written,
            "total_tokens": trace.prompt_tokens + written,
            "prompt_tokens_details": {"cached_tokens": trace.cached_tokens},
        }
