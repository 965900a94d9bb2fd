import os
import re
import shutil
import subprocess
import sys

import pytest

import tokenbook
from support import random_lm
from tokenbook.core import DownloadError
from tokenbook.core.fingerprint import LIBRARY
from tokenbook.course import content, models

NOTEBOOKS = [*content.chapters().values(), *content.solutions().values()]


@pytest.fixture
def library(monkeypatch, tmp_path):
    """A copy of the source to edit. Training is replaced by a bfloat16 accelerator's result."""
    from tokenbook.workflows import TrainResult

    def train(request, folder, resume):
        random_lm().save(folder, overwrite=True)
        return TrainResult(folder, tokenbook.load(folder, "bfloat16"), {}, None)

    copy = shutil.copytree(LIBRARY, tmp_path / "lib", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setenv("TOKENBOOK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(models, "LIBRARY", copy)
    monkeypatch.setattr("tokenbook.workflows.train", train)
    return copy


@pytest.mark.parametrize(
    ("file", "retrained"),
    [
        ("training/sizes.py", True),
        ("training/optimizer.py", True),
        ("model/layers.py", True),
        ("kernels/matmul.py", True),
        ("tokenization/bpe.py", True),
        ("serving/engine.py", False),
    ],
)
def test_the_shared_model_is_trained_again_when_its_code_changes(library, file, retrained):
    before = models.trained_model().folder
    (library / file).write_bytes((library / file).read_bytes() + b"weight_decay = 0.5\n")
    assert (models.trained_model().folder != before) == retrained


def test_the_shared_model_is_float32_on_an_accelerator(library):
    assert models.trained_model().lm.model.dtype == "float32"


def test_no_other_model_stands_in_for_smollm2(monkeypatch):
    def offline(name, dtype):
        if "SmolLM2" in name:
            raise DownloadError("No network.")
        return random_lm()

    monkeypatch.setattr(models, "load", offline)
    with pytest.raises(DownloadError, match=r"needs SmolLM2.*tokenbook fetch.*No network"):
        models.pretrained_model()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_no_notebook_excuses_an_assertion_or_sets_its_own_precision(path):
    cells = content.read_notebook(path)["cells"]
    code = "\n".join(cell["source"] for cell in cells if cell["cell_type"] == "code")
    assert not re.findall(r'DownloadError|name [!=]= "SmolLM2"|matmul_precision', code)
    assert "tokenbook.course" in code


@pytest.mark.parametrize(
    ("imports", "settings", "expected"),
    [
        ("jax, tokenbook.course", {}, "false highest"),
        ("tokenbook.course, jax", {}, "false highest"),
        ("ipykernel, tokenbook, jax", {}, "false None"),
        (
            "jax, tokenbook.course",
            {"XLA_PYTHON_CLIENT_PREALLOCATE": "true", "JAX_DEFAULT_MATMUL_PRECISION": "bfloat16"},
            "true bfloat16",
        ),
    ],
)
def test_a_notebook_shares_the_gpu_and_multiplies_in_float32(imports, settings, expected):
    code = (
        f"import os, {imports}\n"
        "print(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])\n"
        "print(jax.config.jax_default_matmul_precision)"
    )
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("XLA_", "JAX_"))}
    printed = subprocess.check_output([sys.executable, "-c", code], env=clean | settings, text=True)
    assert printed.split() == expected.split()
