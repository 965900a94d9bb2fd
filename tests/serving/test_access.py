"""Who is answered, and whose prompts are shared. Headers are forged, and only loopback is bound."""

import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import sync_playwright

from plain_http import CHAT, COMPLETIONS, MESSAGES, ask, send
from tokenbook.cli import main
from tokenbook.core import InputError
from tokenbook.serving import Engine, EngineConfig, Server
from tokenbook.serving.http.access import Access
from tokenbook.serving.http.errors import ApiError

BODY, PAGE = {"prompt": "a", "max_tokens": 1}, "https://app.example"


@pytest.fixture
def engine(chat_lm):
    return Engine(chat_lm, EngineConfig(max_batch=2, chunk=16, block_size=4))


def refusal(access, **headers):
    try:
        return access.check_sender(headers)
    except ApiError as error:
        return error.code


def test_a_foreign_page_or_host_is_refused_on_every_route(engine):
    origins = PAGE, "null", "", "http://localhost:3000", "http://127.0.0.1.evil.example"
    hosts = "evil.example:8000", "localhost.evil.example", "evil.example@localhost", "0.0.0.0", ""
    foreign = [({"Origin": origin}, "origin_not_allowed") for origin in origins]
    foreign += [({"Sec-Fetch-Site": "cross-site"}, "origin_not_allowed")]
    foreign += [({"Host": host, "Origin": f"http://{host}"}, "host_not_allowed") for host in hosts]
    with Server(engine) as server:
        for headers, code in foreign:
            for path, body in (COMPLETIONS, BODY), ("/v1/models", None), ("/health", None):
                status, reply = ask(server, path, body, **headers, **{"Content-Type": "text/plain"})
                assert (status, reply["error"]["code"]) == (403, code), headers
        assert not engine.steps
        for host in "localhost", "LocalHost.:9000", "127.0.0.1:1", "[::1]:8000":
            assert ask(server, COMPLETIONS, BODY, Host=host)[0] == 200
        assert ask(server, COMPLETIONS, BODY, Origin=server.url.removesuffix("/v1"))[0] == 200


def test_an_allowed_origin_gets_cors_headers_on_preflights_replies_and_errors(engine):
    allowed = {"allow_origins": ["HTTPS://App.example:443/"], "allow_hosts": "LLM.example"}
    with Server(engine, api_key="secret", **allowed) as server:
        for origin, status, echoed in (PAGE, 200, PAGE), (f"{PAGE}:8443", 403, None):
            asks = {"Access-Control-Request-Method": "POST", "Origin": origin, "Authorization": ""}
            reply = send(server, CHAT, method="OPTIONS", **asks).getresponse()
            assert (reply.status, reply.getheader("Access-Control-Allow-Origin")) == (
                status,
                echoed,
            )
        for key, body, status in ("secret", BODY, 200), ("secret", {}, 400), ("no", BODY, 401):
            headers = {"Origin": PAGE, "Host": "llm.example:443", "Authorization": f"Bearer {key}"}
            reply = send(server, COMPLETIONS, body, **headers).getresponse()
            assert (reply.status, reply.getheader("Access-Control-Allow-Origin")) == (status, PAGE)
        assert ask(server, "/health", Host="www.llm.example")[0] == 403


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


@pytest.mark.slow
def test_in_a_browser_only_the_allowed_page_reaches_the_model(engine):
    program = os.environ.get("TOKENBOOK_BROWSER") or shutil.which("chromium")
    if not program and not os.environ.get("CI"):
        pytest.skip("NOT TESTED: put chromium on PATH, or name a browser in TOKENBOOK_BROWSER")
    post = "([url, options]) => fetch(url, options).then(r => r.text(), () => 'failed')"
    body = json.dumps({"messages": MESSAGES, "max_tokens": 4, "stream": True})
    headers = {"Authorization": "Bearer k", "Content-Type": "application/json", "X-Client": "1"}
    simple = {"method": "POST", "body": body, "mode": "no-cors"}
    full = {"method": "POST", "body": body, "headers": headers}
    with ThreadingHTTPServer(("127.0.0.1", 0), BlankPage) as site, sync_playwright() as playwright:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        ours, foreign = (f"http://{host}:{site.server_port}" for host in ("127.0.0.1", "localhost"))
        quiet = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=program, args=quiet).new_page()
        with Server(engine, allow_origins=ours) as server:
            url = f"{server.url}/chat/completions"
            page.goto(foreign)
            assert [page.evaluate(post, [url, o]) for o in (simple, full)] == ["", "failed"]
            assert not engine.steps
            page.goto(ours)
            assert page.evaluate(post, [url, full]).endswith("data: [DONE]\n\n")
        site.shutdown()


@pytest.mark.parametrize("host", ["0.0.0.0", "0", "::", "192.0.2.1"])
def test_an_open_host_with_no_key_is_refused_before_anything_binds(
    engine, host, monkeypatch, capsys
):
    monkeypatch.setattr("tokenbook.serving.http.server._bind", lambda *_: pytest.fail("It bound."))
    monkeypatch.delenv("TOKENBOOK_API_KEY", raising=False)
    for no_keys in None, []:
        with pytest.raises(InputError, match="no_api_key=True"):
            Server(engine, host=host, api_key=no_keys)
    with pytest.raises(SystemExit) as stop:
        main(["serve", f"--host={host}", "--model=./not-there"])
    assert stop.value.code == 1 and "--no-api-key" in capsys.readouterr().err


@pytest.mark.parametrize("key", [{"api_key": "k"}, {"no_api_key": True}])
def test_an_open_host_answers_to_addresses_but_not_to_strange_names_or_pages(key):
    access = Access("0.0.0.0", **key)
    assert refusal(access, host="192.0.2.1:8000") is refusal(access, host="[2001:db8::1]") is None
    assert refusal(access, host="evil.example") == "host_not_allowed"
    assert refusal(access, host="192.0.2.1", origin=PAGE) == "origin_not_allowed"
    assert refusal(Access(allow_hosts="*", allow_origins="*"), host="a.b", origin="null") is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"api_key": ["a", ""]}, "not empty"),
        ({"api_key": "a", "no_api_key": True}, "Choose one"),
        ({"allow_origins": "localhost:3000"}, "a scheme"),
        ({"allow_origins": f"{PAGE}/chat"}, "a scheme"),
        ({"allow_origins": "null"}, "a scheme"),
        ({"allow_hosts": "http://llm.example"}, "a name"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Access(**settings)


def test_the_flags_reach_the_server(chat_lm, monkeypatch):
    def fake_server(*_, **options):
        heard.append(options)
        raise InputError("Enough.")

    heard = []
    monkeypatch.setattr("tokenbook.cli.serve.open_model", lambda *_: ("m", chat_lm))
    monkeypatch.setattr("tokenbook.serving.http.server.Server.__init__", fake_server)
    monkeypatch.setenv("TOKENBOOK_API_KEY", "c d")
    for flags in ["--api-key=a", "--api-key=b"], [f"--allow-origin={PAGE}", "--allow-host=llm"]:
        with pytest.raises(SystemExit):
            main(["serve", *flags])
    assert [options["api_key"] for options in heard] == [["a", "b"], ["c", "d"]]
    assert (heard[1]["allow_origins"], heard[1]["allow_hosts"]) == ([PAGE], ["llm"])


@pytest.mark.parametrize("keys", [None, ["a", "b"]])
def test_a_right_guess_at_anothers_prompt_finds_nothing_cached(engine, keys):
    def cached(key, **names):
        body = {"prompt": "The patient is 王小明.", "max_tokens": 1, **names}
        reply = ask(server, COMPLETIONS, body, Authorization=f"Bearer {key}")[1]
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    fields = "user", "cache_salt", "safety_identifier", "prompt_cache_key"
    clients = [("a", {}), ("b", {}), ("b", {"user": "x"}), *(("a", {f: "x"}) for f in fields)]
    clients += [("a", {"user": "xy"}), ("a", {"user": "x", "cache_salt": "y"})]
    with Server(engine, api_key=keys) as server:
        assert [cached(key, **names) for key, names in clients] == [0] * len(clients)
        assert [cached(key, **names) for key, names in clients] == [24] * len(clients)
        assert ask(server, "/health", Authorization="Bearer c")[0] == (401 if keys else 200)


def test_the_engine_shares_only_within_a_salt(engine):
    requests = [engine.submit("x" * 9, 1, cache_salt=salt) for salt in ("a", "b", "a", "")]
    engine.run()
    assert [request.trace.cached_tokens for request in requests] == [0, 0, 8, 0]
