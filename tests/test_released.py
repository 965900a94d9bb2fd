"""What the first release stored or showed still works. That release's own code makes it here."""

import json
import os
import shutil

import numpy as np
import pytest

import tokenbook
from manual_examples import EXAMPLES, python_blocks
from release import api_modules, unpack_release
from support import PROSE, run_python
from tokenbook.course import content, outlines
from tokenbook.course.workspace import current_notebooks
from tokenbook.workflows import TrainRequest, train

pytestmark = pytest.mark.slow

SAMPLE = "the king sees 明月,\tand 42 zebras!\n"
RUNS = {"sentencepiece": "prose.txt", "bpe": "prose.jsonl"}
RELEASED_PAGES = "context", "evaluation", "library", "miniatures", "serving"

MAKE = """
import json, sys
from pathlib import Path
import numpy as np
import tokenbook
from tokenbook.workflows import TrainRequest, train

assert Path(tokenbook.__file__).is_relative_to(Path.cwd()), tokenbook.__file__
sample, runs, expected = sys.argv[1], json.loads(sys.argv[2]), {}

def stop(step, *_):
    if step == 8:
        raise KeyboardInterrupt

for kind, file in runs.items():
    settings = dict(size="micro", vocab_size=320, steps=10, checkpoint_every=3)
    request = TrainRequest(paths=(file,), tokenizer=kind, **settings)
    lm = train(request, f"{kind}/finished").lm
    try:
        train(request, f"{kind}/stopped", on_step=stop)
    except KeyboardInterrupt:
        pass
    lm.save(f"{kind}/model")
    lm.tokenizer.save(f"{kind}/tokenizer")
    ids = lm.tokenizer.encode(sample)
    expected[kind] = {"ids": ids, "logits": np.asarray(lm.model.merge()(np.array([ids]))).tolist()}
Path("expected.json").write_text(json.dumps(expected))
"""

# The reference shows each name of `__all__`, a class's documented members, and every signature.
LIST_API = """
import importlib, inspect, json, sys

def names(label, thing):
    yield label
    if inspect.isroutine(thing) or (inspect.isclass(thing) and not issubclass(thing, Exception)):
        parameters = inspect.signature(thing).parameters
        yield from (f"{label}({name})" for name in parameters if not name.startswith("_"))
    if inspect.isclass(thing):
        for owner in thing.__mro__:
            yield from (f"{label}.{n}" for n in inspect.get_annotations(owner) if n[0] != "_")
        for name in vars(thing) if only_shown else dir(thing):
            member = getattr(thing, name, None)
            if name[0] != "_" and (inspect.getdoc(member) or not only_shown):
                ours = str(getattr(member, "__module__", "")).startswith("tokenbook")
                yield from names(f"{label}.{name}", member if ours else None)

only_shown, modules = sys.argv[1] == "shown", map(importlib.import_module, sys.argv[2:])
public = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
print(json.dumps([name for item in public.items() for name in names(*item)]))
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("released"))


def run_released(source, *arguments):
    environment = os.environ | {"PYTHONPATH": str(source / "lib")}
    environment["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # as in this process
    result = run_python(*arguments, cwd=source, env=environment)
    assert not result.returncode, result.stderr
    return result.stdout


def run_today(*arguments):
    result = run_python(*arguments)
    assert not result.returncode, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def released(source):
    """The folder of the release's source, with what that source stored."""
    (source / "prose.txt").write_text(PROSE, encoding="utf-8")
    records = (json.dumps({"id": n, "text": line}) for n, line in enumerate(PROSE.splitlines()))
    (source / "prose.jsonl").write_text("\r\n".join(records), encoding="utf-8-sig")
    run_released(source, "-c", MAKE, SAMPLE, json.dumps(RUNS))
    return source


@pytest.fixture
def workspace(source, tmp_path):
    run_released(source, "-m", "tokenbook", "init", tmp_path / "work")
    return tmp_path / "work"


def expected(released, kind):
    return json.loads((released / "expected.json").read_bytes())[kind]


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize("kind", RUNS)
def test_tokenizers_give_the_same_ids(released, kind):
    tokenizer = tokenbook.load_tokenizer(released / kind / "tokenizer")
    assert tokenizer.encode(SAMPLE) == expected(released, kind)["ids"]
    assert tokenizer.decode(tokenizer.encode(SAMPLE)) == SAMPLE


@pytest.mark.parametrize("folder", ["model", "finished"])
@pytest.mark.parametrize("kind", RUNS)
def test_models_give_the_same_logits(released, kind, folder):
    lm = tokenbook.load(released / kind / folder, "float32")
    logits = lm.model.merge()(np.array([lm.tokenizer.encode(SAMPLE)]))
    np.testing.assert_allclose(logits, expected(released, kind)["logits"], atol=1e-5)


@pytest.mark.parametrize("kind", RUNS)
def test_a_finished_run_is_reported_and_left_as_it_is(released, kind):
    folder = released / kind / "finished"
    before = weights(folder), (folder / "metrics.json").read_bytes()
    result = run_python("-m", "tokenbook", "train", "--resume", "--out", folder, "--json")
    assert not result.returncode, result.stderr
    record = json.loads(result.stdout)
    assert record["val_bits_per_byte"] == json.loads(before[1])["val_bits_per_byte"]
    assert record["exported_step"] == 10 and 0 < record["unigram_bits_per_byte"] < 8
    assert (weights(folder), (folder / "metrics.json").read_bytes()) == before


@pytest.mark.parametrize("name_the_file", [False, True])
@pytest.mark.parametrize("kind", RUNS)
def test_a_stopped_run_ends_with_the_releases_weights(released, kind, name_the_file, tmp_path):
    folder = shutil.copytree(released / kind / "stopped", tmp_path / "run")
    assert not list(folder.rglob("checksums.json"))
    request, said = TrainRequest(paths=(str(released / RUNS[kind]),) * name_the_file), []
    train(request, folder, resume=True, say=said.append)
    assert "Resuming from step 6." in said
    assert weights(folder) == weights(released / kind / "finished")


def test_a_checkpoint_with_no_checksums_that_cannot_be_read_is_passed_over(released, tmp_path):
    folder = shutil.copytree(released / "sentencepiece/stopped", tmp_path / "run")
    shutil.rmtree(folder / "checkpoints/6/state")
    with pytest.warns(tokenbook.TokenbookWarning, match="6 is damaged"):
        train(out=folder, resume=True)
    assert weights(folder) == weights(released / "sentencepiece/finished")


def test_an_untouched_workspace_becomes_the_current_one(workspace):
    for path in workspace.glob("*/*.ipynb"):
        shipped = outlines.unstamped(f"{path.parent.name}/{path.stem}")
        assert outlines.outline(content.read_notebook(path)) in shipped
    run_today("-m", "tokenbook", "init", workspace)
    for name, current in current_notebooks():
        upgraded = content.read_notebook(workspace / f"{name}.ipynb")
        assert outlines.outline(upgraded) == outlines.outline(current)


def test_a_half_solved_workspace_upgrades_and_keeps_its_work_and_its_points(source, workspace):
    paths = [workspace / f"exercises/{name}.ipynb" for name in ("01_next_token", "04_attention")]
    written = {}
    for path in paths:
        notebook = content.read_notebook(path)
        solution = content.read_notebook(source / "exercises/solutions" / path.name)["cells"]
        answers = [cell for cell in solution if content.marks(cell).get("solution")][:3]
        answers = {cell["id"]: cell["source"] for cell in answers}
        for cell in notebook["cells"]:
            cell["source"] = answers.get(cell["id"], cell["source"])
        notebook["cells"].insert(3, {"cell_type": "markdown", "metadata": {}, "source": "笔记"})
        path.write_text(json.dumps(notebook), encoding="utf-8")
        written[path] = {"笔记", *answers.values()}
    old, grade = paths[1].read_bytes(), ("-m", "tokenbook", "grade", *paths, "--json")
    before = json.loads(run_released(source, *grade))

    assert f"Upgraded {paths[1]} and carried" in run_today("-m", "tokenbook", "init", workspace)
    assert paths[1].with_suffix(".bak1").read_bytes() == old != paths[1].read_bytes()
    for path, texts in written.items():
        assert texts <= {cell["source"] for cell in content.read_notebook(path)["cells"]}
    after = json.loads(run_today(*grade))
    points = [[notebook["points"] for notebook in run["notebooks"]] for run in (before, after)]
    assert points[0] == points[1] and min(points[0]) > 0 and before["points"] < before["max_points"]


def test_every_page_of_the_released_docs_with_examples_is_run(source):
    pages = [source / "README.md", *source.glob("book/**/*.md")]
    assert {p.stem for p in pages if python_blocks(p.read_text("utf-8"))} == set(RELEASED_PAGES)


@pytest.mark.parametrize("page", RELEASED_PAGES)
def test_the_released_manuals_examples_run_unchanged(source, page, fetch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    EXAMPLES[page]((source / f"book/manual/{page}.md").read_text("utf-8"), fetch)


def test_all_that_the_released_reference_shows_still_exists(source):
    modules = api_modules(source)
    shown = set(json.loads(run_released(source, "-c", LIST_API, "shown", *modules)))
    assert "tokenbook.inference.LanguageModel.generate(max_new_tokens)" in shown
    # Only the library could construct these two: each took a `Reply`, which was never public.
    private = "tokenbook.serving.Request(", "tokenbook.inference.TextStream("
    shown = {name for name in shown if not name.startswith(private)}
    assert shown - set(json.loads(run_today("-c", LIST_API, "all", *modules))) == set()
