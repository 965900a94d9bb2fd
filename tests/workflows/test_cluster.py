"""Jobs of several processes. Every coordinator is on loopback, and detection is never run."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import jax
import pytest

from tokenbook.core import InputError
from tokenbook.training.checkpoints import saved_steps
from tokenbook.training.parallel import processes
from tokenbook.workflows import TrainRequest, train
from tokenbook.workflows.training import run_folder
from tokenbook.workflows.training.cluster import Cluster

LOST = "Error: Another process of this job has died"


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def initialize(monkeypatch):
    """The calls that would have gone to JAX."""
    calls = []
    monkeypatch.delenv("JAX_COORDINATOR_BIND_ADDRESS", raising=False)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.append((a, k)))
    return calls


def test_flags_turn_detection_off_and_listen_only_where_they_say(initialize):
    address = free_address()
    Cluster(address, 2, 0, peer_timeout=7).join()
    [(arguments, options)] = initialize
    assert arguments == (address, 2, 0) and options["cluster_detection_method"] == "deactivate"
    assert options["coordinator_bind_address"] == address
    assert options["heartbeat_timeout_seconds"] == options["initialization_timeout"] == 7


def test_with_no_flags_jax_detects_the_cluster_or_we_name_the_flags(initialize, monkeypatch):
    Cluster().join()
    [(arguments, options)] = initialize
    assert arguments == (None, None, None) and options["cluster_detection_method"] is None

    def nothing_found(*_, **__):
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", nothing_found)
    with pytest.raises(InputError, match=r"No cluster was detected.*--coordinator"):
        Cluster().join()


def test_a_port_in_use_is_refused(initialize):
    with socket.create_server(("127.0.0.1", 0)) as server:
        cluster = Cluster(f"127.0.0.1:{server.getsockname()[1]}", 2, 0)
        with pytest.raises(InputError, match="cannot listen"):
            cluster.join()
    assert not initialize


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("127.0.0.1:9", 2), "Give all of"),
        ((None, 2, 0), "Give all of"),
        (("127.0.0.1", 2, 0), "HOST:PORT"),
        (("127.0.0.1:70000", 2, 0), "HOST:PORT"),
        (("127.0.0.1:9", 2, 2), "from 0 to 1"),
        (("127.0.0.1:9", 0, 0), "--processes"),
        ((None, None, None, 0), "--peer-timeout"),
    ],
)
def test_unusable_flags_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Cluster(*settings)


def test_a_mesh_that_does_not_fit_leaves_no_folder(text_file, tmp_path):
    with pytest.raises(InputError, match="takes 999 devices"):
        train(TrainRequest(paths=(str(text_file),)), tmp_path / "run", mesh="data=999")
    assert not (tmp_path / "run").exists()


def test_a_process_that_cannot_see_the_leaders_new_file_is_refused(finished_run, monkeypatch):
    """As on a machine whose own disk has a copy of the run at the same path."""
    heard = iter([["(1, 1)"] * 2, [str(finished_run.folder / ".new.partial"), ""]])
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(run_folder, "is_leader", lambda: False)
    monkeypatch.setattr(run_folder, "exchange", lambda _: next(heard))
    monkeypatch.setattr(processes, "exchange", lambda message: ["", message])
    with pytest.raises(InputError, match="every machine mounts"):
        train(out=finished_run.folder, resume=True)


@pytest.fixture
def launch(text_file):
    """Start a job of two processes with one device each, which split every layer between them."""

    def end(process):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)

    def start(out, *flags, last=()):
        command = [sys.executable, "-m", "tokenbook", "train", text_file, "--out", out, "--json"]
        command += ["--size=micro", "--vocab-size=320", "--steps=30", "--checkpoint-every=6"]
        command += ["--mesh=tensor=2", f"--coordinator={free_address()}", "--processes=2", *flags]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        options["env"] = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
        options["env"].pop("JAX_COMPILATION_CACHE_DIR", None)  # which a job goes without
        options["env"]["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # so compile in haste
        job = []
        for own in ["--process-id=0"], ["--process-id=1", *last]:
            job.append(subprocess.Popen(command + own, start_new_session=True, **options))
            stack.enter_context(job[-1])
            stack.callback(end, job[-1])
        return job

    with ExitStack() as stack:
        yield start


def finish(process):
    out, err = process.communicate(timeout=240)
    return process.returncode, out, err


def wait_for(sign, process):
    assert any(line.startswith(sign) for line in process.stderr)


@pytest.mark.slow
def test_two_processes_lose_each_in_turn_and_end_as_if_unbroken(launch, text_file, tmp_path):
    (status, out, err), follower = map(finish, launch(tmp_path / "unbroken"))
    assert status == 0 and follower == (0, "", ""), err
    unbroken = json.loads(out)
    assert (unbroken["processes"], unbroken["mesh"]) == (2, {"data": 1, "tensor": 2})
    for process in 0, 1:
        assert any((tmp_path / f"unbroken/checkpoints/30/state/ocdbt.process_{process}").iterdir())

    broken = tmp_path / "broken"
    for victim, step in (1, 9), (0, 18):  # the second dies as a checkpoint is about to be written
        job = launch(broken, "--resume")
        wait_for(f"step {step} ", job[0])
        job[victim].kill()
        status, _, err = finish(job[1 - victim])
        assert status == 1 and err.splitlines()[-1].startswith(LOST), err
        assert "Traceback" not in err and "stack trace" not in err
        assert 6 <= saved_steps(broken / "checkpoints")[-1] < 30

    (status, out, err), follower = map(finish, launch(broken, "--resume"))
    assert status == 0 and follower == (0, "", "") and "Resuming from step" in err, err
    assert json.loads(out)["val_bits_per_byte"] == unbroken["val_bits_per_byte"]
    weights = {
        (tmp_path / run / "model.safetensors").read_bytes() for run in ("broken", "unbroken")
    }
    assert len(weights) == 1

    # One device agrees: from the start, and from the checkpoint that two processes wrote.
    settings = {"size": "micro", "vocab_size": 320, "steps": 30, "checkpoint_every": 6}
    alone = train(TrainRequest(paths=(str(text_file),), **settings), tmp_path / "alone")
    (broken / "metrics.json").unlink()
    (broken / "checkpoints/30").rename(tmp_path / "30")
    for run in alone, train(out=broken, resume=True):
        score = run.metrics["val_bits_per_byte"]
        assert score == pytest.approx(unbroken["val_bits_per_byte"], rel=1e-3)


@pytest.mark.slow
def test_a_mistake_in_one_process_ends_both_with_its_message(launch, tmp_path):
    leader, follower = map(finish, launch(tmp_path, last=["--steps=31"]))
    assert leader[0] == follower[0] == 1
    assert "Error: Process 1 cannot go on. This run began with --steps 30" in leader[2]
    assert follower[2].startswith("Error: This run began with --steps 30")
    assert LOST not in leader[2] + follower[2]


@pytest.mark.slow
def test_a_frozen_process_ends_the_other(launch, tmp_path):
    leader, follower = launch(tmp_path, "--peer-timeout=8")
    wait_for("Folder", leader)
    os.killpg(follower.pid, signal.SIGSTOP)  # its connections stay open, as on a machine that hangs
    status, _, err = finish(leader)
    assert status == 1 and LOST in err and "heartbeat" in err, err
