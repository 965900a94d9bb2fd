"""Open a run: its folder, its plan and its text, the same in every process of the job."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import jax
import numpy as np

from tokenbook.core.errors import InputError
from tokenbook.core.storage import PARTIAL_SUFFIX, RUN_FILE
from tokenbook.data.corpus import Corpus
from tokenbook.tokenization.base import CONFIG_FILE, Tokenizer
from tokenbook.training.batches import token_stream
from tokenbook.training.mesh import MeshRequest, make_mesh, mesh_shape
from tokenbook.training.processes import exchange, is_leader, together
from tokenbook.training.writing import writing
from tokenbook.workflows import run_folder
from tokenbook.workflows.plan import Plan, new_plan, new_tokenizer, stored_tokenizer
from tokenbook.workflows.request import READING, TrainRequest

METRICS_FILE = "metrics.json"


@dataclass(frozen=True)
class Run:
    """A plan, and its corpus ready for the model."""

    plan: Plan
    corpus: Corpus
    held_out: Corpus
    tokenizer: Tokenizer
    tokens: np.ndarray

    @cached_property
    def held_out_tokens(self) -> np.ndarray:
        """The held-out text, as the model is scored on it."""
        return token_stream(self.tokenizer, self.held_out.documents)


@contextmanager
def open_run(
    request: TrainRequest, folder: Path | None, resume: bool, mesh: MeshRequest
) -> Iterator[tuple[Path, Run]]:
    """The leader locks the folder, and writes the plan and the tokenizer. The others read them."""
    if resume and folder is None:
        raise InputError("--resume needs --out, the folder of the run to continue.")
    with together():
        shape = mesh_shape(mesh)
    if len(set(exchange(str(shape)))) > 1:
        raise InputError("The processes ask for different meshes. Give each the same --mesh.")
    with ExitStack() as lock:
        with together():
            if is_leader():
                folder, run = _lead(request, folder, resume, mesh, lock)
        folder = _shared(folder or Path())
        with together():
            if not is_leader():
                run = _reopen(request, folder)
        yield folder, run


def _lead(
    request: TrainRequest, folder: Path | None, resume: bool, mesh: MeshRequest, lock: ExitStack
) -> tuple[Path, Run]:
    resuming = bool(resume and folder and (folder / RUN_FILE).exists())
    if folder and not resuming:
        run_folder.check_unused(folder)
    run = _reopen(request, folder) if folder and resuming else _prepare(request, mesh)
    make_mesh(mesh, run.plan.model, run.plan.training.batch_size)  # refuse before any writing
    with writing(folder or run_folder.RUNS):
        folder = folder or run_folder.new_folder(run.corpus.name)
    with writing(folder):
        lock.enter_context(run_folder.claim(folder))
        if not resuming:
            run_folder.check_unused(folder)  # again, now that no one else can be writing
            run.plan.save(folder)
        if not (folder / CONFIG_FILE).exists():
            run.tokenizer.save(folder, overwrite=True)
    return folder, run


def _shared(folder: Path) -> Path:
    """The leader's folder, once every process has seen a new file appear in it."""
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
    tokenizer = stored_tokenizer(plan, folder, training_text)
    return Run(plan, corpus, held_out, tokenizer, token_stream(tokenizer, training_text.documents))
