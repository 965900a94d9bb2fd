"""A save replaces and mixes nothing unasked, loads as it was saved, and fails without loss."""

import errno
import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tokenbook
from support import random_lm
from tokenbook.core import InputError, storage
from tokenbook.inference import LanguageModel
from tokenbook.tokenization import BytePairTokenizer

TOKENIZER_FILES = {
    "tokenizer.json": "{}",
    "tokenizer_config.json": "{}",
    "tokenizer.model": "old",
    "spiece.model": "old",
    "chat_template.jinja": "old",
    "additional_chat_templates/tool_use.jinja": "old",
    "special_tokens_map.json": '{"eos_token": "old"}',
    "added_tokens.json": '{"old": 300}',
}
MODEL_FILES = {
    "config.json": "{}",
    "generation_config.json": '{"eos_token_id": 7}',
    "model.safetensors": "old",
    "model.safetensors.index.json": json.dumps({"weight_map": {"a": "part.safetensors"}}),
    "model-00001-of-00002.safetensors": "old",
    "pytorch_model.bin": "old",
}
OTHER_FILES = {"notes.txt": "mine", "vocab.json": "[]", "checkpoints/3/config.json": "{}"}
SAVED = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}


@pytest.fixture(scope="module")
def lm():
    lm = random_lm()
    lm.tokenizer.chat_template = "new"
    return lm


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("name", TOKENIZER_FILES | MODEL_FILES)
def test_a_folder_with_one_file_of_another_is_refused(lm, tmp_path, name):
    fill(tmp_path, {name: "theirs"})
    for saved in (lm, lm.tokenizer) if name in TOKENIZER_FILES else (lm,):
        with pytest.raises(InputError, match=f"already holds a .*{Path(name).name}"):
            saved.save(tmp_path)
    assert contents(tmp_path) == {name: b"theirs"}


def test_what_was_saved_loads_and_other_files_stay(lm, tmp_path):
    fill(tmp_path, TOKENIZER_FILES | MODEL_FILES | OTHER_FILES | {"part.safetensors": "old"})
    lm.save(tmp_path, overwrite=True)
    assert contents(tmp_path).keys() == SAVED | OTHER_FILES.keys()
    again = tokenbook.load(tmp_path)
    assert (again.end_ids, again.tokenizer.chat_template) == ({256}, "new")
    np.testing.assert_array_equal(again.model.weights["embedding"], lm.model.weights["embedding"])


def test_a_tokenizer_leaves_the_model_and_a_removed_template_stays_removed(lm, tmp_path):
    lm.save(tmp_path)
    tokenizer = tokenbook.load_tokenizer(tmp_path)
    tokenizer.chat_template = None
    tokenizer.save(tmp_path, overwrite=True)
    assert tokenbook.load(tmp_path).tokenizer.chat_template is None


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_save_that_fails_at_any_step_changes_nothing(lm, tmp_path, monkeypatch, failure):
    fill(tmp_path, TOKENIZER_FILES | MODEL_FILES)
    before, rename = contents(tmp_path), Path.replace
    monkeypatch.setattr(storage.os, "fsync", lambda file: None)
    for step in itertools.count():
        calls = itertools.count(-step)

        def failing(source, target, calls=calls):
            if next(calls) == 0:
                raise failure
            return rename(source, target)

        monkeypatch.setattr(Path, "replace", failing)
        try:
            lm.save(tmp_path, overwrite=True)
            break
        except type(failure):
            assert contents(tmp_path) == before
    assert step > len(before) and contents(tmp_path).keys() == SAVED


def test_what_would_not_load_is_not_saved(lm, tmp_path):
    lm.save(tmp_path)
    before, weights = contents(tmp_path), dict(lm.model.weights)
    weights["embedding"] = weights["embedding"] * np.nan
    with pytest.raises(InputError, match="embedding holds NaN"):
        LanguageModel(replace(lm.model, weights=weights), lm.tokenizer).save(
            tmp_path, overwrite=True
        )
    with pytest.raises(InputError, match="same bytes"):
        BytePairTokenizer([(97, 98), (97, 98)]).save(tmp_path, overwrite=True)
    with pytest.raises(InputError, match="is a file"):
        lm.save(tmp_path / "config.json", overwrite=True)
    assert contents(tmp_path) == before


def test_a_tilde_is_the_home_folder(lm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    lm.save("~/model")
    lm.tokenizer.save(Path("~/tokenizer"))
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert contents(tmp_path / "home" / "model").keys() == SAVED
    assert tokenbook.load_tokenizer("~/tokenizer").chat_template == "new"
