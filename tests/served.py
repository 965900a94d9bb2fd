"""`tokenbook book --serve` in a process of its own, on a site that is built already."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil

_COMMAND = """import pathlib, sys, webbrowser
from tokenbook.cli import main
from tokenbook.course.publishing import site
site.build_site = lambda *_: pathlib.Path(sys.argv[1])
webbrowser.open = lambda address: pathlib.Path(sys.argv[2]).write_text(address)
main(["book", "--serve", *sys.argv[3:]])"""


@contextlib.contextmanager
def served(site, folder):
    """The server, for a user whose own Jupyter has every guard off and a broken kernel."""
    careless = {"allow_origin": "*", "allow_remote_access": True, "disable_check_xsrf": True}
    config = json.dumps({"ServerApp": careless, "IdentityProvider": {"token": ""}})
    (folder / "kernels" / "python3").mkdir(parents=True)
    for name in "jupyter_config", "jupyter_server_config", "jupyter_lab_config":
        (folder / f"{name}.json").write_text(config)
    kernel = {"argv": ["no-such-python"], "display_name": "Broken", "language": "python"}
    (folder / "kernels" / "python3" / "kernel.json").write_text(json.dumps(kernel))
    environment = dict.fromkeys(
        ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_PATH"], str(folder)
    )
    environment |= {"JUPYTER_TOKEN": "wrong", "JUPYTER_SERVER_ALLOW_UNAUTHENTICATED_ACCESS": "true"}

    workspace, opened = folder / "我的 work", folder / "opened"
    options = ["--port", "0", "--workspace", workspace]
    with subprocess.Popen(
        [sys.executable, "-c", _COMMAND, site, opened, *options],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    ) as process:
        try:
            printed = "".join(process.stdout.readline() for _ in range(5))
            address = re.search(r"Serving it at (\S+)/ until you press Ctrl\+C", printed)
            assert address, printed[:2000]
            link = re.search(r"\S+#token=(\w+)", printed)
            until(lambda: opened.exists() and opened.read_text())
            yield SimpleNamespace(
                address=address[1],
                link=link[0],
                token=link[1],
                opened=opened.read_text(),
                workspace=workspace,
                process=process,
                kernels=psutil.Process(process.pid).children,
            )
        finally:
            process.terminate()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
