import tomllib

from support import ROOT, run_python

PROGRAM = """import sys
from tokenbook.cli import main
try:
    main(["--version"])
finally:
    print(*{"jax", "sphinx", "huggingface_hub", "matplotlib"} & set(sys.modules), file=sys.stderr)
"""


def test_the_version_is_printed_without_loading_anything_slow():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    result = run_python("-c", PROGRAM)
    assert (result.returncode, result.stdout) == (0, f"tokenbook {project['version']}\n")
    assert result.stderr.strip() == ""
