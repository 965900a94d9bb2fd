"""Requests to a `Server`, with any body and any headers."""

import http.client
import json
import time
from urllib.parse import urlsplit

import pytest

MODEL = "org/tiny"
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "你好，世界？"}]
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


def send(server, path, body=None, method=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=60)
    data = json.dumps(body) if isinstance(body, dict) else body
    method = method or ("GET" if body is None else "POST")
    connection.request(method, path, data, {"Authorization": "Bearer secret", **headers})
    return connection


def ask(server, path, body=None, **headers):
    connection = send(server, path, body, **headers)
    response = connection.getresponse()
    reply = response.status, json.loads(response.read())
    connection.close()
    return reply


def wait_for(server, open_requests):
    for _ in range(3000):
        health = ask(server, "/health")[1]
        if health["open_requests"] == open_requests:
            return health
        time.sleep(0.01)
    pytest.fail(f"Still {health}")
