"""What `jupyter lab DIR` does differently if DIR is a learner's workspace.

This is a Jupyter server extension, which jupyterlab.json turns on when the package is installed.
In any other folder it does nothing. It imports nothing of `course`, whose settings for JAX would
reach every kernel of the server.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jupyter_server.serverapp import ServerApp

START_PAGE = "START_HERE.ipynb"


def is_for_learners(folder: Path) -> bool:
    """Whether `folder` is a workspace of any version, or just inside one, and not a teacher's."""
    return not (folder / "nbgrader_config.py").exists() and any(
        all(any(top.glob(f"{kind}/01_next_token*.ipynb")) for kind in ("chapters", "exercises"))
        for top in (folder, folder.parent)
    )


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _link_jupyter_server_extension(server: "ServerApp") -> None:
    """Keep nbgrader's pages from loading. Every extension is linked before any is loaded."""
    if is_for_learners(Path(server.root_dir)):
        for name, extension in server.extension_manager.extensions.items():
            if name.startswith("nbgrader."):
                extension.enabled = False


def _load_jupyter_server_extension(server: "ServerApp") -> None:
    """Open on the start page, and leave nbgrader's menu, panel and button out of the browser."""
    folder, settings = Path(server.root_dir), server.web_app.settings
    if not is_for_learners(folder):
        return
    if server.default_url == f"{server.base_url}lab" and (folder / START_PAGE).is_file():
        server.default_url += f"/tree/{START_PAGE}"
    earlier = settings.get("page_config_hook")

    def without_nbgrader(handler: Any, page: dict[str, Any]) -> dict[str, Any]:
        page = earlier(handler, page) if earlier else page
        others = [e for e in page["federated_extensions"] if e["name"] != "@jupyter/nbgrader"]
        return page | {"federated_extensions": others}

    settings["page_config_hook"] = without_nbgrader
