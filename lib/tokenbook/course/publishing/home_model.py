"""The home page's model: the book's trained model, stored small enough to send to a browser.

Its 1.6 million weights would take 3.3 MB in float16, so each matrix is stored in int8, with one
row and one float32 scale for each output. A model folder holds floats, so `tokenbook.load` does
not open this one, and `stored_model` does.
"""

import datetime
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from tokenbook.core.config import ModelConfig
from tokenbook.core.errors import TokenbookError
from tokenbook.core.storage import json_bytes, read_json, replace_files
from tokenbook.course import trained_model
from tokenbook.course.publishing.home_page import MODEL_FOLDER, RECORD_FILE, WEIGHTS_FILE
from tokenbook.inference import LanguageModel
from tokenbook.kernels.quantization import TABLES
from tokenbook.model.splitting import SplitModel, abstract_model
from tokenbook.tokenization import load_tokenizer
from tokenbook.training.batches import token_stream
from tokenbook.training.held_out import bits_per_byte
from tokenbook.workflows.training.run_folder import METRICS_FILE

MAX_BYTES = 3_000_000


def store_model(root: Path) -> None:
    """Store `trained_model()` in the book at `root`, unless these very weights are there."""
    run, folder = trained_model(), root / MODEL_FOLDER
    model, tokenizer = run.lm.model, run.lm.tokenizer
    weights = pack_weights(model)
    files = {WEIGHTS_FILE: weights, **tokenizer.saved_files()}
    old = {path.name: path.read_bytes() for path in folder.glob("*")}
    if RECORD_FILE in old and files.items() <= old.items():
        return
    held_out = token_stream(tokenizer, run.held_out.documents)
    versions = {"float32": model, "stored": unpack_weights(weights, model.config)}
    finished = (run.folder / METRICS_FILE).stat().st_mtime
    record = {
        "generated": "by `tokenbook book --execute 6`. Do not edit.",
        "date": datetime.date.fromtimestamp(finished).isoformat(),
        "jax": jax.__version__,
        **{key: run.metrics[key] for key in ("corpus", "device", "steps", "parameters")},
        "held_out_bits_per_byte": {
            name: round(bits_per_byte(version, tokenizer, held_out), 4)
            for name, version in versions.items()
        },
        "bytes": len(weights),
        "config": asdict(model.config),
    }
    files[RECORD_FILE] = json_bytes(record)
    if (size := sum(map(len, files.values()))) > MAX_BYTES:
        raise TokenbookError(f"The home page's model has {size:,} bytes, over {MAX_BYTES:,}.")
    replace_files(folder, files, [folder / name for name in files if name in old])


def stored_model(root: Path) -> LanguageModel:
    """The model that the home page runs, for the library to run."""
    folder = root / MODEL_FOLDER
    config = ModelConfig(**read_json(folder / RECORD_FILE)["config"])
    model = unpack_weights((folder / WEIGHTS_FILE).read_bytes(), config)
    return LanguageModel(model, load_tokenizer(folder))


def pack_weights(model: SplitModel) -> bytes:
    """A safetensors file. A matrix is `NAME`, as [outputs, inputs], times `NAME.scale`."""
    tensors: dict[str, Any] = {}
    for name, weight in jax.device_get(model.weights).items():
        if weight.ndim == 1:
            tensors[name] = weight
            continue
        rows = weight if name in TABLES else weight.T
        scale = np.abs(rows).max(axis=1, initial=1e-12) / 127
        tensors[name] = (rows / scale[:, None]).round().astype(np.int8, order="C")
        tensors[f"{name}.scale"] = scale
    return safetensors.numpy.save(tensors)


def unpack_weights(data: bytes, config: ModelConfig) -> SplitModel:
    """The reverse of `pack_weights`, in float32."""
    tensors, model = safetensors.numpy.load(data), abstract_model(config)
    weights = {}
    for name in model.weights:
        weight = tensors[name]
        if weight.ndim == 2:
            rows = weight * tensors[f"{name}.scale"][:, None]
            weight = rows if name in TABLES else rows.T
        weights[name] = jax.device_put(weight)
    return replace(model, weights=weights)
