"""Builds on real Dask clusters, in processes of their own."""

import json
import os
import resource
import signal
import socket
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import torch

from commands import build_stills, finish, in_process, own_folders, pipeline, running, spawn, wait_for
from datasets_on_disk import hashes_under, write_stills
from model_files import write_raft_small, write_tiny_dpt
from pipeline.build import cluster
from pipeline.build.distribute import Needs, Task, run_tasks
from pipeline.build.options import BuildOptions
from pipeline.build.plan import hash_inputs
from pipeline.build.shard_tasks import fill_shards

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """A build of 12 shards that lasts a few seconds."""
    root = write_stills(tmp_path_factory.mktemp("stills"), 96, width=1200, height=900)
    return [*own_folders("stills", root), "--depth-from", root / "depth", "--shard-size", 8]


@pytest.fixture(scope="module")
def clean(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("clean")
    spawn("pipeline", *command, "--workers", 1, "--out", out).succeeded("96/96", "sample/s")
    return hashes_under(out)


def wait_for_a_shard(process):
    wait_for(process, "shards/stills/.unfinished/*.receipt")


def workers_of(process):
    return [child for child in psutil.Process(process.pid).children() if "spawn_main" in str(child.cmdline())]


def test_two_workers_give_the_bytes_of_one_listen_on_loopback_and_keep_a_second_build_out(command, clean):
    with running("pipeline", *command, "--workers", 2) as build:
        wait_for_a_shard(build)
        workers = workers_of(build)
        links = [link for own in (psutil.Process(build.pid), *workers) for link in own.net_connections()]
        assert len(workers) == 2
        assert {link.laddr.ip for link in links} == {"127.0.0.1"}
        build.send_signal(signal.SIGSTOP)
        pipeline(*command).refused("Another command", "shards/stills")
        build.send_signal(signal.SIGCONT)
        assert not any("MALLOC_TRIM_THRESHOLD_" in worker.environ() for worker in workers)
        finish(build).succeeded()
    assert hashes_under("shards/stills") == clean


def test_models_give_the_same_bytes_on_any_number_of_workers(stills, videos, tmp_path):
    def one_by_one(jobs, options):  # a single job runs in this process
        return [fill_shards([job], options)[0] for job in jobs]

    raft = ["--flow-model", "raft-small", "--flow-weights", write_raft_small(tmp_path / "raft.safetensors")]
    builds = {
        "depth": [*own_folders("stills", stills), "--depth-model", write_tiny_dpt(tmp_path / "dpt")],
        "flow": [*own_folders("videos", videos), *raft],
    }
    for name, build in builds.items():
        options = ["--shard-size", 4, "--device", "cpu"]
        with patch("pipeline.build.dataset.fill_shards", one_by_one):
            in_process("pipeline.__main__", *build, *options, "--out", f"{name}1").succeeded("Workers: 1")
        spawn("pipeline", *build, *options, "--workers", 2, "--out", f"{name}2").succeeded()
        assert hashes_under(f"{name}1") == hashes_under(f"{name}2")


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_build_goes_on_to_the_bytes_of_a_clean_one(blow, command, clean):
    with running("pipeline", *command, "--workers", 2) as build:
        wait_for_a_shard(build)
        os.killpg(build.pid, blow)
        outcome = finish(build)
    if blow == signal.SIGINT:
        outcome.refused("Interrupted")
    left = {name: sha for name, sha in hashes_under("shards/stills").items() if not name.startswith(".")}
    assert left.items() < clean.items()
    assert "shardset.json" not in left

    assert "12 of 12 shards" not in spawn("pipeline", *command).succeeded().text
    assert hashes_under("shards/stills") == clean


def test_a_build_outlives_a_killed_worker(command, clean):
    with running("pipeline", *command, "--workers", 2) as build:
        wait_for_a_shard(build)
        workers_of(build)[0].kill()
        finish(build).succeeded()
    assert hashes_under("shards/stills") == clean


def test_any_task_runs_and_its_result_is_handed_over_as_it_ends(tmp_path):
    tasks = [Task(lambda device, progress, n=n: (n, device, os.getpid()), samples=n) for n in (1, 3, 2)]
    needs, arrived = Needs(tmp_path, uses_gpu=False, memory=1, less_memory=""), []
    results = run_tasks(tasks, needs, BuildOptions(workers=1), arrived.append)
    assert [result[:2] for result in results] == [(1, "cpu"), (3, "cpu"), (2, "cpu")]
    assert sorted(arrived) == sorted(results)
    assert results[0][2] != os.getpid()


def test_a_single_task_starts_no_worker_unless_memory_is_tight(tmp_path):
    task = Task(lambda device, progress: (os.getpid(), torch.get_num_threads()), samples=1)
    roomy, tight = (Needs(tmp_path, False, memory, less_memory="") for memory in (1, 10**15))
    assert run_tasks([task], roomy, BuildOptions()) == [(os.getpid(), 1)]
    assert run_tasks([task], tight, BuildOptions())[0][0] != os.getpid()


def test_workers_start_while_a_new_set_is_planned_and_change_no_byte(stills, monkeypatch):
    def hash_once_a_worker_runs(*arguments):
        while not workers_of(psutil.Process()):
            time.sleep(0.01)
        return hash_inputs(*arguments)

    build_stills(stills, "--shard-size", 4, out="plain").succeeded()
    monkeypatch.setattr("pipeline.build.shard_tasks._WORTH_A_HEAD_START", 1)
    command = [*own_folders("stills", stills), "--depth-from", stills / "depth", "--shard-size", 4]
    with patch("pipeline.build.dataset.hash_inputs", hash_once_a_worker_runs):
        outcome = in_process("pipeline.__main__", *command, "--workers", 1, "--out", "set").succeeded()
    assert outcome.text.count("Workers:") == 1 and not workers_of(psutil.Process())
    assert hashes_under("set") == hashes_under("plain")
    assert "Workers:" not in in_process("pipeline.__main__", *command, "--out", "set").succeeded().text


def limited(kind, most):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (most, most))}


def test_a_full_disk_is_explained_and_leaves_no_partial_shard(command):
    spawn("pipeline", *command, **limited(resource.RLIMIT_FSIZE, 10**6)).refused("Free some space")
    assert not list(Path("shards").rglob("*.tar"))


def test_a_worker_short_of_memory_fails_and_does_not_pause(command):
    # Dask takes this limit for the machine's memory, and importing torch alone needs more.
    outcome = spawn("pipeline", *command, **limited(resource.RLIMIT_RSS, 250 * 10**6))
    outcome.refused("Workers: 1,", "lack of memory", "--workers")


@contextmanager
def own_cluster(workers, *worker_options):
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    file = ["--scheduler-file", "scheduler.json"]
    with ExitStack() as stack:
        scheduler = stack.enter_context(running("dask", "scheduler", *local, "--port", 0, *file))
        wait_for(scheduler, "scheduler.json")
        worker = ["dask", "worker", *local, *file, "--nthreads", 1, *worker_options]
        started = [stack.enter_context(running(*worker)) for _ in range(workers)]
        yield json.loads(Path("scheduler.json").read_text())["address"], started


def test_a_joined_cluster_gives_the_same_bytes_though_a_worker_is_killed_halfway(command, clean):
    with own_cluster(2) as (address, workers), running("pipeline", *command, "--scheduler", address) as build:
        scratch = Path("shards/stills/.unfinished")
        # Two drafts mean that each worker is inside a shard.
        while len(list(scratch.glob("*.receipt"))) < 3 or len(list(scratch.glob(".*.draft"))) < 2:
            assert build.poll() is None, finish(build).text
            time.sleep(0.01)
        os.killpg(workers[0].pid, signal.SIGKILL)
        finish(build).succeeded()
    assert hashes_under("shards/stills") == clean


def test_a_joined_worker_short_of_memory_does_not_pause_either(command):
    with own_cluster(1, "--memory-limit", "250MB") as (address, _):
        spawn("pipeline", *command, "--scheduler", address).refused("lack of memory")


def test_a_scheduler_that_does_not_answer_is_explained(command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        spawn("pipeline", *command, "--scheduler", address).refused(f"No Dask scheduler answers at {address}")


@pytest.mark.parametrize(
    ("devices", "free", "workers"),
    [(["cpu"], 100, 8), (["cpu"], 10, 3), (["cpu"], 1, 1)],
)
def test_one_worker_for_each_core_that_memory_allows(devices, free, workers, monkeypatch):
    monkeypatch.setattr(cluster, "CPU_COUNT", 8)
    monkeypatch.setattr(cluster, "free_memory", lambda: free)
    assert cluster.count_workers(devices, memory_each=3) == workers
