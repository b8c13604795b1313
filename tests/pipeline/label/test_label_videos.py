"""`label --videos`: a few labelled frames give the masks of all."""

import weakref
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import evaluate, pipeline
from datasets_on_disk import hashes_under, pixels, samples_of, save, truncate
from labelling import ColourSam, assert_close, label, masks_in, rectangle, scene, yolo_row
from pipeline.label.work import runs_of
from video_files import write_video

REDS = [rectangle(4 + 4 * frame, 8) for frame in range(8)]
BLUES = [rectangle(70 - 4 * frame, 40) for frame in range(8)]
FRAMES = [scene(red, blue) for red, blue in zip(REDS, BLUES, strict=True)]


@pytest.fixture
def sam():
    return ColourSam()


def as_folder(frames):
    for number, frame in enumerate(frames):
        save(frame, Path(f"images/walk/{number:05d}.png"))


def as_file(frames):
    write_video(Path("images/walk.mp4"), frames)


def give(number, mask):
    return save(mask, Path(f"labels/walk/{number:05d}.png"))


def numbered(masks, first=0):
    return {f"walk/{number:05d}": mask for number, mask in enumerate(masks, first)}


def build():
    return pipeline(
        "build", "videos", "--images", "images", "--masks", "out", "--flow-model", "dis", "--out", "set"
    )


@given(st.sets(st.integers(0, 30), min_size=1), st.sets(st.integers(0, 30)))
def test_each_frame_goes_once_to_a_nearest_anchor_and_a_file_is_read_in_order(anchors, others):
    shot, played = sorted(anchors | others), []
    for backwards, after in runs_of(shot, anchors):
        played += (own := [*backwards[::-1], *after])
        for frame in own:
            distances = {anchor: abs(shot.index(anchor) - shot.index(frame)) for anchor in anchors}
            assert distances[backwards[0]] == min(distances.values())
    assert played == shot


@pytest.mark.parametrize("write", [as_folder, as_file])
def test_given_masks_stay_and_each_of_their_objects_is_tracked_both_ways(write, sam):
    write(FRAMES)
    given_masks = {2: REDS[2] & ~rectangle(15, 12, 3, 3), 6: REDS[6] | BLUES[6]}
    for number, mask in given_masks.items():
        give(number, mask)
    inputs = hashes_under("labels")
    label(sam, "--videos", "--first-frame", 0).succeeded("Masks: 8 (2 given, 6 model-labelled)")
    assert_close(masks_in(), numbered([*REDS[:5], *map(np.logical_or, REDS[5:], BLUES[5:])]))
    assert hashes_under("labels") == inputs and sam.encoded == 8
    assert Path("out/review.html").read_text().count("<img") == 4
    build().succeeded("8 labelled")
    built = [pixels(sample["mask.png"]) > 0 for sample in samples_of("set").values()]
    assert all(np.array_equal(built[number], mask) for number, mask in given_masks.items())
    pipeline("inspect", "set").succeeded("6 of 8 masks")
    evaluate("--predictions", "out", "--truth", "out", "--all-frames").succeeded("model-labelled: 6 of 8")
    label(sam, "--videos", "--first-frame", 0).succeeded("to label: 0 of 1")


def test_boxes_start_tracks_and_a_frame_that_is_listed_with_none_is_filled(sam):
    as_file(FRAMES)
    Path("labels/walk").mkdir(parents=True)
    for number in range(8):
        rows = yolo_row(REDS[3]) + yolo_row(BLUES[3], 1) if number == 3 else ""
        Path(f"labels/walk/frame_{number:06d}.txt").write_text(rows)
    label(sam, "--videos", "--object", 1).succeeded("8 model-labelled")
    assert_close(masks_in(), numbered(BLUES))


def test_a_cut_ends_a_track_and_a_build_knows_how_the_masks_are_numbered(sam):
    as_file([*FRAMES[:4], *(scene(rectangle(50, 30), seed=7, dark=True) for _ in range(4))])
    give(2, REDS[1])
    label(sam, "--videos").refused("--first-frame")
    label(sam, "--videos", "--first-frame", 1).succeeded("4 not made")
    assert_close(masks_in(), numbered(REDS[:4], first=1))
    build().succeeded("4 labelled")
    assert np.array_equal(pixels(samples_of("set")["walk.mp4/00002.jpg"]["mask.png"]) > 0, REDS[1])


def test_a_track_goes_on_past_frames_that_it_cannot_label(sam):
    as_folder([*FRAMES[:2], scene(REDS[2], unsure=True), scene(None, BLUES[3]), *FRAMES[4:]])
    truncate(Path("images/walk/00005.png"))
    give(0, REDS[0])
    give(6, REDS[6] & False)
    label(sam, "--videos", "--skip-bad").succeeded("2 given, 3 model", "1 left out as unsure", "1 unusable")
    found = masks_in()
    assert not found.pop("walk/00006").any()
    assert_close(found, {f"walk/{number:05d}": REDS[number] for number in (0, 1, 4, 7)})


def test_a_track_from_a_doubtful_box_is_left_out_with_it(sam):
    as_folder([scene(REDS[0], unsure=True), *FRAMES[1:]])
    Path("labels/walk").mkdir(parents=True)
    Path("labels/walk/00000.txt").write_text(yolo_row(REDS[0]))
    label(sam, "--videos").succeeded("8 left out as unsure")


def test_a_long_file_holds_few_frames_at_a_time(sam, monkeypatch):
    as_file([FRAMES[0]] * 60)
    give(59, REDS[0])
    held, counts, encode = [], [], sam.encode

    def watched(images):
        for image in images:
            held.append(weakref.ref(image))
            counts.append(sum(each() is not None for each in held))
            yield image

    monkeypatch.setattr(sam, "encode", lambda images: encode(watched(images)))
    label(sam, "--videos", "--first-frame", 0).succeeded("59 model-labelled")
    assert max(counts) < 5
