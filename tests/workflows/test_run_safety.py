"""A run keeps its best model, and survives a damaged checkpoint and a full disk."""

import errno
import json
import os
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import tokenbook
from support import PROSE, run_python
from tokenbook.core import TokenbookError
from tokenbook.training import bits_per_byte, token_stream
from tokenbook.training.checkpoints import saved_steps
from tokenbook.workflows import TrainRequest, train
from tokenbook.workflows.training import run as training_run
from tokenbook.workflows.training.report import summary

SETTINGS = {"size": "micro", "vocab_size": 320, "steps": 10, "checkpoint_every": 3}


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def stop_at(last):
    def on_step(step, *_):
        if step == last:
            raise KeyboardInterrupt

    return on_step


def unfinished_copy(run, tmp_path):
    """As if it had been killed after its last checkpoint."""
    folder = shutil.copytree(run.folder, tmp_path / "run")
    for name in "metrics.json", "config.json", "model.safetensors":
        (folder / name).unlink()
    return folder


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def largest_file(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=os.path.getsize)


@pytest.fixture(scope="module")
def misled(tmp_path_factory):
    """The held-out text is unlike the rest, so the more the model learns, the worse it does."""
    folder = tmp_path_factory.mktemp("misled")
    noise = "".join(random.Random(0).choices("QWXYZ#@%&0123456789", k=900))
    (folder / "text.txt").write_text(PROSE + noise, encoding="utf-8")
    request = TrainRequest(paths=(str(folder / "text.txt"),), **SETTINGS)
    return request, train(request, folder / "run")


def test_the_best_checkpoint_is_exported_and_the_figure_is_its_own(misled):
    _, run = misled
    scores = {point["step"]: point["bits_per_byte"] for point in run.metrics["held_out"]}
    assert run.metrics["exported_step"] == min(scores, key=scores.get) == 3
    assert saved_steps(run.folder / "checkpoints") == [3, 9, 10]
    lm = tokenbook.load(run.folder, "float32")
    score = bits_per_byte(
        lm.model, lm.tokenizer, token_stream(lm.tokenizer, run.held_out.documents)
    )
    assert run.metrics["val_bits_per_byte"] == pytest.approx(score) == scores[3] < scores[10]
    assert len(run.metrics["train_bits_per_byte"]) == 10
    assert "the best checkpoint, from step 3 of 10" in summary(run.metrics, run.held_out)


def test_the_best_checkpoint_survives_a_resume(misled, tmp_path):
    request, unbroken = misled
    with pytest.raises(KeyboardInterrupt):
        train(request, tmp_path, on_step=stop_at(10))
    assert weights(train(out=tmp_path, resume=True).folder) == weights(unbroken.folder)


def test_if_the_best_checkpoint_is_damaged_the_next_best_is_exported(misled, tmp_path):
    folder = unfinished_copy(misled[1], tmp_path)
    flip_a_bit(largest_file(folder / "checkpoints/3"))
    with pytest.warns(tokenbook.TokenbookWarning, match="3 is damaged"):
        metrics = train(out=folder, resume=True).metrics
    best = min(metrics["held_out"][-2:], key=lambda point: point["bits_per_byte"])
    assert best == {"step": metrics["exported_step"], "bits_per_byte": metrics["val_bits_per_byte"]}


def test_a_sample_chooses_the_checkpoint_and_all_the_text_scores_it(misled, tmp_path, monkeypatch):
    monkeypatch.setattr(training_run, "_SAMPLED_TOKENS", 128)
    metrics = train(misled[0], tmp_path).metrics
    whole = {point["step"]: point["bits_per_byte"] for point in misled[1].metrics["held_out"]}
    best = min(metrics["held_out"], key=lambda point: point["bits_per_byte"])
    assert metrics["exported_step"] == best["step"]
    assert metrics["val_bits_per_byte"] == whole[best["step"]] != best["bits_per_byte"]


@pytest.mark.parametrize("damaged", [[10], [9, 10]])
def test_a_flipped_bit_costs_time_and_changes_no_weight(finished_run, tmp_path, damaged):
    folder, said = unfinished_copy(finished_run, tmp_path), []
    for step in damaged:
        flip_a_bit(largest_file(folder / f"checkpoints/{step}"))
    with pytest.warns(tokenbook.TokenbookWarning, match="does not match its checksum"):
        train(out=folder, resume=True, say=said.append)
    assert ("Resuming from step 9." in said) == (damaged == [10])
    assert weights(folder) == weights(finished_run.folder)


@pytest.mark.parametrize(
    "name", ["tokenbook_run.json", "tokenizer.json", "notes.json", "model.safetensors", "loss.png"]
)
def test_a_full_disk_is_named_and_the_run_goes_on_later(finished_run, text_file, tmp_path, name):
    request, write = TrainRequest(paths=(str(text_file),), **SETTINGS), Path.write_bytes

    def write_bytes(path, data):
        if name in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_bytes)
        with pytest.raises(TokenbookError, match="No space left on device") as caught:
            train(request, tmp_path)
    assert str(caught.value).startswith(str(tmp_path))
    assert weights(train(request, tmp_path, resume=True).folder) == weights(finished_run.folder)


def test_a_checkpoint_that_would_not_fit_is_not_begun(finished_run, tmp_path, monkeypatch):
    folder, disk = unfinished_copy(finished_run, tmp_path), shutil.disk_usage(tmp_path)
    shutil.rmtree(folder / "checkpoints/10")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk._replace(free=1000))
    with pytest.raises(TokenbookError, match=r"checkpoints.10 could not be written: No space"):
        train(out=folder, resume=True)
    assert saved_steps(folder / "checkpoints") == [9]


@pytest.mark.slow
def test_a_write_that_fails_inside_orbax_gives_one_message(finished_run, text_file, tmp_path):
    """A limit on the size of files makes the system refuse, as a full disk does."""
    pytest.importorskip("resource")
    limited = (
        "import resource; from tokenbook.cli import main;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)); main()"
    )
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    result = run_python(
        "-c", limited, "train", text_file, "--out", tmp_path, *flags, env=environment
    )
    message = result.stderr.partition("step 3 of 10")[2].splitlines()[1:]
    assert result.returncode == 1 and len(message) == 1, result.stderr
    assert message[0].startswith(f"Error: {tmp_path}/checkpoints/3 could not be written: File too")
    assert weights(train(out=tmp_path, resume=True).folder) == weights(finished_run.folder)


def test_the_summary_says_when_counting_wins(finished_run):
    def said(counts):
        metrics = finished_run.metrics | {"val_bits_per_byte": 3.0, "unigram_bits_per_byte": counts}
        return summary(metrics, finished_run.held_out)

    assert "needs 3.000 bits per byte. Unigram counts need 2.500" in said(2.5)
    assert "does not beat counting" in said(2.5) and "does not beat" not in said(3.5)


def test_records_are_learnt_as_their_texts(tmp_path):
    lines = PROSE.splitlines()
    records = ({"id": n, "text": line, "title": line[::-1]} for n, line in enumerate(lines))
    path, said = tmp_path / "log.jsonl", []
    path.write_text("\n".join(map(json.dumps, records)), encoding="utf-8")
    request = TrainRequest(paths=(str(path),), **SETTINGS)
    run = train(request, tmp_path / "run", say=said.append)
    learnt = b" ".join(run.lm.tokenizer.token_bytes).decode(errors="ignore")
    assert "明" in learnt and "\\u" not in learnt and run.held_out.documents[-1] == lines[-1]
    assert any("log.jsonl" in line for line in said)
    assert train(out=run.folder, resume=True).held_out == run.held_out
    assert replace(request, field="title").read()[1].documents[0] == lines[0][::-1]
    assert replace(request, raw=True).read()[1].text == path.read_text(encoding="utf-8")
    for other in {"field": "title"}, {"raw": True}:
        with pytest.raises(tokenbook.core.InputError, match="text differs"):
            train(TrainRequest(**other), run.folder, resume=True)


@pytest.mark.parametrize("setting", [{"field": "text"}, {"raw": True}, {"encoding": "gbk"}])
def test_a_way_of_reading_needs_files_to_read(setting, tmp_path):
    with pytest.raises(tokenbook.core.InputError, match="none is named"):
        train(TrainRequest(**setting), tmp_path)
