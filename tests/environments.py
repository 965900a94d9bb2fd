"""Run commands and notebooks in another Python than the tests'."""

import subprocess

import nbformat
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec
from nbclient import NotebookClient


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
