"""The first release, out of the git history."""

import io
import re
import subprocess
import zipfile

import pytest

from support import ROOT

RELEASE = "32ef15c"


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, check=False)


def unpack_release(folder):
    archive = git("archive", "--format=zip", RELEASE)
    if (
        archive.returncode
        and git("rev-parse", "--is-shallow-repository").stdout.strip() != b"false"
    ):
        pytest.skip(f"NOT TESTED: this clone lacks {RELEASE}. Run: git fetch --unshallow")
    assert not archive.returncode, archive.stderr
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    return folder


def api_modules(root):
    """The packages whose `__all__` the API reference of a checkout shows."""
    page = (root / "book/manual/api.md").read_text("utf-8")
    return ["tokenbook", *re.findall(r"automodule:: (\S+)", page)]
