"""The home page: its stored model, its script against the library, and the page in Chromium."""

import json
import random
import re
from dataclasses import asdict, replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.special import softmax

from support import LLAMA, PROSE, ROOT, random_lm, run_python
from tokenbook.core.errors import TokenbookError
from tokenbook.course import content, token_label
from tokenbook.course.publishing import home_model
from tokenbook.course.publishing.home_model import (
    pack_weights,
    store_model,
    stored_model,
    unpack_weights,
)
from tokenbook.course.publishing.home_page import MAP, MODEL_FOLDER, RECORD_FILE
from tokenbook.inference import LanguageModel
from tokenbook.model.cache import empty_cache
from tokenbook.training.sizes import SIZES

in_browser = pytest.mark.slow
SMALL = replace(LLAMA, window=24, tied_head=False)  # two KV heads, where the stored model has one
OPENING = "JULIET\nRomeo, I pray"


@pytest.fixture(scope="module")
def lm():
    return stored_model(ROOT)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A small finished run, in the place of the book's."""
    (tmp_path / "metrics.json").write_bytes(b"{}")
    metrics = {"corpus": "prose", "device": "cpu", "steps": 1, "parameters": SMALL.parameter_count}
    held_out = SimpleNamespace(documents=[PROSE[:200]])
    run = SimpleNamespace(folder=tmp_path, lm=random_lm(SMALL), metrics=metrics, held_out=held_out)
    monkeypatch.setattr(home_model, "trained_model", lambda: run)
    return run


def files(root):
    return {path.name: path.read_bytes() for path in (root / MODEL_FOLDER).iterdir()}


def test_each_stored_weight_is_within_half_a_step(run, tmp_path):
    store_model(tmp_path)
    stored = stored_model(tmp_path).model.weights
    for name, weight in run.lm.model.weights.items():
        step = np.abs(weight).max() / 127 if weight.ndim == 2 else 0
        assert np.abs(stored[name] - weight).max() <= 0.501 * step, name


def test_storing_changes_the_files_only_for_new_weights(run, tmp_path):
    store_model(tmp_path)
    store_model(tmp_path / "again")
    first = files(tmp_path)
    assert first == files(tmp_path / "again")
    run.metrics["device"] = "another"
    store_model(tmp_path)
    assert files(tmp_path) == first
    run.lm = random_lm(SMALL, seed=1)
    store_model(tmp_path)
    assert json.loads(files(tmp_path)[RECORD_FILE])["device"] == "another"


def test_a_model_that_is_too_large_is_not_stored(run, tmp_path, monkeypatch):
    monkeypatch.setattr(home_model, "MAX_BYTES", 1000)
    with pytest.raises(TokenbookError, match="over 1,000"):
        store_model(tmp_path)
    assert not (tmp_path / MODEL_FOLDER).exists()


def test_the_stored_model_is_the_default_one_and_rounding_cost_it_little(lm):
    stored = files(ROOT)
    record = json.loads(stored[RECORD_FILE])
    assert lm.config == SIZES["tiny"].model_config(SIZES["tiny"].vocab_size)
    assert record["corpus"] == "shakespeare" and sum(map(len, stored.values())) < 3e6
    loss = record["held_out_bits_per_byte"]
    assert loss["stored"] == pytest.approx(loss["float32"], abs=0.002)


def test_the_extension_needs_no_jax():
    program = "import sys, tokenbook.course.publishing.home_page; print('jax' in sys.modules)"
    assert run_python("-c", program).stdout == "False\n"


def test_the_map_names_every_chapter_by_its_title():
    links = ElementTree.parse(ROOT / MAP).findall(".//{*}a")
    expected = {}
    for name, path in content.chapters().items():
        heading = content.read_notebook(path)["cells"][0]["source"].partition("\n")[0]
        expected[f"../chapters/{name}.ipynb"] = heading.removeprefix("# ").replace(". ", " ", 1)
    assert {link.get("href"): "".join(link.itertext()) for link in links} == expected


@pytest.fixture
def home(page, address):
    page.goto(f"{address}/book/intro.html")
    settle(page)
    return page


def settle(page, state="ready"):
    page.wait_for_selector(f"#machine[data-state={state}]")


def script(page, body, argument=None):
    """Run `body` with the page's own modules in scope, and the argument as `given`."""
    return page.evaluate(
        f"""async given => {{
            const module = name => import(`../_static/home/${{name}}.js`);
            const file = name => fetch(`../_static/home/model/${{name}}`);
            {body}
        }}""",
        argument,
    )


def chips(page, kind=""):
    return page.locator(f".machine-token{kind}").all_text_contents()


def labels(lm, ids):
    return [token_label(lm.tokenizer.token_bytes[token]) for token in ids]


def press(page, name):
    page.locator("#machine").get_by_role("button", name=name, exact=True).click()


@in_browser
def test_the_script_tokenizes_as_the_library_does(home, lm):
    tokenizer, rng = lm.tokenizer, random.Random(0)
    learnt = [token.decode() for token in tokenizer.token_bytes[258:]]
    odd = ["<|endoftext|>", "<unk>", "<0x41>", "▁", "▁the", "constructor", "__proto__", "👩‍👩‍👧"]
    odd += [*"床前明月光，😀é\u0301\ufeff\u202e\0\r\t\xa0", "\n\n\n", "    ", "2026", "llll", "---"]
    kinds = [learnt, odd, "etaoinshl \n.,'-", "0123456789 "]
    texts = ["", *odd, PROSE[:2000]]
    for _ in range(1000):
        texts += ["".join(rng.choice(rng.choice(kinds)) for _ in range(rng.randrange(40)))]
    found = script(
        home,
        """const {Tokenizer} = await module("tokenizer");
        const tokenizer = new Tokenizer(await (await file("tokenizer.json")).json());
        const ids = JSON.parse(given).map(text => tokenizer.encode(text));
        const labels = tokenizer.pieces.map((_, id) => tokenizer.label(id));
        return JSON.stringify([ids, ids.map(row => tokenizer.decode(row)), labels]);""",
        json.dumps(texts),
    )
    ids, decoded, shown = json.loads(found)
    assert ids == [tokenizer.encode(text) for text in texts]
    assert decoded == texts
    assert shown == labels(lm, range(tokenizer.vocab_size))


@in_browser
@pytest.mark.parametrize("which", ["stored", "random"])
def test_the_script_gives_the_librarys_logits(home, lm, which):
    weights = None
    if which == "random":
        small = random_lm(SMALL)
        weights = pack_weights(small.model)
        lm = LanguageModel(unpack_weights(weights, SMALL), small.tokenizer)
    window, rng = lm.config.window, np.random.default_rng(0)
    text = lm.tokenizer.encode(OPENING + PROSE)[:window]
    edited = [*text[:5], *rng.integers(lm.config.vocab_size, size=window - 5).tolist()]
    # Prefill, decode, the last slot, a step back, the same again, and an edit in the middle.
    asked = [text[:n] for n in (1, 9, 10, 11, 12, window - 1, window, 7, 7)] + [edited, text[:8]]
    found = script(
        home,
        """const {Transformer} = await module("transformer");
        const {readWeights} = await module("weights");
        const {config, weights, asked} = JSON.parse(given);
        const stored = await (await file("weights.safetensors")).arrayBuffer();
        const buffer = weights ? Uint8Array.from(weights).buffer : stored;
        const model = new Transformer(config, readWeights(buffer));
        let reads = 0;
        model.read = token => (reads++, Transformer.prototype.read.call(model, token));
        return JSON.stringify(asked.map(ids => (reads = 0, [[...model.logits(ids)], reads])));""",
        json.dumps(
            {"config": asdict(lm.config), "weights": weights and list(weights), "asked": asked}
        ),
    )
    logits, reads = zip(*json.loads(found), strict=True)
    expected = [lm.logits([*ids, *text[len(ids) :]])[len(ids) - 1] for ids in asked]
    np.testing.assert_allclose(logits, expected, atol=2e-4)
    assert reads == (1, 8, 1, 1, 1, window - 13, 1, 1, 1, window - 5, 3)


@in_browser
def test_draws_fall_in_proportion(home):
    counts = script(
        home,
        """const {sample} = await module("sampling");
        const counts = [0, 0, 0, 0, 0];
        for (let i = 0; i <= 1000; i++) counts[sample([0, 0.25, 0, 0.75, 0], i / 1000)]++;
        return counts;""",
    )
    assert counts == [0, 250, 0, 751, 0]


@in_browser
def test_the_bars_show_the_librarys_probabilities(home, lm):
    ids = lm.tokenizer.encode(OPENING)
    logits = lm.logits(ids)[-1].astype(float)
    best = np.argsort(-logits)[:6]
    assert chips(home) == labels(lm, ids)
    for temperature in 0.8, 2, 0:
        home.get_by_label("Temperature").fill(str(temperature))
        top = 100 * softmax(logits / (temperature or 1e-9))[best]
        rows = home.locator("#machine-bars > *").all_inner_texts()
        assert [row.split()[0] for row in rows[:6]] == labels(lm, best)
        shown = [float(row.split()[-1].strip("<>%")) for row in rows]
        assert shown == pytest.approx([*top, 100 - top.sum()], abs=0.101)


@in_browser
def test_picking_and_stepping_fill_the_cache(home, lm):
    ids = lm.tokenizer.encode(OPENING)
    second = int(np.argsort(-lm.logits(ids)[-1])[1])
    row = home.locator("#machine-bars button").nth(1)
    row.press("Enter")
    settle(home)
    expect(row).to_be_focused()
    expect(home.locator("#machine-spoken")).to_contain_text("You picked space")
    home.get_by_label("Temperature").fill("0")
    for _ in range(3):
        press(home, "Step")
        settle(home)
    greedy = lm.generate([*ids, second], 3, temperature=0).token_ids
    assert chips(home, ".decode") == labels(lm, [second, *greedy])
    expect(home.locator("#machine-slots .prefill")).to_have_count(len(ids))
    expect(home.locator("#machine-slots .decode")).to_have_count(4)
    cache = empty_cache(lm.config, 1, len(ids) + 4, "float32")
    size = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache)
    uncached = sum(range(len(ids), len(ids) + 5))
    expect(home.locator("#machine-saved")).to_have_text(
        re.compile(rf"take {size:,} bytes\. .* {len(ids) + 4} tokens, .* {uncached}\.")
    )
    press(home, "Reset")
    assert chips(home) == labels(lm, ids)


@in_browser
def test_a_stream_stops_when_asked_on_typing_and_at_the_window(home, lm):
    home.get_by_label("Temperature").fill("0")
    box, stream = home.get_by_role("textbox"), home.locator("#machine-stream")
    press(home, "Stream")
    home.locator(".machine-token.decode").nth(1).wait_for()
    press(home, "Stop")
    expect(home.locator("#machine-spoken")).to_contain_text("The model wrote")
    press(home, "Stream")
    box.fill(" the" * (lm.config.window - 3))
    expect(stream).to_have_text("Stream")
    assert chips(home, ".decode") == []
    press(home, "Stream")
    expect(home.locator("#machine-end")).to_contain_text("The window is full")
    assert len(chips(home)) == lm.config.window
    expect(stream).to_be_disabled()


@in_browser
def test_the_end_of_text_token_ends_the_loop(page, address, lm):
    logits = f"new Float32Array({lm.config.vocab_size}).with({lm.tokenizer.eos_id}, 99)"
    certain = f"onmessage = event => event.data.ids && postMessage({logits})"
    page.route("**/worker.js", lambda r: r.fulfill(body=certain, content_type="text/javascript"))
    page.goto(f"{address}/book/intro.html")
    page.locator("#machine-bars button").first.click()
    expect(page.locator("#machine-end")).to_contain_text("end-of-text")
    expect(page.locator("#machine-reset")).to_be_focused()
    assert chips(page, ".decode") == ["<|endoftext|>"]


@in_browser
def test_awkward_prompts(home, lm):
    box, note = home.get_by_role("textbox"), home.locator("#machine-note")
    for text, message in (" the" * 256, "has 256 tokens"), ("ab " * 20_000, "over 256 tokens"):
        box.fill(text)
        expect(note).to_contain_text(message)
        expect(home.locator("#machine-step")).to_be_disabled()
        expect(box).to_have_value(text)
    markup = '<img src=x onerror="alert(1)"><|endoftext|>$x$'
    for text, message in ("", "With no text"), ("床前", "only Shakespeare"), (markup, "“<”"):
        box.fill(text)
        settle(home)
        expect(note).to_contain_text(message)
        assert chips(home) == labels(lm, lm.prompt_ids(text))
    assert home.locator("#machine img").count() == 0


@in_browser
def test_an_input_methods_spelling_is_not_read(home, lm):
    before, keyboard = chips(home), home.context.new_cdp_session(home)
    home.get_by_role("textbox").press("Control+End")
    keyboard.send("Input.imeSetComposition", {"text": "ni", "selectionStart": 2, "selectionEnd": 2})
    expect(home.get_by_role("textbox")).to_have_value(f"{OPENING}ni")
    assert chips(home) == before
    keyboard.send("Input.insertText", {"text": "你"})
    assert chips(home) == labels(lm, lm.tokenizer.encode(f"{OPENING}你"))


@in_browser
@pytest.mark.parametrize("name", ["weights.safetensors", "tokenizer.json", "worker.js"])
def test_a_failed_load_says_so_and_can_be_tried_again(page, address, name):
    cut_off = {"body": "{", "content_type": "text/javascript"}
    page.route(f"**/{name}*", lambda route: route.fulfill(**cut_off), times=1)
    page.goto(f"{address}/book/intro.html")
    expect(page.locator("#machine-loading")).to_contain_text("The model did not load")
    press(page, "Try again")
    settle(page)
    expect(page.locator("#machine-bars")).to_be_visible()


@in_browser
def test_the_page_with_its_model_is_under_3_mb_and_fits_a_phone(page, address):
    loaded = []
    page.on("response", lambda response: loaded.append(response))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{address}/book/intro.html")
    settle(page)
    sizes = {response.url: int(response.headers["content-length"]) for response in loaded}
    assert any("safetensors" in url for url in sizes) and sum(sizes.values()) < 3e6, sizes
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    link = page.locator("svg").get_by_role("link", name="8 The KV cache")
    expect(link).to_have_attribute("href", "../chapters/08_kv_cache.html")


@in_browser
def test_without_scripts_the_page_has_no_dead_controls(browser, address):
    page = browser.new_page(java_script_enabled=False)
    page.goto(f"{address}/book/intro.html")
    assert page.locator("#machine").is_hidden() and page.locator(".tokenbook-map").is_visible()
    page.close()
