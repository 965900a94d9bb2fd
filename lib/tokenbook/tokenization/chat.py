"""Chat templates: the small programs that turn a list of messages into one prompt."""

import functools
import json
import re
import uuid
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn

from tokenbook.core.errors import FormatError, InputError

if TYPE_CHECKING:
    from jinja2 import Template

Message = Mapping[str, Any]
Tools = Sequence[Mapping[str, Any]] | None


def render_chat(
    template: str | None,
    messages: Sequence[Message],
    special: Collection[str],
    settings: Mapping[str, Any],
    add_reply: bool,
    tools: Tools = None,
) -> list[str]:
    """The prompt, cut inside each special token that a message types, so that none can match."""
    if template is None:
        raise InputError(
            "This tokenizer has no chat template. Use a chat model, or a plain prompt."
        )
    check_messages(messages)
    cut = uuid.uuid4().hex
    typed = re.compile(f"(?={'|'.join(map(re.escape, special)) or '(?!)'}).", re.DOTALL)

    def defuse(value: Any) -> Any:
        if isinstance(value, str):
            return typed.sub(rf"\g<0>{cut}", value)
        if isinstance(value, Mapping):
            return {defuse(key): defuse(item) for key, item in value.items()}
        return [defuse(item) for item in value] if isinstance(value, list | tuple) else value

    names = {key: token_name(value) for key, value in settings.items() if key.endswith("_token")}
    tokens = {key: name for key, name in names.items() if name}
    try:
        text = _compile(template).render(
            messages=defuse(list(messages)),
            tools=defuse(tools),
            documents=None,
            add_generation_prompt=add_reply,
            **tokens,
        )
    except InputError:
        raise
    except Exception as error:  # a template is someone's program, and can fail in any way
        raise FormatError(f"The chat template failed: {type(error).__name__}: {error}") from error
    return text.split(cut)


def token_name(setting: object) -> str | None:
    """A token as tokenizer_config.json names it: by its text, or by a record that holds it."""
    name = setting.get("content") if isinstance(setting, dict) else setting
    return name if isinstance(name, str) else None


def check_messages(messages: Sequence[Message]) -> None:
    """Refuse anything but a list of messages."""

    def is_message(message: object) -> bool:
        return (
            isinstance(message, Mapping)
            and isinstance(message.get("role"), str)
            and isinstance(message.get("content"), str | list | Mapping | None)
            and len(message) > 1
        )

    if not (isinstance(messages, Sequence) and messages and all(map(is_message, messages))):
        raise InputError('A chat is a non-empty list of {"role": text, "content": text}.')


@functools.lru_cache(maxsize=8)
def _compile(template: str) -> "Template":
    """A template comes with a download, so it runs in Jinja's sandbox."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(reason: str) -> NoReturn:
        raise InputError(f"The chat template refuses these messages: {reason}")

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals["raise_exception"] = refuse
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return environment.from_string(template)
