"""The program that renders chat templates, with the filters and tags that `transformers` offers.

It reads a request from each line of its input, and answers on one line. It imports nothing of
Tokenbook's, so that it starts quickly.
"""

import faulthandler
import functools
import json
import signal
import sys
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


class RefusalError(Exception):
    """The template does not accept these messages."""


class GenerationTag(Extension):
    """`{% generation %}` marks the text that a model is trained on, and changes none of it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        """The block's body, in a scope of its own."""
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _refuse(message: object) -> NoReturn:
    raise RefusalError(message)


def _to_json(
    x: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter would escape HTML and sort the keys."""
    return json.dumps(
        x, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@functools.lru_cache(maxsize=8)
def _compile(template: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
    return environment.from_string(template)


def _limit(seconds: float, memory: int) -> None:
    """Have the system end this process after `seconds` of work, and deny it more `memory`."""
    if sys.platform == "win32":
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_AS)
        allowed = memory if most == resource.RLIM_INFINITY else min(memory, most)
        resource.setrlimit(resource.RLIMIT_AS, (allowed, most))


def _render(template: str, variables: dict[str, Any], characters: int) -> tuple[str, str]:
    """The outcome, with the prompt or the reason that there is none."""
    parts, length = [], 0
    try:
        for part in _compile(template).generate(variables):
            if (length := length + len(part)) > characters:
                return "length", ""
            parts.append(part)
    except MemoryError:
        return "memory", ""
    except RefusalError as error:
        return "refused", str(error)[:500]
    except Exception as error:  # a template is a program, and can fail in any way
        return "failed", f"{type(error).__name__}: {error}"[:500]
    return "done", "".join(parts)


if __name__ == "__main__":
    print("ready", flush=True)
    for line in sys.stdin.buffer:
        seconds, memory, characters = json.loads(line)
        _limit(seconds, memory)
        template, variables = json.loads(sys.stdin.buffer.readline())
        print(json.dumps(_render(template, variables, characters)), flush=True)
