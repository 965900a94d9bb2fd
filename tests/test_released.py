"""What the first release stored still opens, resumes and grades. That release makes it here."""

import io
import json
import os
import shutil
import subprocess
import zipfile

import numpy as np
import pytest

import tokenbook
from support import PROSE, ROOT, run_python
from tokenbook.workflows import TrainRequest, train

pytestmark = pytest.mark.slow

RELEASE = "32ef15c"
SAMPLE = "the king sees 明月,\tand 42 zebras!\n"
RUNS = {"sentencepiece": "prose.txt", "bpe": "prose.jsonl"}

MAKE = """
import json, sys
from pathlib import Path
import numpy as np
import tokenbook
from tokenbook.course.workspace import init_workspace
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
init_workspace("work")
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder with the release's source, and with what that source stored."""
    folder = tmp_path_factory.mktemp("released")
    command = ["git", "archive", "--format=zip", RELEASE, "lib", "chapters", "exercises"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
    assert not archive.returncode, f"This test needs the whole git history. {archive.stderr}"
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    (folder / "prose.txt").write_text(PROSE, encoding="utf-8")
    records = (json.dumps({"id": n, "text": line}) for n, line in enumerate(PROSE.splitlines()))
    (folder / "prose.jsonl").write_text("\r\n".join(records), encoding="utf-8-sig")
    environment = os.environ | {"PYTHONPATH": str(folder / "lib")}
    environment["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # as in this process
    made = run_python("-c", MAKE, SAMPLE, json.dumps(RUNS), cwd=folder, env=environment)
    assert not made.returncode, made.stderr
    return folder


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


def test_a_half_solved_workspace_keeps_its_work_and_its_points(released):
    path = released / "work/exercises/01_next_token.ipynb"
    notebook = json.loads(path.read_bytes())
    solution = json.loads((released / "exercises/solutions" / path.name).read_bytes())
    answers = {cell["id"]: cell["source"] for cell in solution["cells"]}
    for cell in notebook["cells"]:
        if cell["id"] in ("01-softmax", "01-count_bigrams", "01-bits_per_byte"):  # 3 + 2 + 2
            cell["source"] = answers[cell["id"]]
    path.write_text(json.dumps(notebook), encoding="utf-8")
    work = path.read_bytes()
    assert not run_python("-m", "tokenbook", "init", released / "work").returncode
    graded = run_python("-m", "tokenbook", "grade", path, "--json")
    assert not graded.returncode, graded.stderr
    record = json.loads(graded.stdout)
    assert (record["points"], record["max_points"]) == (7, 14) and path.read_bytes() == work
