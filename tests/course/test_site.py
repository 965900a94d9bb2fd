import shutil

import nbformat
import pytest

from support import ROOT
from tokenbook.core import TokenbookError
from tokenbook.course.publishing.site import build_site


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_build_runs_only_what_changed_and_nothing_outside_the_book(tmp_path):
    root, library, log = tmp_path / "root", tmp_path / "library", tmp_path / "log"
    shutil.copytree(ROOT / "book" / "_static", root / "book" / "_static")
    shutil.copy(ROOT / "_config.yml", root)
    toc = "format: jb-book\nroot: book/intro\nchapters:\n- glob: chapters/*\n"
    (root / "book" / "_toc.yml").write_bytes(toc.encode())
    (root / "book" / "intro.md").write_bytes(b"# Start")
    library.mkdir()

    def write(path, mark, link="", **metadata):
        code = nbformat.v4.new_code_cell(f"with open({str(log)!r}, 'a') as f: f.write({mark!r})")
        cells = [nbformat.v4.new_markdown_cell(f"# Title\n{link}"), code]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel} | metadata)
        (root / path).parent.mkdir(exist_ok=True)
        nbformat.write(notebook, root / path)

    def executed(jobs=1):
        log.write_bytes(b"")
        build_site(root, library, jobs)
        return log.read_text("ascii")

    write("chapters/a.ipynb", "a", timed=True)
    write("chapters/b.ipynb", "b"), write("my_env/x.ipynb", "x")
    assert executed() == "ab"
    write("chapters/b.ipynb", "c")
    assert executed() == "c"
    (library / "new.py").touch()
    assert executed(jobs=2) == "ca"  # each once, and the timed one after the rest have ended
    write("chapters/b.ipynb", 1)  # which raises a TypeError
    with pytest.raises(TokenbookError, match=r"b\.ipynb failed"):
        executed(jobs=2)
    write("chapters/b.ipynb", "c", "[broken](absent.md)")
    for _ in range(2):  # the second build, with nothing changed, must fail too
        with pytest.raises(TokenbookError, match="did not build"):
            executed()
