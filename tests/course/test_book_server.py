"""The server of `tokenbook book --serve`, without a browser."""

import http.client
import json
import signal
import socket
import stat
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import nbformat
import psutil
import pytest
from nbformat.sign import NotebookNotary

from served import served
from support import ROOT
from tokenbook.cli import book, main
from tokenbook.course.content import notebook_bytes, read_notebook
from tokenbook.course.publishing.page_edits import Edit, carry_edits

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "dG9rZW5ib29rdG9rZW5ibw==",
}


def small_site(folder):
    (folder / "html").mkdir()
    (folder / "html" / "index.html").write_text("<p>The book")
    (folder / "secret.txt").write_text("beside the site")
    return folder / "html"


def request(server, path, headers=None, body=None):
    connection = http.client.HTTPConnection(urlparse(server.address).netloc, timeout=60)
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers or {})
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def start_kernel(server):
    server.key = {"Authorization": f"token {server.token}"}
    offer = request(server, "/_static/kernel/offer.json", server.key)
    server.jupyter = json.loads(offer.text)["jupyter"]
    page = {"path": "chapters/02_bpe.ipynb"}
    started = request(server, f"{server.jupyter}tokenbook/kernel", server.key, page)
    server.cookie = started.getheader("Set-Cookie")
    server.socket = f"{server.jupyter}api/kernels/{json.loads(started.text)['id']}/channels"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with served(small_site(folder), folder) as server:
        start_kernel(server)
        yield server


def test_pages_need_no_token_and_give_nothing_away(server):
    assert request(server, "/").text == "<p>The book"
    assert request(server, "/../secret.txt").status == 403
    assert request(server, "/", {"Host": "elsewhere.example"}).status == 403
    secret = server.jupyter.split("/")[2]
    for path in "/run", "/_static/kernel/offer.json", "/lab", "/jupyter/", "/api", "/login", "*":
        for headers in {}, {"Authorization": "token wrong"}, {"Host": "elsewhere.example"}:
            response = request(server, path, headers)
            everything = f"{response.headers}{response.text}"
            assert secret not in everything and server.token not in everything


def test_only_the_token_from_our_own_origin_reaches_a_kernel(server):
    cookie = {"Cookie": server.cookie.partition(";")[0]}
    other_port = {"Origin": f"http://127.0.0.1:{urlparse(server.address).port - 1}"}
    strangers = [{}, {"Authorization": "token wrong"}, {"Authorization": "token "}]
    for proof in server.key, cookie:
        strangers += [proof | other_port, proof | {"Origin": "null"}]
        strangers.append(
            proof | {"Host": "elsewhere.example", "Origin": "http://elsewhere.example"}
        )
    page = {"path": "chapters/02_bpe.ipynb"}
    for headers in strangers:
        for address in "api/kernels", "tokenbook/kernel", "tokenbook/copy":
            assert request(server, server.jupyter + address, headers, page).status in (403, 404)
        assert request(server, f"{server.jupyter}api/contents", headers).status in (403, 404)
        assert request(server, server.socket, headers | UPGRADE).status == 403
    assert len(server.kernels()) == 1
    assert not list(server.workspace.rglob("*.ipynb"))

    ours = {"Origin": server.address}
    assert request(server, f"{server.jupyter}api/contents", server.key | ours).status == 200
    assert request(server, server.socket, cookie | ours | UPGRADE).status == 101


def test_the_token_and_the_cookie_stay_from_other_users(server):
    assert f"Path={server.jupyter}" in server.cookie
    listening = psutil.Process(server.process.pid).net_connections()
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    assert server.token not in server.opened
    opener = Path(url2pathname(urlparse(server.opened).path))
    assert server.link in opener.read_text(encoding="utf-8")
    assert stat.S_IMODE(opener.parent.stat().st_mode) == 0o700


@pytest.mark.parametrize("path", ["../outside.ipynb", "chapters/../../outside.ipynb", ""])
def test_only_the_books_notebooks_are_copied(server, path):
    refused = request(server, f"{server.jupyter}tokenbook/copy", server.key, {"path": path})
    assert refused.status == 404


def test_one_ctrl_c_ends_the_command_and_its_kernels_quietly(tmp_path):
    with served(small_site(tmp_path), tmp_path) as server:
        start_kernel(server)
        [kernel] = server.kernels()
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
        assert not kernel.is_running()
        assert server.process.stdout.read() == ""
        assert not list(tmp_path.glob("open-*"))


@pytest.mark.parametrize("folder", [".", "chapters", "book/work", "_build/html", "README.md"])
def test_a_workspace_is_never_the_books_own_files(folder, capsys, monkeypatch):
    monkeypatch.setattr("tokenbook.course.publishing.site.build_site", pytest.fail)
    with pytest.raises(SystemExit):
        main(["book", "--serve", "--workspace", str(ROOT / folder)])
    assert str(ROOT) in capsys.readouterr().err


def test_a_busy_port_is_an_error_only_if_it_was_asked_for(tmp_path, capsys, monkeypatch):
    ports = []
    monkeypatch.setattr("tokenbook.course.publishing.site.build_site", lambda *_: tmp_path)
    monkeypatch.setattr(
        "tokenbook.course.publishing.server.serve_book",
        lambda site, listener, *_: ports.append(listener.getsockname()[1]),
    )

    def serve(*options):
        with pytest.raises(SystemExit):
            main(["book", "--serve", *options])
        return capsys.readouterr().err

    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        monkeypatch.setattr(book, "USUAL_PORT", port)
        assert f"Port {port} cannot be used" in serve("--port", str(port))
        assert "Port 70000 cannot be used" in serve("--port", "70000")
        assert f"Port {port} is busy" in serve()
    assert serve() == ""
    assert ports[0] != port == ports[1]


@pytest.mark.parametrize(
    ("copy", "carried", "typed", "expected", "refused"),
    [
        ("blank", "blank", "页面", "页面", []),
        ("first", "first", "second", "second", []),
        ("same", "blank", "same", "same", []),
        ("from Lab", "first", "first", "from Lab", []),
        ("from Lab", "first", "second", "from Lab", ["answer"]),
        ("from Lab", "blank", "first", "from Lab", ["answer"]),
    ],
)
def test_an_edit_never_replaces_work_done_in_the_copy(
    tmp_path, copy, carried, typed, expected, refused
):
    printed = [{"output_type": "stream", "name": "stdout", "text": "old"}]
    cell = {"cell_type": "code", "id": "answer", "metadata": {}, "execution_count": 1}
    cells = [cell | {"source": copy, "outputs": printed}]
    path = tmp_path / "set.ipynb"
    path.write_bytes(
        notebook_bytes({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5})
    )
    edit = Edit(source=typed, original="blank", carried=carried)
    notary = NotebookNotary(data_dir=str(tmp_path))
    if trusted := copy != "first":
        notary.sign(nbformat.read(path, 4))
    assert carry_edits(path, {"answer": edit}, notary) == refused
    assert notary.check_signature(nbformat.read(path, 4)) == trusted
    [after] = read_notebook(path)["cells"]
    assert after["source"] == expected
    assert bool(after["outputs"]) == (expected == copy)
