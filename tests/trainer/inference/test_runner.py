"""The fast paths of inference, with graphs that a CPU imitates."""

import warnings

import pytest
import torch

from benchmarks.networks import lively_network
from cpu_graphs import RecordedGraph, imitate_graphs
from trainer.inference import runner
from trainer.runtime.hardware import Hardware
from trainer.training.recipe import resolve_recipe

LONG_JOB = 10_000  # frames: enough for graphs, and too few for compiling


@pytest.fixture(autouse=True)
def _like_a_gpu(monkeypatch):
    imitate_graphs(monkeypatch)
    monkeypatch.setattr(Hardware, "is_gpu", True)
    monkeypatch.setattr(runner, "_GPU_BATCH", 2)
    monkeypatch.setattr(runner, "can_compile", lambda _: False)


@torch.inference_mode()
def outputs(expected_frames, model="depthflow", precision=torch.float32, hook=None, **options):
    """Every batch is encoded before any is decoded, so a replay must not overwrite earlier results."""
    network = lively_network(resolve_recipe(model, {"backbone": "test_resnet", "size": 64, "width": 8}))
    if hook:
        network.flow_encoder.register_forward_hook(hook)
    running = runner.Runner(network, 64, Hardware(torch.device("cpu"), precision, 0), **options)
    running.expect(expected_frames)
    encoded = [running.encode(*pair) for pair in torch.rand(2, 7, 3, 64, 64).split(2, dim=1)]
    logits = [running.decode([[x + step for x in maps] for step in network.clip]) for maps in encoded]
    return encoded, logits, torch.rand(1)  # the caller's random numbers stay as they are


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize(("model", "precision"), [("depthflow", torch.bfloat16), ("tsanet", torch.float32)])
def test_a_long_job_replays_whole_batches_and_gives_the_eager_outputs(model, precision, capsys):
    eager = outputs(0, model, precision)
    assert not RecordedGraph.replays
    assert_same(outputs(LONG_JOB, model, precision), eager)
    assert RecordedGraph.replays == 2 * (1 + 3)  # each half's check, and its whole batches
    assert not capsys.readouterr().err


def test_a_stream_is_captured_once_it_has_lasted(monkeypatch):
    eager = outputs(0)
    monkeypatch.setitem(runner._FRAMES_TO_REPAY, "CUDA graphs", 6)
    assert_same(outputs(0), eager)
    assert RecordedGraph.replays == (1 + 1) + (1 + 3)


def test_validation_and_a_full_card_go_without_graphs(monkeypatch):
    outputs(LONG_JOB, compiles=False)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: 6)
    outputs(LONG_JOB)
    assert not RecordedGraph.replays


def test_a_stale_graph_is_reported_once_and_changes_nothing(monkeypatch, capsys):
    monkeypatch.setattr(RecordedGraph, "replay", lambda _: None)
    assert_same(outputs(LONG_JOB), outputs(0))
    assert capsys.readouterr().err.count("Going on without CUDA graphs: its output differs") == 1


def test_a_network_that_waits_for_the_gpu_is_not_captured(monkeypatch, capsys):
    modes = [None]
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", modes.append)

    def wait(*_):
        if modes[-1] == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)

    assert_same(outputs(LONG_JOB, hook=wait), outputs(0))
    assert "waits for the GPU" in capsys.readouterr().err
    assert not RecordedGraph.replays
