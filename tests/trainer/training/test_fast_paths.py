"""Compiled steps with the real compiler and a GPU's precision, and what a run does when a fast path fails."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.networks import lively_network
from commands import EVERY_SETTING, evaluate, finish, fit, in_process
from cpu_graphs import RecordedGraph, imitate_graphs
from datasets_on_disk import distance, sliding
from pipeline.flow.maker import numbered
from runs import assert_close_weights, log_of
from streams import stream_of
from trainer.checkpoints.checkpoint import load_checkpoint
from trainer.inference import runner
from trainer.inference.segment import segment
from trainer.models.cbam import Cbam
from trainer.runtime.compiling import compile_network
from trainer.runtime.hardware import Hardware
from trainer.training import fast_paths
from trainer.training.recipe import resolve_recipe
from trainer.training.step import ForwardBackward
from vits import save_vit


@pytest.fixture(autouse=True)
def _nothing_compiled_yet():
    yield
    torch.compiler.reset()


def gradients_of(module):
    return torch.cat([weight.grad.flatten() for weight in module.parameters()])


@pytest.mark.slow
def test_cbam_has_eager_gradients_under_inductors_defaults_in_bfloat16():
    torch.manual_seed(0)
    cbam, x, gradients = Cbam(32), torch.randn(2, 32, 16, 16), []
    for forward in (cbam, torch.compile(cbam)):
        cbam.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            forward(x).float().square().mean().backward()
        gradients.append(gradients_of(cbam))
    assert torch.dist(*gradients) < 0.05 * gradients[0].norm()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["depthflow", "tsanet"])
def test_inductor_in_bfloat16_gives_eager_gradients_and_the_loss_falls(model, sets):
    options = ["--model", model, "--freeze-batch-norm", "--lr", 2e-3, "--steps", 60]
    outcome = fit(sets / "stills", *options, "--compile", "--precision", "bfloat16")
    outcome.succeeded("cpu, bfloat16", "Using torch.compile")
    first, *_, last = (line["loss"] for line in log_of("run"))
    assert last < 0.75 * first

    # The same shapes, so nothing compiles again.
    settings = {"backbone": "test_resnet", "size": 64, "width": 8, "batch_size": 2}
    recipe, hardware = resolve_recipe(model, settings), Hardware.choose("cpu", 0, "bfloat16")
    network, gradients = hardware.place(lively_network(recipe)), []
    for layer in network.modules():
        layer.training = not isinstance(layer, torch.nn.BatchNorm2d)
    batch = stream_of(sets / "mixed", sizes=[64], clip=network.clip).batch(0, range(2))
    for each in (network, compile_network(network)):
        ForwardBackward(each, recipe, hardware)(batch, torch.tensor(1.0))
        gradients.append(gradients_of(network))
    assert 0 < torch.dist(*gradients) < 0.05 * gradients[0].norm()


@pytest.mark.slow
def test_a_vit_passes_the_check_under_inductor_in_bfloat16(sets):
    save_vit("vit", num_hidden_layers=1)
    options = [*EVERY_SETTING, "--freeze-batch-norm", "--compile", "--precision", "bfloat16"]
    fit(sets / "stills", *options).succeeded("Using torch.compile")


@pytest.fixture
def compile_with(monkeypatch):
    """Traces as usual, and hands each graph to another backend, which is quicker and can be made to fail."""
    compile_ = torch.compile

    def use(backend):
        monkeypatch.setattr(
            torch, "compile", partial(compile_, backend=lambda graph, *_, **__: backend(graph))
        )

    return use


def failing(graph):
    raise OSError("no compiler")


def changing(change):
    """A backend whose graphs pass each output through `change`."""
    return lambda graph: lambda *inputs: tuple(map(change, graph(*inputs)))


def with_gradient(factor):
    def change(output):
        if output.requires_grad:
            output.register_hook(lambda gradient: gradient * factor)
        return output

    return changing(change)


def assert_same_state(one, other):
    ours, theirs = (load_file(f"{run}/resume.safetensors") for run in (one, other))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        (failing, "no compiler"),
        (with_gradient(float("nan")), "is not finite"),
        (with_gradient(0.0), "differs from eager code's"),
        (changing(lambda output: 1.5 * output), "differs from eager code's"),
    ],
    ids=["fails", "NaN gradients", "no gradients", "wrong outputs"],
)
def test_a_faulty_compiler_is_named_and_changes_nothing_in_a_resumed_run(backend, reason, sets, compile_with):
    fit(sets / "mixed", "--steps", 2).succeeded()
    shutil.copytree("run", "eager")
    fit(sets / "mixed", "--steps", 5, out="eager").succeeded()
    compile_with(backend)
    outcome = fit(sets / "mixed", "--steps", 5, "--compile").succeeded()
    (line,) = [
        line for line in outcome.text.splitlines() if line.startswith("Training without torch.compile")
    ]
    assert reason in line
    assert_same_state("run", "eager")


@pytest.mark.slow
def test_both_encoders_share_a_graph_and_a_check_that_passes_changes_nothing(sets, compile_with):
    graphs = []
    compile_with(lambda graph: graphs.append(graph) or graph)
    options = ["--backbone", "mit-b0", "--save-every", 2, "--lr", 1e-3]  # it drops paths at random
    fit(sets / "mixed", *options, "--steps", 6, out="eager").succeeded()
    for steps, way in ((2, "--no-compile"), (4, "--compile"), (6, "--no-compile")):
        fit(sets / "mixed", *options, "--steps", steps, way).succeeded()
    assert_same_state("run", "eager")
    assert len(graphs) == 2


@pytest.mark.parametrize(
    ("recipe", "steps", "seconds", "compiles"),
    [
        ("quick", 4500, 0.05, False),  # on an H100
        ("quick", 4500, 0.4, True),  # on a small card
        ("depthflow", 64_000, 0.15, True),
        ("tsanet", 256_000, 0.13, True),
        ("tsanet", 5000, 0.13, False),  # it has four sizes
    ],
)
def test_compiling_must_repay_its_time(recipe, steps, seconds, compiles, monkeypatch):
    monkeypatch.setattr(fast_paths, "can_compile", lambda _: True)
    assert fast_paths.gains_by_compiling(resolve_recipe(recipe, {}), steps, None, seconds) == compiles


def test_a_run_times_its_steps_to_choose_and_that_changes_nothing(sets, monkeypatch):
    fit(sets / "mixed", out="eager").succeeded()
    monkeypatch.setattr(fast_paths, "can_compile", lambda _: True)
    monkeypatch.setattr(fast_paths, "compile_network", lambda network: network)
    assert "ompil" not in fit(sets / "mixed", out="short").succeeded().text
    monkeypatch.setattr(fast_paths, "_COMPILING_SECONDS", 1e-9)
    fit(sets / "mixed", out="long").succeeded("Using torch.compile")
    assert "ompil" not in fit(sets / "mixed", "--no-compile").succeeded().text
    for run in ("short", "long"):
        assert_same_state(run, "eager")


def test_replayed_steps_of_two_sizes_are_the_eager_steps(sets, monkeypatch):
    Path("sizes.toml").write_text(
        'backbone = "test_resnet"\npretrained = false\nsize = [64, 72]\nwidth = 8\nbatch_size = 2\nsteps = 5'
    )
    command = ["trainer.fit", "--shards", sets / "mixed", "--recipe", "sizes.toml", "--device", "cpu"]
    in_process(*command, "--out", "eager").succeeded()
    imitate_graphs(monkeypatch)
    monkeypatch.setattr(fast_paths, "can_capture", lambda *_: True)
    in_process(*command, "--out", "run").succeeded("Using CUDA graphs")
    assert RecordedGraph.replays == 2 + 5
    assert_same_state("run", "eager")


def test_a_capture_that_fails_or_is_stale_is_named_and_changes_nothing(sets, monkeypatch):
    def stale(step, network, examples):
        return lambda batch, scale: step(type(batch)(torch.zeros_like(batch.pixels)), scale)

    fit(sets / "mixed", out="eager").succeeded()
    monkeypatch.setattr(fast_paths, "can_capture", lambda *_: True)
    fit(sets / "mixed", out="failed").succeeded("Training without CUDA graphs")  # a CPU has none
    monkeypatch.setattr(fast_paths, "CapturedStep", stale)
    fit(sets / "mixed", out="stale").succeeded("Training without CUDA graphs", "differs")
    for run in ("failed", "stale"):
        assert_same_state(run, "eager")


@pytest.mark.slow
def test_ranks_share_compiled_gradients_or_all_go_without(sets, torchrun, tmp_path, monkeypatch):
    options = ["--steps", 3, "--freeze-batch-norm", "--batch-size", 4]
    fit(sets / "mixed", *options, out="alone").succeeded()
    (tmp_path / "sitecustomize.py").write_text(
        "import functools, os, torch\n"
        "def backend(graph, *_, **__):\n"
        "    assert os.environ['RANK'] != os.environ['BROKEN'], 'no compiler here'\n"
        "    return graph\n"
        "torch.compile = functools.partial(torch.compile, backend=backend)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    for broken, said in (("none", "Using torch.compile"), ("1", "no compiler here")):
        monkeypatch.setenv("BROKEN", broken)
        with torchrun(sets / "mixed", *options, "--compile") as process:
            finish(process).succeeded(said)
        assert_close_weights("run", "alone")
        shutil.rmtree("run")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "said"),
    [(lambda graph: graph, None), (failing, "no compiler"), (changing(torch.neg), "its output differs")],
    ids=["sound", "fails", "wrong"],
)
def test_a_long_stream_is_compiled_once_it_has_lasted_and_checked(
    backend, said, learnt, compile_with, monkeypatch, capsys
):
    frames = [(frame, frame.rgb, frame.rgb) for frame in numbered(sliding(0, 11))]

    def margins():
        running = runner.Runner(load_checkpoint(learnt)[0], 64, Hardware.choose("cpu", 0))
        running.batch_size = 2
        return [prediction.margin for _, prediction in segment(running, frames)]

    expected, graphs = margins(), []
    compile_with(lambda graph: graphs.append(graph) or backend(graph))
    monkeypatch.setattr(runner, "can_compile", lambda hardware: True)
    margins()
    assert not graphs
    monkeypatch.setitem(runner._FRAMES_TO_REPAY, "torch.compile", 4)
    assert distance(margins(), expected).max() < 1e-5
    printed = capsys.readouterr().err
    assert said in printed if said else len(graphs) == 2 and "without" not in printed


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_evaluate_in_half_precision_scores_as_float32_does(precision, learnt, sets):
    def score(*options):
        command = ["--checkpoint", learnt, "--shards", sets / "stills", "--allow-overlap", "--json", "s.json"]
        evaluate(*command, *options).succeeded()
        return json.loads(Path("s.json").read_text())["J_mean"]

    assert score("--precision", precision) == pytest.approx(score(), abs=0.01)
    assert score("--precision", "float32") == score() > 0.5
