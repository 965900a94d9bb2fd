"""A run's folder: lock it, start or reopen the run in it, and remember the last that finished."""

import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path

import filelock
import jax
import numpy as np

from tokenbook.core.errors import InputError, warn
from tokenbook.core.storage import PARTIAL_SUFFIX, RUN_FILE, read_json, state_folder, write_json
from tokenbook.data.corpus import Corpus
from tokenbook.tokenization.base import Tokenizer
from tokenbook.tokenization.loading import load_tokenizer
from tokenbook.tokenization.settings import CONFIG_FILE
from tokenbook.training.batches import token_stream
from tokenbook.training.parallel.mesh import MeshRequest, make_mesh, mesh_shape
from tokenbook.training.parallel.processes import exchange, is_leader, together
from tokenbook.training.writing import writing
from tokenbook.workflows.training.plan import READING, Plan, TrainRequest, new_plan, new_tokenizer

RUNS = Path("runs")
METRICS_FILE = "metrics.json"
_LOCK_FILE = ".lock"
_LAST_MODEL = "last_model.json"


@dataclass(frozen=True)
class Run:
    """A plan, and its corpus, split and tokenized."""

    plan: Plan
    corpus: Corpus
    held_out: Corpus
    tokenizer: Tokenizer
    tokens: np.ndarray

    @cached_property
    def held_out_tokens(self) -> np.ndarray:
        """The held-out text as token ids."""
        return token_stream(self.tokenizer, self.held_out.documents)


@contextmanager
def open_run(
    request: TrainRequest, folder: Path | None, resume: bool, mesh: MeshRequest
) -> Iterator[tuple[Path, Run]]:
    """Start or resume a run. The leader locks the folder and writes it, and the others read it."""
    if resume and folder is None:
        raise InputError("--resume needs --out, the folder of the run to continue.")
    with together():
        shape = mesh_shape(mesh)
    if len(set(exchange(str(shape)))) > 1:
        raise InputError("The processes ask for different meshes. Give each the same --mesh.")
    with ExitStack() as lock:
        with together():
            if is_leader():
                folder, run = _open_as_leader(request, folder, resume, mesh, lock)
        folder = _shared(folder or Path())
        with together():
            if not is_leader():
                run = _reopen(request, folder)
        yield folder, run


def _open_as_leader(
    request: TrainRequest, folder: Path | None, resume: bool, mesh: MeshRequest, lock: ExitStack
) -> tuple[Path, Run]:
    resuming = bool(resume and folder and (folder / RUN_FILE).exists())
    if folder and not resuming:
        check_unused(folder)
    run = _reopen(request, folder) if folder and resuming else _prepare(request, mesh)
    make_mesh(mesh, run.plan.model, run.plan.training.batch_size)  # refuse before any writing
    with writing(folder or RUNS):
        folder = folder or new_folder(run.corpus.name)
    with writing(folder):
        lock.enter_context(claim(folder))
        if not resuming:
            check_unused(folder)  # again, now that no one else can be writing
            run.plan.save(folder)
        if not (folder / CONFIG_FILE).exists():
            run.tokenizer.save(folder, overwrite=True)
    return folder, run


def _prepare(request: TrainRequest, mesh: MeshRequest) -> Run:
    for name in READING:
        if getattr(request, name) and not request.paths:
            raise InputError(f"--{name} says how to read your own files, and none is named.")
    request, corpus = request.read()
    training_text, held_out = corpus.split()
    request, tokenizer = new_tokenizer(request, training_text)
    tokens = token_stream(tokenizer, training_text.documents)
    plan = new_plan(request, corpus, tokenizer.vocab_size, len(tokens), mesh_shape(mesh)[0])
    return Run(plan, corpus, held_out, tokenizer, tokens)


def _reopen(request: TrainRequest, folder: Path) -> Run:
    plan = Plan.resume(folder, request)
    _, corpus = plan.request.read()
    plan.check_text(corpus)
    training_text, held_out = corpus.split()
    if (folder / CONFIG_FILE).exists():
        tokenizer = load_tokenizer(folder)
    else:  # the run stopped before it was saved, and training it again gives the same one
        _, tokenizer = new_tokenizer(plan.request, training_text)
    return Run(plan, corpus, held_out, tokenizer, token_stream(tokenizer, training_text.documents))


def check_unused(folder: Path) -> None:
    """Refuse a folder that holds anything but a lock and unfinished writes."""
    if (folder / RUN_FILE).exists():
        raise InputError(
            f"{folder} holds a run. Add --resume to continue it, or choose another --out."
        )
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. --out takes a new or empty folder.")
    if any(p.name != _LOCK_FILE and p.suffix != PARTIAL_SUFFIX for p in folder.glob("*")):
        raise InputError(f"{folder} is not empty and holds no run. Choose a new or empty folder.")


def new_folder(name: str) -> Path:
    """Make a folder under ./runs that no other run has."""
    label = re.sub(r"[^\w-]+", "-", name)[:40].strip("-") or "text"
    stem = f"{label}-{datetime.now():%Y%m%d-%H%M%S}"
    RUNS.mkdir(exist_ok=True)
    folder, attempt = RUNS / stem, 1
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            attempt += 1
            folder = RUNS / f"{stem}-{attempt}"


def claim(folder: Path) -> filelock.AcquireReturnProxy:
    """Lock `folder` for a `with` block. The system releases the lock if this process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(folder / _LOCK_FILE).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another process is training in {folder}.") from None


def _shared(folder: Path) -> Path:
    """Check that every process sees the leader's folder, by a marker file, and return it."""
    if jax.process_count() == 1:
        return folder
    mark = Path(exchange(str(folder.absolute() / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"))[0])
    with together(), writing(folder):
        if is_leader():
            mark.touch()
    try:
        with together():
            if not mark.exists():
                raise InputError(
                    f"{mark.parent} is not the folder that process 0 writes. "
                    "--out must be on storage that every machine mounts at the same path."
                )
    finally:
        if is_leader():
            mark.unlink()
    return folder if is_leader() else mark.parent


def remember_model(folder: Path) -> None:
    """Make `folder` the model that `tokenbook generate` uses by default."""
    try:
        write_json(state_folder() / _LAST_MODEL, {"folder": str(folder.resolve())})
    except OSError as error:
        warn(f"The model is saved, but generate will need --model to find it: {error}")


def last_model() -> Path:
    """The folder of the last model that finished training."""
    record = state_folder() / _LAST_MODEL
    if not record.exists():
        raise InputError("No model has been trained yet. Run tokenbook train, or give --model.")
    folder = Path(str(read_json(record).get("folder")))
    if not folder.is_dir():
        raise InputError(f"The last model trained was in {folder}, which is gone. Give --model.")
    return folder
