"""Clips hold true neighbours, in training and along a video."""

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from commands import build_stills, build_videos
from datasets_on_disk import box, distance, samples_of, save, texture, truncate, write_still, write_videos
from pipeline.shardset.reader import ShardSet
from streams import by_pillow, identify, sample_at, stream_of
from trainer.checkpoints.architecture import Architecture
from trainer.checkpoints.networks import random_network
from trainer.data.decoding import resize_picture
from trainer.data.frames import list_videos
from trainer.inference.runner import Runner
from trainer.inference.stored import predict_stored
from trainer.runtime.hardware import Hardware

CLIP = (-1, 0, 1)
CLIPS = {
    ("a/0", "a/0", "a/1"), ("a/0", "a/1", "a/2"), ("a/1", "a/2", "a/3"), ("a/2", "a/3", "a/4"),
    ("a/3", "a/4", "a/4"),
    ("b/0", "b/0", "b/0"),
    ("c/0", "c/1", "c/2"), ("c/5", "c/6", "c/7"),  # the only labelled frames
    ("d/0", "d/0", "d/1"), ("d/0", "d/1", "d/1"), ("d/3", "d/3", "d/4"), ("d/3", "d/4", "d/4"),  # d/2 is cut
}  # fmt: skip


@pytest.fixture(params=[1, 2, 64], ids="{} a shard".format)
def awkward(request, tmp_path):
    write_videos(tmp_path, {"a": 5, "b": 1, "c": 8, "d": 5}, name="{}")
    for frame in (0, 2, 3, 4, 5, 7):
        (tmp_path / f"masks/c/{frame}.png").unlink()
    truncate(tmp_path / "images/d/2.jpg")
    build_videos(tmp_path, "--shard-size", request.param, "--skip-bad").succeeded()
    return "set"


def test_training_clips_cross_a_shards_edge_but_never_a_gap_or_a_video(awkward):
    stream, samples, seen = stream_of(awkward, clip=CLIP, warp_stills=True), samples_of(awkward), set()
    for position in range(48):
        images, flows, mask = sample_at(stream, position)
        sources, flips = zip(*(identify(image, samples) for image in images), strict=True)
        (flip,) = set(flips)
        for source, flow in zip(sources, flows, strict=True):
            assert distance(flow.permute(1, 2, 0), by_pillow(samples[source]["flow.jpg"], flip)).max() <= 2
        assert distance(mask, by_pillow(samples[sources[1]]["mask.png"], flip) / 255).max() < 0.6
        seen.add(tuple(source.removesuffix(".jpg") for source in sources))
    assert seen == CLIPS


@pytest.mark.parametrize("batch", [1, 5])
def test_along_a_video_each_frame_is_encoded_once_and_gives_its_clips_mask(batch, awkward):
    torch.manual_seed(0)
    network = random_network(Architecture(model="tsanet", backbone="test_resnet", size=64, width=8)).eval()
    videos = list_videos(ShardSet(awkward))
    frames = {name: rest for video in videos for name, *rest in (at.load(64) for at in video)}

    def margin(clip):
        images, flows = (
            torch.stack([resize_picture(frames[name][field], 64) for name in clip])[None] / 255
            for field in (0, 1)
        )
        logits = network(images, flows).detach()
        background, foreground = interpolate(logits, frames[clip[1]][2].shape, mode="bicubic")[0]
        return foreground - background

    expected = {clip[1]: margin(clip).numpy() for clip in CLIPS}
    encoded = []
    network.image_encoder.register_forward_hook(lambda _, inputs, maps: encoded.append(len(inputs[0])))
    runner = Runner(network, 64, Hardware.choose("cpu", 0))
    runner.batch_size = batch
    for frame, prediction in predict_stored(runner, videos):
        np.testing.assert_allclose(prediction.margin, expected.pop(frame.name), atol=1e-5)
    assert not expected
    assert sum(encoded) == len(frames)


def test_a_still_becomes_three_frames_whose_image_flow_and_mask_move_together(tmp_path):
    write_still(tmp_path, "one", seed=4)
    save(texture(4) // 4 + 190 * box(4)[..., None].astype(np.uint8), tmp_path / "images/one.jpg", quality=95)
    build_stills(tmp_path).succeeded()

    def overlap(one, other):
        return (one & other).sum() / (one | other).sum()

    stream, alone = (stream_of("set", sizes=[192], clip=clip, warp_stills=True) for clip in (CLIP, (0,)))
    plain, moves = stream_of("set", sizes=[192]), []
    for position in range(12):
        images, flows, mask = sample_at(stream, position)
        assert images.shape == flows.shape == (3, 3, 192, 192)
        objects = images.float().mean(1) > 127
        assert overlap(objects[1], mask.bool()) > 0.95
        still = sample_at(plain, position)
        inside, outside = (
            still.flow[0][:, still.mask == side].float().mean(1)[:, None, None] for side in (1, 0)
        )
        for flow, in_image in zip(flows, objects, strict=True):
            assert overlap((flow - inside).norm(dim=0) < (flow - outside).norm(dim=0), in_image) > 0.9
        moves += [overlap(objects[1], objects[side]) for side in (0, 2)]
        assert sample_at(alone, position).image[0].equal(images[1])
    assert min(moves) > 0.4 and np.mean(moves) < 0.9
