"""Execute several chapters at once, into the cache in which the book's build then finds them."""

import itertools
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import nbformat
from jupyter_cache import get_cache
from jupyter_cache.base import CacheBundleIn, JupyterCacheAbstract
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

from tokenbook.core.cores import take_share_of_cores
from tokenbook.core.errors import TokenbookError

CELL_SECONDS = 1800  # a cell may be training a model on a single core


def execute_untimed(root: Path, jobs: int, environment: Mapping[str, str]) -> None:
    """Run the chapters that need it, `jobs` at a time, each on its share of the cores.

    A chapter with `"timed": true` in its metadata measures the machine, and is left to run alone.
    """
    cache = get_cache(root / "_build" / ".jupyter_cache")
    due = [path for path in sorted(root.glob("chapters/*.ipynb")) if _is_due(path, cache)]
    jobs, shares, failures = max(1, min(jobs, len(due))), itertools.count(), []
    pool = ThreadPoolExecutor(jobs, initializer=lambda: take_share_of_cores(next(shares), jobs))
    try:
        running = {pool.submit(_execute, path, environment): path for path in due}
        for finished in as_completed(running):
            name = running[finished].name
            try:
                result = finished.result()
            except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
                print(f"{name} failed:\n{error}", file=sys.stderr)
                failures.append(name)
            else:
                cache.cache_notebook_bundle(result, check_validity=False, overwrite=True)
                print(f"{name}: {result.data['execution_seconds']:.0f} s", file=sys.stderr)
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl+C starts no further chapter
    if failures:
        raise TokenbookError(f"The book did not build: {', '.join(sorted(failures))} failed.")


def _is_due(path: Path, cache: JupyterCacheAbstract) -> bool:
    notebook = nbformat.read(path, 4)
    try:
        cache.match_cache_notebook(notebook)
    except KeyError:
        return not notebook.metadata.get("timed")
    return False


def _execute(path: Path, environment: Mapping[str, str]) -> CacheBundleIn:
    notebook, start = nbformat.read(path, 4), time.monotonic()
    client = NotebookClient(notebook, timeout=CELL_SECONDS, record_timing=False)
    client.execute(cwd=path.parent, env=dict(environment))
    return CacheBundleIn(notebook, str(path), data={"execution_seconds": time.monotonic() - start})
