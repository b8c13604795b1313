"""Decoding video files, and building from them."""

from pathlib import Path

import av
import numpy as np
import pytest

from commands import build_videos, pipeline
from datasets_on_disk import (
    SPEED,
    box,
    distance,
    hashes_under,
    listing_of,
    pixels,
    samples_of,
    save,
    sliding,
    truncate,
    write_videos,
)
from label_files import IN_SQUARE, SQUARE, write_coco
from pipeline.common.errors import UserError
from pipeline.sources.videos import decode_video, read_video
from video_files import TURNS, set_display_matrix, write_video

FRAMES = sliding(0, 12)


def nearest(picture):
    return int(np.argmin([distance(picture, frame).mean() for frame in FRAMES]))


@pytest.mark.parametrize("turn", TURNS)
def test_frames_come_upright(turn):
    matrix, shown = TURNS[turn]
    set_display_matrix(write_video(Path("clip.mp4"), FRAMES), *matrix)
    decoded = list(read_video("clip.mp4"))
    assert distance(decoded, [shown(frame) for frame in FRAMES]).mean() < 12
    if turn != "mirrored":  # which OpenCV does not follow
        import cv2

        assert distance(decoded[0], cv2.VideoCapture("clip.mp4").read()[1][..., ::-1]).mean() < 4


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a b:é.MOV", "libx264"), ("x.mkv", "ffv1"), ("x.webm", "libvpx-vp9"), ("x.avi", "mpeg4")],
)
def test_common_containers_give_every_frame_in_order(name, codec):
    assert [
        nearest(frame) for frame in read_video(write_video(Path(name).absolute(), FRAMES, codec))
    ] == list(range(12))


@pytest.mark.parametrize("options", [{}, {"movflags": "+faststart"}], ids=["index last", "index first"])
def test_a_cut_file_is_refused(options):
    truncate(write_video(Path("clip.mp4"), FRAMES, **options))
    with pytest.raises(UserError, match=r"clip\.mp4 is damaged"):
        list(read_video("clip.mp4"))


def test_an_unknown_codec_is_named_as_the_cause():
    file = write_video(Path("clip.avi"), np.zeros((3, 32, 32, 3), np.uint8), "mpeg4")
    file.write_bytes(file.read_bytes().replace(b"FMP4", b"QQQQ"))
    with pytest.raises(UserError, match="codec"):
        list(read_video(file))


def test_a_playlist_is_not_followed():
    write_video(Path("other.mp4"), FRAMES)
    Path("clip.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(UserError, match="not a video"):
        list(read_video("clip.mp4"))


def write_clip(root, *numbers):
    write_video(root / "images/my.clip.mp4", FRAMES)
    for number in numbers:
        save(box(number), root / f"masks/my.clip/frame_{number:03d}.png")
    return root


@pytest.mark.parametrize(
    ("numbers", "options", "first"),
    [((0, 6), [], 0), ((6, 12), [], 1), ((6,), ["--first-frame", 0], 0), ((6,), ["--first-frame", 1], 1)],
)
def test_masks_meet_their_frames_and_flow_goes_to_the_true_next_one(numbers, options, first, tmp_path):
    build_videos(write_clip(tmp_path, *numbers), *options).succeeded()
    samples = samples_of("set")
    for sample in samples.values():
        assert nearest(pixels(sample["image.jpg"])) == sample["json"]["frame"]
        assert sample["json"]["motion"]["peak"] == pytest.approx(SPEED, abs=1)
        assert sample["json"]["motion"]["step"] == (-1 if sample["json"]["frame"] == 11 else 1)
    for number in numbers:
        sample = samples[f"my.clip.mp4/{number:05d}.jpg"]
        assert sample["json"]["frame"] == number - first
        assert np.array_equal(pixels(sample["mask.png"]) > 0, box(number))
    assert listing_of("set")["parts"][0]["videos"][0]["frames"] == 12
    assert not Path("set/.unfinished").exists()


@pytest.mark.parametrize(("numbers", "message"), [((6,), "--first-frame 0 or 1"), ((0, 12), "12 frames")])
def test_masks_whose_frames_are_in_doubt_are_refused(numbers, message, tmp_path):
    build_videos(write_clip(tmp_path, *numbers)).refused(message)
    assert not list(Path("set").rglob("*.jpg"))


def test_files_and_folders_build_together_and_again_to_the_same_bytes(tmp_path):
    write_videos(write_clip(tmp_path, 0, 2), {"walk": 2})
    write_video(tmp_path / "images/preview.mp4", FRAMES)
    build_videos(tmp_path).succeeded("of 2 videos", "preview.mp4")
    before = hashes_under("set")
    build_videos(tmp_path).succeeded("0 of 1 shards")
    assert hashes_under("set") == before


def test_one_file_may_stand_for_the_images(tmp_path):
    write_clip(tmp_path, 0)
    folders = ["--images", "images/my.clip.mp4", "--masks", "masks/my.clip"]
    pipeline("build", "videos", *folders, "--flow-model", "dis").succeeded("2 frames (1 labelled)")


@pytest.mark.parametrize("turn", ["upside down", "mirrored", "clockwise"])
def test_masks_line_up_with_a_turned_video_as_with_a_photo(turn, tmp_path):
    matrix, shown = TURNS[turn]
    set_display_matrix(write_clip(tmp_path, 0) / "images/my.clip.mp4", *matrix)
    if turn != "clockwise":  # where the masks' size settles it
        build_videos(tmp_path).refused("--masks-drawn-on")
    build_videos(tmp_path, "--masks-drawn-on", "stored").succeeded()
    assert np.array_equal(pixels(samples_of("set")["my.clip.mp4/00000.jpg"]["mask.png"]) > 0, shown(box()))


def test_annotations_label_a_file_by_frame_number_and_never_another_file():
    write_video(Path("images/walk.mp4"), FRAMES)
    names = [f"frame_{number:06d}.PNG" for number in range(12)]
    command = ["build", "videos", "--images", "images", "--flow-model", "dis", "--out", "set", "--masks"]
    counts = "12 (1 used, 11 with no object of a chosen class)"
    pipeline(*command, write_coco((5, 1, [SQUARE]), names=names)).succeeded(
        f"Images: {counts}", f"Labels: {counts}"
    )
    sample = samples_of("set")["walk.mp4/00005.jpg"]
    assert nearest(pixels(sample["image.jpg"])) == 5
    assert np.array_equal(pixels(sample["mask.png"]) > 0, IN_SQUARE)
    pipeline(*command, write_coco((0, 1, [SQUARE]), names=["swim/0.png"])).refused("compare swim/0 and walk")
    write_video(Path("images/swim.mp4"), FRAMES)
    pipeline(*command, write_coco((0, 1, [SQUARE]), names=names)).refused("unless it is the only video")


def test_a_file_of_negatives_needs_no_masks():
    command = ["--images", write_video(Path("hall.mp4"), FRAMES), "--keep-empty", "--mask-every", 6]
    pipeline("build", "videos", *command, "--flow-model", "dis").succeeded("5 frames (2 labelled)")


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("x.mov", "prores_ks", "yuva444p10le"),
        ("x.mov", "png", "rgba"),
        ("x.webm", "libvpx-vp9", "yuva420p"),
        ("x.mkv", "libvpx-vp9", "yuva420p"),
    ],
)
def test_nothing_shows_through_transparency(name, codec, pixel_format):
    alpha = np.full((64, 96), 255, np.uint8)
    alpha[:, :48] = 0
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, 25, width=96, height=64, pix_fmt=pixel_format)
        for frame in FRAMES[:3]:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.dstack([frame, alpha]), "rgba")))
        container.mux(stream.encode())
    decoded = list(decode_video(Path(name)))
    assert [frame.seconds * 25 for frame in decoded] == [0, 1, 2]
    for frame, original in zip(decoded, FRAMES, strict=False):
        assert frame.rgb()[:, :46].min() >= 254
        assert distance(frame.rgb()[:, 50:], original[:, 50:]).mean() < 15
