"""The package as someone gets it who has no checkout."""

import json
import shutil
import subprocess
import sys

import nbformat
import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec
from nbclient import NotebookClient

from support import ROOT
from tokenbook.course import content
from tokenbook.course.publishing.copies import write_copies
from tokenbook.course.publishing.repository import Repository

pytestmark = pytest.mark.slow

CHAPTER = "23_other_tokens.ipynb"  # the quickest


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_notebook(python, path):
    """Run it in a kernel of that Python. Return what its cells print."""
    kernel = KernelManager()
    kernel._kernel_spec = KernelSpec(
        argv=[str(python), "-m", "ipykernel", "-f", "{connection_file}"]
    )
    notebook = nbformat.read(path, 4)
    client = NotebookClient(notebook, km=kernel, resources={"metadata": {"path": path.parent}})
    client.execute(cleanup_kc=True)
    return "".join(o.get("text", "") for cell in notebook.cells for o in cell.get("outputs", []))


@pytest.fixture(params=["wheel", pytest.param("git", marks=pytest.mark.exhaustive)])
def installed(request, tmp_path, monkeypatch):
    """The `tokenbook` command of a new environment that holds only what the package asks for."""
    uv = [sys.executable, "-m", "uv"]
    if request.param == "wheel":
        run(*uv, "build", "--out-dir", tmp_path, cwd=ROOT)  # by way of the source archive
        package = next(tmp_path.glob("*.whl"))
    else:
        package = f"git+{ROOT.as_uri()}"
    run(*uv, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    options = "--python", tmp_path / "env", "--no-compile-bytecode"
    run(*uv, "pip", "install", *options, package, cwd=ROOT)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # compile only what is imported
    yield next(tmp_path.glob("env/*/tokenbook*"))
    shutil.rmtree(tmp_path / "env")


def test_train_generate_audit_init_and_grade(installed, tmp_path):
    trained = json.loads(
        run(installed, "train", "--size=micro", "--steps=20", "--json", cwd=tmp_path)
    )
    assert trained["corpus"] == "shakespeare" and trained["val_bits_per_byte"] < 5
    written = json.loads(
        run(installed, "generate", "To", "--temperature=0", "--json", cwd=tmp_path)
    )
    assert len(written["token_ids"]) == 64
    (tmp_path / "a.txt").write_text("To be", encoding="utf-8")
    sides = f"--old={trained['folder']}", f"--new={trained['folder']}"
    assert "example" in run(installed, "audit", "a.txt", *sides, "--html=a.html", cwd=tmp_path)
    run(installed, "init", "work", cwd=tmp_path)
    run_notebook(installed.with_name("python"), tmp_path / "work" / "chapters" / CHAPTER)
    shutil.copy(content.solutions()["01_next_token"], tmp_path / "work" / "exercises")
    assert json.loads(run(installed, "grade", "--json", cwd=tmp_path / "work"))["points"] == 14


@pytest.mark.exhaustive
def test_a_published_notebook_installs_what_it_needs_in_a_bare_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_COMPILE", "0")  # which would take most of the time
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    write_copies(tmp_path, Repository(ROOT.as_uri(), commit))
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    python = next(tmp_path.glob("env/*/pip")).with_name("python")
    run(python, "-m", "pip", "install", "ipykernel", cwd=tmp_path)
    printed = run_notebook(python, tmp_path / "notebooks/exercises/solutions/01_next_token.ipynb")
    assert printed.startswith("Installing Tokenbook") and printed.count("✓") == 9
    assert commit in run(python, "-m", "pip", "freeze", cwd=tmp_path)
    shutil.rmtree(tmp_path / "env")
