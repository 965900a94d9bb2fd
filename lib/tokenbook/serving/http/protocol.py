"""OpenAI's request bodies. An unsupported parameter is refused by name, never ignored."""

import hashlib
import json
import secrets
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tokenbook.core.errors import InputError, WindowError
from tokenbook.inference.language_model import Prompt
from tokenbook.inference.sampling import Sampling
from tokenbook.serving.http.errors import ApiError
from tokenbook.serving.http.neutral import NEUTRAL, is_neutral
from tokenbook.tokenization.base import Tokenizer, check_text
from tokenbook.tokenization.transcript import chat_ids, chat_stops

MAX_STOPS, MAX_STOP_LENGTH = 16, 256
COUNTED_AT_ONCE = 2**13  # characters


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_neutral_parameters(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if not is_neutral(name, value)}


class _StreamOptions(_Strict):
    include_usage: bool = False


_Stop = Annotated[str, Field(min_length=1, max_length=MAX_STOP_LENGTH)]


class Body(_Strict):
    """What both kinds of completion take. `top_k`, `min_p` and `cache_salt` are not OpenAI's."""

    model: str | None = None
    max_tokens: int | None = Field(None, ge=0)
    max_completion_tokens: int | None = Field(None, ge=0)
    temperature: float = Field(1, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=1)
    min_p: float | None = Field(None, ge=0, le=1)
    seed: int = Field(default_factory=lambda: secrets.randbits(32))
    stop: _Stop | Annotated[list[_Stop], Field(max_length=MAX_STOPS)] = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    metadata: dict[str, Any] = {}  # labels, which change no reply
    user: str = ""
    safety_identifier: str = ""  # this and the next are OpenAI's successors to `user`
    prompt_cache_key: str = ""
    cache_salt: str = ""

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Read and check a request's body."""
        try:
            fields = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise ApiError(400, "invalid_json", f"The body is not valid JSON: {error}.") from None
        if not isinstance(fields, dict):
            raise ApiError(400, "invalid_json", "The body must be one JSON object.")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise _explain(error) from None

    def inputs(self, tokenizer: Tokenizer, window: int) -> tuple[Prompt, list[str]]:
        """The prompt, and any stop strings that its format needs."""
        raise NotImplementedError

    def limit(self, default: int) -> int:
        """The token limit, under either of its names."""
        limits = {n for n in (self.max_tokens, self.max_completion_tokens) if n is not None}
        if len(limits) > 1:
            raise InputError("max_tokens and max_completion_tokens differ. Send one of them.")
        return limits.pop() if limits else default

    def sampling(self) -> Sampling:
        """The sampling parameters."""
        settings = self.model_dump(include={"temperature", "top_k", "top_p", "min_p"})
        return Sampling(**settings, seed=self.seed % 2**32)

    def salt(self, bearer_token: str) -> str:
        """The cache salt: who may share cached prefixes. It is a digest, so no key is kept."""
        names = self.user, self.safety_identifier, self.prompt_cache_key, self.cache_salt
        return hashlib.sha256(json.dumps([bearer_token, *names]).encode()).hexdigest()

    def stops(self) -> list[str]:
        """The stop strings, as a list."""
        return [self.stop] if isinstance(self.stop, str) else self.stop


class CompletionBody(Body):
    """The body of /v1/completions."""

    prompt: Any

    def inputs(self, tokenizer: Tokenizer, window: int) -> tuple[Prompt, list[str]]:
        prompt = self.prompt
        if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str | list):
            (prompt,) = prompt
        ids = isinstance(prompt, list) and all(type(token) is int for token in prompt)
        if not (ids or isinstance(prompt, str)):
            message = "prompt must be one text or one list of token ids. Send a request for each."
            raise ApiError(400, "invalid_value", message, "prompt")
        if isinstance(prompt, str):
            _refuse_far_too_long(prompt, tokenizer, window)
        return prompt, []


class _TextPart(_Strict):
    type: Literal["text"]
    text: str


class _Message(_Strict):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[_TextPart], Field(fail_fast=True)]
    name: str | None = None

    def plain(self) -> dict[str, str]:
        parts = self.content
        content = parts if isinstance(parts, str) else "".join(part.text for part in parts)
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": content} | ({"name": self.name} if self.name else {})


class ChatBody(Body):
    """The body of /v1/chat/completions."""

    messages: list[_Message] = Field(min_length=1, fail_fast=True)

    def inputs(self, tokenizer: Tokenizer, window: int) -> tuple[Prompt, list[str]]:
        if len(self.messages) >= window:  # each takes a token at least, so spare the template
            raise WindowError(
                f"{len(self.messages):,} messages cannot fit a window of {window:,} tokens. "
                "Send fewer."
            )
        messages = [message.plain() for message in self.messages]
        # Templates may leave a model's earlier thinking out, so it does not count here.
        said = (text.rpartition("</think>")[2] for m in messages for text in m.values())
        _refuse_far_too_long(" ".join(said), tokenizer, window)
        return chat_ids(tokenizer, messages), chat_stops(tokenizer)


def _refuse_far_too_long(text: str, tokenizer: Tokenizer, window: int) -> None:
    """Count from the start, and give up at twice the window: the rest could take seconds."""
    check_text(text)
    count = 0
    for end in range(COUNTED_AT_ONCE, len(text), COUNTED_AT_ONCE):
        (ids,) = tokenizer.encode_batch([text[end - COUNTED_AT_ONCE : end]])  # it frees the GIL
        count += len(ids)
        if count > 2 * window:
            raise WindowError(
                f"The first {end:,} characters alone have {count:,} tokens, and the window of "
                f"{window:,} must also hold the reply. Shorten the prompt."
            )


def _explain(error: ValidationError) -> ApiError:
    """The first problem, in a sentence that names its parameter."""
    problem = error.errors(include_url=False, include_input=False)[0]
    path = [str(part) for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        param = ".".join(path)[:100]
        neutral = " or ".join(map(json.dumps, NEUTRAL.get(path[-1], [])))
        only = f", except as {neutral}" if neutral else ""
        return ApiError(400, "unsupported_parameter", f"{param} is not supported{only}.", param)
    if path[:1] == ["stop"]:
        message = f"stop must be up to {MAX_STOPS} strings of 1 to {MAX_STOP_LENGTH} characters."
        return ApiError(400, "invalid_value", message, "stop")
    if path[2:3] == ["content"]:
        param = ".".join(path[:3])
        return ApiError(400, "invalid_value", f"{param} must be text, or text parts.", param)
    param = ".".join(path) or "body"
    return ApiError(400, "invalid_value", f"{param}: {problem['msg']}.", param)
