import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAMED, HELD = "a" * 40, "b" * 40
FILES = {"config.json": b"{}", "model-1.safetensors": b"weights", "model.onnx": b"unwanted"}


class LaggingMirror(BaseHTTPRequestHandler):
    """It says that the latest commit is one, and holds the files of another."""

    def do_HEAD(self):
        path, api = self.path.partition("?")[0], "/api/models/owner/model"
        listing = [
            {"type": "file", "path": file, "size": len(data), "oid": HELD}
            for file, data in FILES.items()
        ]
        pages = {
            f"{api}/revision/main": json.dumps({"id": "owner/model", "sha": NAMED}).encode(),
            f"{api}/tree/main": json.dumps(listing).encode(),
        }
        for revision in ("main", HELD):
            pages |= {f"/owner/model/resolve/{revision}/{f}": data for f, data in FILES.items()}
        body = pages.get(path, b"")
        self.send_response(200 if path in pages else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", HELD)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


def test_a_mirror_that_cannot_list_its_latest_commit_still_fills_the_cache(tmp_path):
    code = (
        "from tokenbook.core import hub\n"
        "hub.download('owner/model', ['config.json'])\n"  # as for a model: settings, then weights
        "folder = hub.download('owner/model', ['config.json', 'model-*.safetensors'])\n"
        "assert hub.cached('owner/model', ['config.json', 'model-1.safetensors']) == folder\n"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), LaggingMirror) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        done = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | settings, capture_output=True, text=True
        )
        server.shutdown()
    assert done.returncode == 0, done.stderr
    folder = tmp_path / "models--owner--model" / "snapshots" / HELD
    found = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert found == {file: data for file, data in FILES.items() if file != "model.onnx"}
