"""What a GPU would run, as far as a CPU can show it.

The meta device holds no values, so code that waits for one, or that mixes devices, fails on it.
`cpu:0` is not called `cpu`, so a build treats it as a GPU: with threads, batches and float16.
"""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import commands
from commands import build_stills, build_videos
from datasets_on_disk import distance, hashes_under, sliding, texture, truncate
from pipeline.build.fill import fill_shard
from pipeline.common.batches import in_batches
from pipeline.estimators import flow_model
from pipeline.estimators.protocols import FramePair
from pipeline.flow.batched import flow_pictures, stored_depths
from pipeline.motion import colour_wheel, quantise_depth
from pipeline.shardset.reader import ShardSet
from streams import stream_of
from trainer.checkpoints.architecture import Architecture
from trainer.checkpoints.checkpoint import load_checkpoint
from trainer.checkpoints.networks import random_network
from trainer.data.batch import Batch
from trainer.data.decoding import resize_as_floats, resize_picture
from trainer.data.frames import list_videos
from trainer.inference.runner import Runner
from trainer.inference.stored import predict_stored
from trainer.runtime.hardware import Hardware, as_input

META = torch.device("meta")
LIKE_A_GPU = "cpu:0"


@pytest.mark.parametrize("size", [20, 64, 200])
def test_resizing_as_floats_is_the_cpus_resize_even_where_it_overshoots(size):
    harsh = torch.tensor(texture(0) > 127) * torch.tensor(255, dtype=torch.uint8)
    ours = resize_as_floats(harsh.permute(2, 0, 1)[None], size)[0]
    assert distance(ours, resize_picture(harsh, size)).max() <= 1


@pytest.mark.parametrize(("model", "backbone"), [("depthflow", "mit-b0"), ("tsanet", "test_resnet")])
def test_a_step_from_batch_to_gradients_needs_no_value_from_the_device(model, backbone, sets):
    network = random_network(Architecture(model=model, backbone=backbone, size=64, width=8))
    Hardware(META, torch.float32, 0).place(network)
    stream = stream_of(sets / "mixed", "fresh", sizes=[64], clip=network.clip, warp_stills=True)
    batch = Batch(stream.batch(0, range(4)).pixels.to(META))
    with patch("torch.autocast"):  # it knows no meta device
        cross_entropy(network(as_input(batch.image), as_input(batch.flow)), batch.mask.long()).backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())


def test_colouring_and_quantising_tensors_is_as_for_arrays_and_needs_no_value_from_the_device():
    flow = np.random.default_rng(0).normal(size=(30, 40, 2)).astype(np.float32)
    for convert, field in ((colour_wheel, flow), (quantise_depth, flow[..., 0]), (colour_wheel, 0 * flow)):
        assert distance(convert(torch.tensor(field), torch), convert(field)).max() <= 1
        assert convert(torch.tensor(field, device=META), torch).dtype == torch.uint8


def test_a_batch_halves_until_it_fits_and_stays_so():
    tried = []

    def double(batch):
        tried.append(len(batch))
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return [2 * number for number in batch]

    assert list(in_batches(double, range(11), 8)) == list(range(0, 22, 2))
    assert tried == [8, 4, 2, 2, 2, 2, 2, 1]
    with pytest.raises(torch.OutOfMemoryError):
        list(in_batches(lambda batch: double(4 * batch), range(3), 8))


def margins(run, sets, hardware, prepare=lambda network: None, batch_size=1):
    network, config = load_checkpoint(run)
    prepare(network)
    size = config.architecture.size
    runner = Runner(network, size, hardware)
    runner.batch_size = batch_size
    predicted = predict_stored(runner, list_videos(ShardSet(sets / "stills")))
    return np.stack([prediction.margin for _, prediction in predicted])


def test_inference_that_runs_out_of_memory_gives_the_same_logits(learnt, sets):
    def holding_two(module, inputs):
        if len(inputs[0][0] if isinstance(inputs[0], list) else inputs[0]) > 2:
            raise torch.OutOfMemoryError

    def cramp(network):
        for part in (network.flow_encoder, network.decoder):
            part.register_forward_pre_hook(holding_two)

    cpu = Hardware.choose("cpu", 0)
    expected = margins(learnt, sets, cpu)
    assert distance(margins(learnt, sets, cpu, cramp, batch_size=8), expected).max() < 0.001


def test_bfloat16_hardly_changes_a_trained_networks_masks(learnt, sets):
    cpu = Hardware.choose("cpu", 0)
    exact, rough = (margins(learnt, sets, each) for each in (cpu, replace(cpu, precision=torch.bfloat16)))
    assert not np.array_equal(exact, rough)
    assert np.mean((exact > 0) != (rough > 0)) < 0.002 < np.mean(exact > 0)


def test_a_model_that_overflows_float16_goes_on_in_float32():
    in_half = []

    def model(images):
        in_half.append(torch.is_autocast_enabled("cpu"))
        return [torch.tensor(image[..., 0]).float() @ (1000 * torch.eye(image.shape[1])) for image in images]

    images = [texture(seed) for seed in range(40)]
    estimates = dict(stored_depths(model, enumerate(images), LIKE_A_GPU))
    assert list(estimates) == list(range(40))
    for image, estimate in zip(images, estimates.values(), strict=True):
        assert np.array_equal(estimate.pixels, quantise_depth(image[..., 0]))
    assert in_half[0] and not any(in_half[1:])


@pytest.mark.slow
def test_raft_in_batches_of_float16_gives_its_float32_pictures_and_waits_for_nothing(shared):
    source = flow_model("raft-small", str(shared / "models/raft-small/model.safetensors"))
    one, two, three = sliding(0, 3, 136, 128)
    pairs = [FramePair(*frames, (256, 272)) for frames in ((one, two), (two, two), (two, three))]
    exact, rough = (dict(flow_pictures(source.load(at), enumerate(pairs), at)) for at in ("cpu", LIKE_A_GPU))
    assert exact[1].scale == rough[1].scale == 0 and exact[0].scale != rough[0].scale
    for number in (0, 2):
        assert rough[number].scale == pytest.approx(exact[number].scale, abs=0.05)
        assert distance(rough[number].pixels, exact[number].pixels).mean() < 1
    with (
        patch("torch.is_autocast_enabled", return_value=False),
        patch("torch.autocast"),
    ):  # they know no meta device
        assert [flow.shape for flow in source.load("meta")(pairs)] == [(128, 136, 2)] * 3


def test_threads_round_the_model_change_no_byte(stills, videos, monkeypatch):
    truncate(stills / "images/003.jpg")
    for device in ("cpu", LIKE_A_GPU):
        monkeypatch.setattr(
            commands, "fill_shard", lambda job, _, at=device, **rest: fill_shard(job, at, **rest)
        )
        build_stills(stills, "--skip-bad", out=f"{device}/stills").succeeded("6 stills")
        build_videos(videos, out=f"{device}/videos").succeeded()
    assert hashes_under("cpu") == hashes_under(LIKE_A_GPU)
