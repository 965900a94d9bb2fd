import ast
import base64
import inspect
import re

import pytest

from tokenbook import course
from tokenbook.core import InputError
from tokenbook.course.display import html
from tokenbook.inference import LanguageModel, steps
from tokenbook.model import Transformer

MARKUP = '"></script><img src=x>\x1b床'


@pytest.fixture
def shown(monkeypatch):
    bundles = []
    monkeypatch.setattr(html, "display", lambda bundle, raw: bundles.append(bundle))
    return bundles


def test_text_stays_text_in_tables_and_tokens(shown):
    course.show_table([MARKUP, "n"], [[MARKUP, 1234], ["b", 0.5]])
    course.show_tokens([MARKUP, b"\xe5 \n"], MARKUP)
    assert all(
        "<img" not in bundle["text/html"] and "床" in bundle["text/html"] for bundle in shown
    )
    assert shown[0]["text/plain"].endswith("\\x1b床 | 1,234\nb | 0.50")
    assert shown[1]["text/plain"].endswith("|\\xe5·↵")


@pytest.mark.filterwarnings("error")
def test_chinese_in_a_figure_is_text_for_the_browser_to_draw(shown):
    figure, axes = course.subplots()
    axes.set_title(course.tick_label("床前$a^$<b>"))
    course.show_figure(figure, MARKUP)
    markup = shown[0]["text/html"]
    svg = base64.b64decode(re.search(r'base64,([^"]+)', markup)[1]).decode()
    assert "床前$a^$&lt;b&gt;</text>" in svg and markup.count("<img") == 1
    with pytest.raises(InputError, match="alt text"):
        course.show_figure(figure, " ")


def test_the_source_of_a_jitted_function_is_shown_whole(shown):
    course.show_source(steps.decode)
    assert shown[0]["text/plain"].startswith("# tokenbook/inference/steps.py\n@partial(jax.jit")
    assert shown[0]["text/markdown"].endswith("cache\n````")


def test_shown_source_leaves_out_the_list_of_arguments_and_nothing_else(shown):
    def code_only(source):
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = node.value.value.partition("\n")[0]
        return ast.dump(tree)

    for thing in Transformer, LanguageModel, course.show_source:
        course.show_source(thing)
        listing, whole = shown[-1]["text/plain"], inspect.getsource(thing)
        assert "Args:" in whole and not re.search("(Args|Returns|Attributes):", listing)
        assert code_only(listing) == code_only(whole)
    assert listing.count('is left to the API reference.\n    """') == 1
