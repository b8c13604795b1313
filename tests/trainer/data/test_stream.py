from functools import partial

import numpy as np
import pytest
import torch

from commands import build_videos, fit
from damage import repack
from datasets_on_disk import distance, samples_of, write_videos
from pipeline.build.encoding import png
from streams import FLIPS, by_pillow, identify, sample_at, stream_of
from trainer.data.loader import load_batches
from trainer.data.workers import load_in_workers
from trainer.runtime.distributed import Distributed
from trainer.runtime.hardware import Hardware


def test_image_flow_and_mask_are_pillows_resize_of_one_sample_under_one_flip(sets):
    stream, samples, flips = stream_of(sets / "mixed"), samples_of(sets / "mixed"), set()
    for position in range(24):
        triplet = sample_at(stream, position)
        source, flip = identify(triplet.image, samples)
        assert (
            distance(triplet.flow[0].permute(1, 2, 0), by_pillow(samples[source]["flow.jpg"], flip)).max()
            <= 2
        )
        cover = by_pillow(samples[source]["mask.png"], flip) / 255
        assert distance(triplet.mask, cover).max() < 0.6  # a pixel that is half covered may go either way
        flips.add(flip)
    assert flips == set(FLIPS)


def test_still_flow_changes_the_flow_of_stills_and_nothing_else(sets):
    samples = samples_of(sets / "mixed")
    streams = [stream_of(sets / "mixed", choice) for choice in ("stored", "fresh", "image")]
    for position in range(8):
        stored, fresh, image = (sample_at(stream, position) for stream in streams)
        assert all(
            other.image.equal(stored.image) and other.mask.equal(stored.mask) for other in (fresh, image)
        )
        if samples[identify(stored.image, samples)[0]]["json"]["video"]:
            assert fresh.flow.equal(stored.flow) and image.flow.equal(stored.flow)
        else:
            assert image.flow.equal(stored.image)
            assert distance(fresh.flow, stored.flow).mean() > 5


def test_fresh_flow_is_new_at_each_visit_and_outlines_the_near_object(sets):
    stream, samples = stream_of(sets / "stills", "fresh"), samples_of(sets / "stills")
    visits = [sample_at(stream, position) for position in range(36)]
    visits = [triplet for triplet in visits if identify(triplet.image, samples)[0] == "000.jpg"]
    assert len({tuple(triplet.flow[0].float().mean((1, 2)).round().tolist()) for triplet in visits}) == 3
    for _, flow, mask in visits:
        inside, outside = (flow[0][:, mask == side].float() for side in (1, 0))
        assert (inside.mean(1) - outside.mean(1)).norm() > 2 * inside.std(1).norm()


def test_unlabelled_frames_are_never_targets(tmp_path):
    write_videos(tmp_path, {"clip": 6})
    for frame in (0, 2, 3, 5):
        (tmp_path / f"masks/clip/{frame:05d}.png").unlink()
    build_videos(tmp_path).succeeded("6 frames (2 labelled)")
    stream, samples = stream_of("set"), samples_of("set")
    sources = {identify(sample_at(stream, position).image, samples)[0] for position in range(8)}
    assert sources == {"clip/00001.jpg", "clip/00004.jpg"}


def batches_of(folder, share, workers):
    stream = stream_of(folder, "fresh", sizes=[32, 48], clip=(-1, 0, 1), warp_stills=True)
    with load_in_workers(partial(stream.batch, share=share), range(9), workers=workers, pin=False) as batches:
        return list(batches)


@pytest.mark.parametrize(("ranks", "workers"), [(1, 1), (2, 2), (3, 0)])
def test_ranks_and_loader_workers_change_no_global_batch(ranks, workers, sets):
    whole = batches_of(sets / "mixed", range(4), workers=0)
    shares = [
        batches_of(sets / "mixed", Distributed(rank, ranks).share_of(4), workers) for rank in range(ranks)
    ]
    joined = [list(map(torch.cat, zip(*step, strict=True))) for step in zip(*shares, strict=True)]
    assert len(whole) == 9 and {batch.mask.shape for batch in whole} == {(4, 32, 32), (4, 48, 48)}
    torch.testing.assert_close(joined, whole, rtol=0, atol=0)


def test_threads_change_no_batch_and_leave_the_network_its_cores(sets):
    stream, before = (
        stream_of(sets / "mixed", "fresh", clip=(-1, 0, 1), warp_stills=True),
        torch.get_num_threads(),
    )
    expected = [stream.batch(step, range(4)) for step in range(5)]
    torch.set_num_threads(3)
    try:
        with load_batches(Hardware.choose("cpu", 0), stream, range(5), Distributed()) as batches:
            torch.testing.assert_close(list(batches), expected, rtol=0, atol=0)
            assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


def test_a_mask_of_another_size_than_its_image_is_refused(mixed):
    repack(mixed, lambda members: members.update({"mask.png": png(np.zeros((5, 5), np.uint8))}))
    fit(mixed, "--steps", 12).refused("mask.png is not the size of its image")
