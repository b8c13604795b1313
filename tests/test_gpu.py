"""The GPU path against the CPU's. These need no network and nothing outside the checkout."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.networks import dpt_hybrid, lively_network
from commands import evaluate, fit, own_folders, spawn
from datasets_on_disk import distance, pixels, samples_of, sliding, texture
from pipeline.common.devices import describe_gpu, find_devices
from pipeline.common.errors import UserError
from pipeline.common.transfer import to_device
from pipeline.estimators import depth_model, flow_model
from pipeline.estimators.protocols import FramePair
from pipeline.estimators.ptlflow_weights import architecture_of
from pipeline.flow.batched import flow_pictures, stored_depths
from pipeline.flow.maker import numbered
from streams import stream_of
from trainer.checkpoints.architecture import Architecture
from trainer.checkpoints.networks import random_network
from trainer.data.augment import augment
from trainer.data.augmentation import Augmentation
from trainer.data.batch import Batch
from trainer.data.loader import load_batches
from trainer.inference import Segmenter
from trainer.inference.runner import Runner
from trainer.inference.segment import segment
from trainer.models.depthflow import Decoder
from trainer.runtime.distributed import Distributed
from trainer.runtime.hardware import Hardware
from trainer.training import fast_paths
from trainer.training.initial_weights import InitialWeights
from trainer.training.learner import Learner
from trainer.training.recipe import resolve_recipe
from vits import save_vit

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.fixture
def gpu():
    torch.manual_seed(0)
    return Hardware.choose("cuda", 0)


@pytest.mark.parametrize(
    ("model", "backbone", "way", "said"),
    [
        ("depthflow", "resnet10t", ["--compile"], ["Using torch.compile", "Using CUDA graphs"]),
        ("depthflow", "mit-b0", ["--micro-batch", 4], ["bfloat16"]),
        ("tsanet", "resnet18", ["--precision", "float16"], ["Using CUDA graphs", " float16"]),
    ],
)
def test_mixed_precision_learns_across_a_resume_and_scores_alike_on_the_cpu(model, backbone, way, said, sets):
    network = ["--model", model, "--backbone", backbone, "--width", 32, "--no-freeze-batch-norm"]
    options = [*network, "--batch-size", 8, "--lr", 1e-3, "--device", "auto", *way]
    for steps in (150, 300):
        fit(sets / "stills", *options, "--steps", steps).succeeded("cuda:0", *said)
    scores = {}
    for device in ("cpu", "cuda"):
        command = ["--checkpoint", "run", "--shards", sets / "stills", "--allow-overlap", "--json", device]
        evaluate(*command, "--device", device).succeeded()
        scores[device] = json.loads(Path(device).read_text())["J_mean"]
    assert scores["cuda"] > 0.7
    assert scores["cuda"] == pytest.approx(scores["cpu"], abs=0.005)


def learner_on(gpu, sets, model="depthflow", backbone="mit-b0"):
    settings = {"backbone": backbone, "size": [64, 96], "width": 8, "batch_size": 4, "lr": 1e-4}
    if model == "quick":
        save_vit("vit")
        settings |= {"vit": "vit", "steps": 12, "warmup_steps": 3, "weight_decay": 0.1}
        settings |= {"zoom": 1.5, "shift": 0.1, "colour_jitter": 0.3, "turn_flow": 180}
    recipe = resolve_recipe(model, settings | {"pretrained": False})
    learner = Learner(InitialWeights().network(recipe), recipe, gpu, Distributed())
    stream = stream_of(
        sets / "mixed", sizes=recipe.size, clip=learner.network.clip, augmentation=recipe.augment
    )
    learner.prepare(stream, compiled=False)
    return learner, stream


def weights_of(learner):
    return torch.cat([weight.detach().flatten() for weight in learner.network.parameters()])


def losses_of(learner, stream, gpu, steps=12):
    with load_batches(gpu, stream, range(steps), Distributed()) as batches:
        return torch.stack([learner.train_step(batch).loss for batch in batches]).tolist()


@pytest.mark.parametrize(
    ("model", "backbone"), [("depthflow", "mit-b0"), ("tsanet", "resnet10t"), ("quick", "resnet10t")]
)
def test_captured_steps_of_two_sizes_are_the_eager_steps(model, backbone, sets, gpu, monkeypatch, capsys):
    exact = replace(gpu, precision=torch.float32)
    captured, stream = learner_on(exact, sets, model, backbone)
    assert "Using CUDA graphs" in capsys.readouterr().err
    monkeypatch.setattr(fast_paths, "can_capture", lambda *_: False)
    eager, _ = learner_on(exact, sets, model, backbone)
    start = weights_of(eager)
    assert losses_of(captured, stream, exact) == pytest.approx(losses_of(eager, stream, exact), rel=1e-3)
    ours, theirs = weights_of(captured), weights_of(eager)
    assert (ours - theirs).norm() < 0.1 * (theirs - start).norm()


@pytest.mark.parametrize("fault", ["waits", "breaks the capture", "fails in the capture", "replays wrongly"])
def test_a_step_that_cannot_be_captured_trains_eagerly(fault, sets, gpu, monkeypatch, capsys):
    predict = Decoder.forward

    def faulty(decoder, features):
        logits, capturing = predict(decoder, features), torch.cuda.is_current_stream_capturing()
        if fault == "waits" or (capturing and fault == "breaks the capture"):
            logits.sum().item()
        if capturing and fault == "fails in the capture":
            raise torch.OutOfMemoryError("injected")
        return -logits if capturing else logits

    with monkeypatch.context() as patch:
        patch.setattr(Decoder, "forward", faulty)
        learner, stream = learner_on(gpu, sets)
    assert "Training without CUDA graphs" in capsys.readouterr().err
    monkeypatch.setattr(fast_paths, "can_capture", lambda *_: False)
    assert losses_of(learner, stream, gpu) == pytest.approx(losses_of(*learner_on(gpu, sets), gpu), rel=0.01)
    # Memory that crossed between streams is still given back.
    before = torch.cuda.memory_stats()["active_bytes.all.current"]
    for _ in range(20):
        to_device([torch.zeros(10**7, dtype=torch.uint8)], gpu.device)
        torch.cuda.synchronize()
    assert torch.cuda.memory_stats()["active_bytes.all.current"] < before + 5 * 10**7


@pytest.mark.parametrize("model", ["depthflow", "tsanet", "quick"])
def test_a_training_step_never_waits_for_the_gpu(model, sets, gpu):
    learner, stream = learner_on(gpu, sets, model)
    with load_batches(gpu, stream, range(2), Distributed()) as batches:
        learner.train_step(next(batches))
        torch.cuda.set_sync_debug_mode("error")
        try:
            loss, _ = learner.train_step(next(batches))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_the_driver_and_torch_describe_the_same_gpu(monkeypatch):
    described = describe_gpu("cuda:0")
    assert described.capability == torch.cuda.get_device_capability(0)
    assert described.cuda[0] >= int(torch.version.cuda.partition(".")[0])
    assert described.free_memory > 0
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_35"])
    with pytest.raises(UserError, match=f"has no kernels for this machine's {described.name}"):
        find_devices("auto")


def test_inference_fits_into_less_memory_than_its_batch_takes(gpu):
    network = random_network(Architecture(model="depthflow", backbone="resnet18", size=1024, width=256))
    runner = Runner(network, 1024, gpu)
    frames = [(frame, frame.rgb, frame.rgb) for frame in numbered(sliding(0, 20))]

    def margins():
        return [prediction.margin for _, prediction in segment(runner, frames)]

    expected, refusals = margins(), torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2e9 / torch.cuda.mem_get_info()[1])
    try:
        assert distance(margins(), expected).max() < 0.01
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > refusals


@pytest.mark.parametrize(
    ("model", "backbone", "frames"), [("depthflow", "mit-b0", 10**4), ("tsanet", "resnet10t", 10**6)]
)
@torch.inference_mode()
def test_inference_in_graphs_is_eager_inference(model, backbone, frames, gpu, monkeypatch, capsys):
    recipe = resolve_recipe(model, {"backbone": backbone, "size": 96, "width": 16})
    batches = torch.rand(2, 100, 3, 96, 96, device=gpu.device).split(32, dim=1)
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))

    def logits(expected_frames):
        runner = Runner(lively_network(recipe), 96, gpu)
        runner.expect(expected_frames)
        encoded = [runner.encode(*pair) for pair in batches]
        return torch.cat([runner.decode([maps] * len(runner.clip)) for maps in encoded])

    eager = logits(0)
    assert torch.dist(logits(frames), eager) < 0.03 * eager.norm()
    assert len(replays) == 2 * (1 + 3)  # each half's check, and its whole batches
    assert "without" not in capsys.readouterr().err


def test_float16_weights_give_the_cpus_depth_and_a_build_stores_it(stills, tmp_path):
    dpt_hybrid(tmp_path / "dpt")
    source, images = depth_model(str(tmp_path / "dpt")), [texture(0, 120, 80), texture(1, 64, 100)]
    with torch.autocast("cuda", torch.float16):
        on_gpu = source.load("cuda:0")(images)
    # Before Eq. 3, which would stretch the nearly flat map of random weights, and its rounding with it.
    for ours, theirs in zip(on_gpu, source.load("cpu")(images), strict=True):
        assert 0 < (ours.cpu() - theirs).norm() < 0.03 * theirs.norm()

    command = [*own_folders("stills", stills), "--depth-model", tmp_path / "dpt", "--shard-size", 4]
    spawn("pipeline", *command, "--workers", 2, "--out", "set").succeeded("Workers: 2, on cuda:0")
    samples = list(samples_of("set").values())
    estimates = stored_depths(
        source.load("cuda:0"), enumerate(pixels(at["image.jpg"]) for at in samples), "cuda:0"
    )
    for sample, (_, estimate) in zip(samples, estimates, strict=True):
        assert np.corrcoef(pixels(sample["depth.png"]).ravel(), estimate.pixels.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("name", ["raft", "raft-small"])
def test_raft_gives_the_cpus_pictures(name):
    pytest.importorskip("ptlflow")
    torch.manual_seed(0)
    torch.save(architecture_of(name)().state_dict(), "weights.pth")
    source, frames = flow_model(name, "weights.pth"), sliding(0, 7, 256, 192)
    pairs = [(number, FramePair(*frames[number : number + 2], (192, 256))) for number in range(6)]
    on_cpu, on_gpu = (dict(flow_pictures(source.load(at), pairs, at)) for at in ("cpu", "cuda:0"))
    for ours, theirs in zip(on_gpu.values(), on_cpu.values(), strict=True):
        assert ours.scale == pytest.approx(theirs.scale, rel=0.01)
        assert distance(ours.pixels, theirs.pixels).mean() < 1


def test_augmentation_is_the_cpus(sets, gpu):
    batch = stream_of(sets / "mixed").batch(0, range(4))
    settings = Augmentation(zoom=1.5, shift=0.1, colour_jitter=0.3, turn_flow=180)
    on_cpu, on_gpu = (
        augment(Batch(batch.pixels.to(at)), settings, 0, range(4)).pixels.cpu() for at in ("cpu", gpu.device)
    )
    assert distance(on_cpu, on_gpu).mean() < 0.1 < distance(on_cpu, batch.pixels).mean()


def test_predictions_along_a_video_are_the_cpus(sets):
    save_vit("vit")
    fit(sets / "mixed", "--model", "tsanet", "--vit", "vit").succeeded()
    on_cpu, on_gpu = (
        [prediction.soft for prediction in Segmenter("run", device=device).video(sliding(0, 40))]
        for device in ("cpu", "cuda")
    )
    assert np.shape(on_gpu) == (40, 64, 96)
    assert distance(on_cpu, on_gpu).max() < 0.02
