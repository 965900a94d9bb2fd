import re
from dataclasses import replace

import pytest

from tokenbook.cli import main
from tokenbook.core import DownloadError
from tokenbook.course import content, downloads
from tokenbook.course.downloads import DOWNLOADS
from tokenbook.course.publishing import runtime
from tokenbook.data.corpora import CORPORA


def run(*arguments):
    with pytest.raises(SystemExit) as end:
        main(["fetch", *arguments])
    return end.value.code


@pytest.fixture
def network(monkeypatch):
    """Stand-ins for the downloads: what has been fetched, and what will fail."""
    fetched, down = [], set()

    def stand_in(name, item):
        def fetch():
            if name in down:
                raise DownloadError(f"{name} is unreachable")
            fetched.append(name)

        return replace(item, is_here=lambda: name in fetched, fetch=fetch)

    monkeypatch.setattr(downloads, "DOWNLOADS", {n: stand_in(n, i) for n, i in DOWNLOADS.items()})
    site = {name: stand_in(name, item) for name, item in runtime.site_downloads().items()}
    monkeypatch.setattr(runtime, "site_downloads", lambda: site)
    return fetched, down


def test_one_failure_stops_nothing_else_and_a_second_run_fetches_only_the_rest(network, capsys):
    fetched, down = network
    assert run("--list") == 0 and not fetched
    down.add("tang")
    assert run() == 1 and "Still missing: tang." in capsys.readouterr().err
    down.clear()
    assert run() == 0 and fetched[-1] == "tang"
    assert sorted(fetched) == sorted(DOWNLOADS.keys() - {"tinystories"} | {"site"})
    assert run("tinystories") == 0 and fetched[-1] == "tinystories"


def test_an_unknown_name_is_refused_before_any_download(network, capsys):
    assert run("gpt2", "gpt5") == 1 and not network[0]
    assert "'gpt5'" in capsys.readouterr().err


def test_the_list_has_every_corpus_and_every_model_that_a_notebook_names():
    assert CORPORA.keys() - DOWNLOADS.keys() == {"python"}  # which needs no download
    notebooks = map(
        content.read_notebook, [*content.chapters().values(), *content.solutions().values()]
    )
    code = "".join(c["source"] for n in notebooks for c in n["cells"] if c["cell_type"] == "code")
    named = set(re.findall(r'"([A-Za-z][\w-]+/[A-Za-z][\w.]*[-\d][\w.-]*)"', code))
    assert len(named) >= 3 and named <= {item.source for item in DOWNLOADS.values()}


@pytest.mark.parametrize("name", ["tang", "bert", "gpt2"])
def test_what_is_fetched_is_then_found(fetch, name):
    item = DOWNLOADS[name]
    fetch(lambda _: item.fetch(), name)
    assert item.is_here()


def test_an_empty_cache_has_no_corpus(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENBOOK_CACHE", str(tmp_path))
    assert not DOWNLOADS["shakespeare"].is_here()
