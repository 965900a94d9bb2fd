"""What `tokenbook book --serve` answers beside Jupyter's own addresses."""

import json
import secrets
from pathlib import Path
from typing import Any, cast

from jupyter_server.auth.decorator import allow_unauthenticated
from jupyter_server.base.handlers import APIHandler
from markdown_it import MarkdownIt
from pydantic import BaseModel, ValidationError
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer
from tornado import web

from tokenbook.core.errors import TokenbookError
from tokenbook.course import content
from tokenbook.course.publishing.kernels import Kernels
from tokenbook.course.publishing.page_edits import Edit, carry_edits
from tokenbook.course.workspace import complete_workspace

_ENTRANCE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Tokenbook</title>
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<script type="module" src="/_static/kernel/enter.js"></script><main></main></html>"""


class Public(web.RequestHandler):
    """An address that needs no token. Not Jupyter's, whose error pages name its secret path."""

    def set_default_headers(self) -> None:
        self.set_header("Cache-Control", "no-cache")  # the book may have been built again
        self.set_header("Content-Security-Policy", "frame-ancestors 'self'")

    def prepare(self) -> None:
        # Another site can point a name of its own at this machine.
        if self.request.host_name not in ("127.0.0.1", "localhost", "[::1]"):
            raise web.HTTPError(403)


class Site(Public, web.StaticFileHandler):
    """The built pages."""

    @allow_unauthenticated
    async def get(self, path: str, include_body: bool = True) -> None:
        await super().get(path, include_body)

    @allow_unauthenticated
    async def head(self, path: str) -> None:
        await self.get(path, include_body=False)


class Entrance(Public):
    """The page of the printed link. It takes the token from the link's fragment."""

    @allow_unauthenticated
    def get(self) -> None:
        self.write(_ENTRANCE)


class Offer(Public):
    """Stands in for the site's offer.json, to tell a page that there is a kernel, and where."""

    @allow_unauthenticated
    def get(self) -> None:
        given = self.request.headers.get("Authorization", "").encode()
        offer = {"served": True}
        if secrets.compare_digest(
            given, f"token {self.settings['identity_provider'].token}".encode()
        ):
            workspace = self.settings["contents_manager"].root_dir
            offer |= {"jupyter": self.settings["base_url"], "workspace": workspace}
        self.set_header("Cache-Control", "no-store")
        self.write(offer)


class _Request(BaseModel):
    path: str = ""
    edits: dict[str, Edit] = {}
    markdown: str = ""


class Action(APIHandler):
    """What a page with the token may ask for: a kernel, a copy of its notebook, or Markdown."""

    @web.authenticated
    async def post(self, action: str) -> None:
        try:
            request = _Request.model_validate_json(self.request.body)
            reply = await getattr(self, f"_{action}")(request)
        except ValidationError:
            raise web.HTTPError(400, "The request is not one that a page sends.") from None
        except (TokenbookError, OSError) as error:
            self.set_status(409)
            reply = {"message": str(error)}
        await self.finish(json.dumps(reply))

    async def _kernel(self, request: _Request) -> dict[str, Any]:
        folder = "chapters" if request.path.startswith("chapters/") else "exercises"
        Path(self.contents_manager.root_dir, folder).mkdir(parents=True, exist_ok=True)
        return {"id": await cast(Kernels, self.kernel_manager).start_for_page(folder)}

    async def _copy(self, request: _Request) -> dict[str, Any]:
        known = [f"chapters/{name}.ipynb" for name in content.chapters()]
        known += [f"exercises/{name}.ipynb" for name in content.solutions()]
        if request.path not in known:
            raise web.HTTPError(404, "A workspace has no such notebook.")
        workspace = Path(self.contents_manager.root_dir)
        if not (workspace / request.path).exists():
            complete_workspace(workspace)
        notary = self.contents_manager.notary
        return {"refused": carry_edits(workspace / request.path, request.edits, notary)}

    async def _markdown(self, request: _Request) -> dict[str, Any]:
        # Markup in the text stays text.
        parser = MarkdownIt("js-default", {"highlight": _highlight})
        return {"html": parser.render(request.markdown)}


def _highlight(code: str, language: str, _: str) -> str:
    return (
        highlight(code, PythonLexer(), HtmlFormatter(nowrap=True)) if language == "python" else ""
    )
