"""`build videos`, with DIS on pictures that slide to the right."""

import shutil

import numpy as np
import pytest

from commands import build_videos, own_folders, pipeline
from datasets_on_disk import (
    SPEED,
    distance,
    listing_of,
    pixels,
    samples_of,
    save,
    texture,
    truncate,
    write_depth_of_masks,
    write_videos,
)


def heading(sample):
    """The wheel colours rightward motion red and leftward motion cyan."""
    red, _, blue = np.median(pixels(sample["flow.jpg"]), axis=(0, 1))
    return "right" if red > blue + 60 else "left" if blue > red + 60 else "none"


def test_flow_runs_to_the_next_frame_and_from_the_last_to_the_one_before(videos):
    build_videos(videos).succeeded("7 frames (7 labelled) of 2 videos")
    samples = samples_of("set").values()
    assert [(s["json"]["video"], s["json"]["frame"], heading(s)) for s in samples] == [
        *[("swim", 0, "right"), ("swim", 1, "right"), ("swim", 2, "left")],
        *[("walk", 0, "right"), ("walk", 1, "right"), ("walk", 2, "right"), ("walk", 3, "left")],
    ]
    for sample in samples:
        assert sample["json"]["motion"]["peak"] == pytest.approx(SPEED, abs=0.7)
        assert "depth.png" not in sample


def test_frames_lie_in_numeric_order(tmp_path):
    build_videos(write_videos(tmp_path, {"clip": 12}, name="{}")).succeeded()
    assert list(samples_of("set")) == [f"clip/{frame}.jpg" for frame in range(12)]


def test_a_sparse_video_keeps_its_labelled_frames_and_their_neighbours(tmp_path):
    write_videos(tmp_path, {"clip": 40})
    for path in (tmp_path / "masks/clip").iterdir():
        if int(path.stem) not in (0, 9, 39):
            path.unlink()
    build_videos(tmp_path).succeeded()
    frames = {sample["json"]["frame"]: sample for sample in samples_of("set").values()}
    assert list(frames) == [0, 1, 8, 9, 10, 38, 39]
    assert [frame for frame, sample in frames.items() if "mask.png" in sample] == [0, 9, 39]
    assert frames[10]["json"]["motion"]["peak"] == pytest.approx(SPEED, abs=0.7)


def test_shards_end_between_videos_unless_one_is_longer_than_a_shard(tmp_path):
    build_videos(write_videos(tmp_path, {"a": 2, "b": 2, "c": 3, "d": 7}), "--shard-size", 5).succeeded()
    shards = listing_of("set")["parts"][0]["shards"]
    assert [{piece["name"]: piece["labelled"] for piece in shard["videos"]} for shard in shards] == [
        {"a": 2, "b": 2},
        {"c": 3},
        {"d": 5},
        {"d": 2},
    ]
    assert heading(samples_of("set")["d/00004.jpg"]) == "right"


def test_a_single_or_repeated_frame_has_no_motion(tmp_path):
    write_videos(tmp_path, {"single": 1, "stuck": 2})
    shutil.copy(tmp_path / "images/stuck/00000.jpg", tmp_path / "images/stuck/00001.jpg")
    build_videos(tmp_path).succeeded("3 frames")
    for sample in samples_of("set").values():
        assert sample["json"]["motion"]["peak"] == 0
        assert (pixels(sample["flow.jpg"]) == 255).all()


@pytest.mark.parametrize(
    ("width", "height"), [(24, 16), (64, 64), (1920, 1080), pytest.param(3840, 2160, marks=pytest.mark.slow)]
)
def test_flow_is_at_the_frames_size_and_in_its_pixels(width, height, tmp_path):
    build_videos(write_videos(tmp_path, {"clip": 2}, width=width, height=height)).succeeded()
    sample = samples_of("set")["clip/00000.jpg"]
    assert pixels(sample["flow.jpg"]).shape == (height, width, 3)
    assert heading(sample) == "right"
    assert 0.6 * SPEED < sample["json"]["motion"]["peak"] < 3 * SPEED


def test_a_skipped_frame_leaves_its_neighbour_the_frame_before(videos):
    truncate(videos / "images/walk/00002.jpg")
    build_videos(videos).refused("walk/00002.jpg", "truncated")
    build_videos(videos, "--skip-bad").succeeded()
    sample = samples_of("set")["walk/00001.jpg"]
    assert (heading(sample), sample["json"]["motion"]["step"]) == ("left", -1)


def test_a_video_without_masks_is_named(videos):
    shutil.rmtree(videos / "masks/swim")
    build_videos(videos).refused("swim has no masks")


def test_given_flow_pictures_are_stored_as_they_are(videos):
    command = [*own_folders("videos", videos), "--flow-from", videos / "flows", "--out", "set"]
    for seed, image in enumerate((videos / "images").glob("*/*")):
        save(texture(seed), videos / "flows" / image.parent.name / image.name)
    pipeline(*command).succeeded("given flow pictures")
    for source, sample in samples_of("set").items():
        assert sample["flow.jpg"] == (videos / "flows" / source).read_bytes()

    save(texture(0, 64, 96), videos / "flows/walk/00001.jpg")
    pipeline(*command).refused("is 64x96, but its image is 96x64")
    (videos / "flows/walk/00001.jpg").unlink()
    pipeline(*command).refused("walk/00001.jpg has no flow picture")


def test_frames_can_take_their_motion_from_depth(videos):
    command = [
        *own_folders("videos", videos),
        "--motion",
        "depth",
        "--depth-from",
        write_depth_of_masks(videos),
    ]
    pipeline(*command).succeeded()
    sample = samples_of("shards/videos")["walk/00002.jpg"]
    assert set(sample["json"]["motion"]) == {"r", "s", "alpha"}
    assert distance(pixels(sample["depth.png"]) > 127, pixels(sample["mask.png"]) > 127).max() == 0
