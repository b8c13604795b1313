"""Frames and video files as people really have them, in builds and in `predict`."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from commands import build_videos, in_process, pipeline
from datasets_on_disk import box, listing_of, pixels, samples_of, save, sliding, truncate, write_videos
from pipeline.shardset.exported import record_places
from pipeline.sources.frame_order import frame_places
from pipeline.sources.pictures import BadFile
from pipeline.sources.videos import read_video
from video_files import write_video

FRAMES = sliding(0, 12)
GREEN = (40, 200, 80)


def predict(run, source):
    return in_process("trainer.predict", "--checkpoint", run, source, "--device", "cpu", "--out", "out")


def masks_in_set():
    samples = samples_of("set").values()
    return {at["json"]["frame"]: pixels(at["mask.png"]) > 0 for at in samples if "mask.png" in at}


def assert_masks(expected):
    assert {frame: mask.tobytes() for frame, mask in masks_in_set().items()} == {
        frame: box(seed).tobytes() for frame, seed in expected.items()
    }


@pytest.mark.parametrize(
    ("names", "places"),
    [
        (["t0.0", "t0.5", "t0.25", "t0.75"], [0, 2, 1, 3]),
        (["00000", "00005", "00010", "00025", "00030"], [0, 1, 2, 4, 5]),
        (["cam2_33ms", "cam2_67ms", "cam2_100ms"], [0, 1, 2]),
        (["f_1_jpg.rf.a9", "f_2_jpg.rf.0c", "f_3_jpg.rf.77"], [0, 1, 2]),
        (["2024-05-01_12-00-59", "2024-05-01_12-01-00"], [0, 1]),
        (["anything"], [0]),
    ],
)
def test_names_give_the_order_of_time_and_its_gaps(names, places):
    assert frame_places(names, Path()) == dict(zip(names, places, strict=True))


@pytest.mark.parametrize(
    "names",
    [
        ["cat_0", "cat_1", "dog_0"],
        ["c1_0", "c1_1", "c2_0"],
        ["1", "01", "2"],
        ["0", "0_mask", "1"],
        ["a", "b"],
    ],
)
def test_names_of_several_series_are_refused(names):
    with pytest.raises(BadFile, match="not one numbered series"):
        frame_places(names, Path())


def test_flow_never_crosses_a_gap_and_a_frame_between_two_is_named(tmp_path, run):
    write_videos(tmp_path, {"clip": 9})
    for frame in (3, 4, 7):
        for file in tmp_path.glob(f"*/clip/{frame:05d}.*"):
            file.unlink()
    build_videos(tmp_path).refused("00008.jpg has a gap")
    predict(run, "images/clip").refused("00008.jpg has a gap")
    given = ["--images", "images", "--masks", "masks", "--flow-from", "images"]
    pipeline("build", "videos", *given).succeeded("6 frames")
    build_videos(tmp_path, "--skip-bad").succeeded()
    facts = [at["json"] for at in samples_of("set").values()]
    assert [(at["frame"], at["motion"]["step"]) for at in facts] == [(0, 1), (1, 1), (2, -1), (4, 1), (5, -1)]


@pytest.mark.parametrize(("frames_from", "masks_from"), [(1, 0), (0, 1)])
def test_masks_that_count_from_another_number_are_refused_and_then_shifted(frames_from, masks_from, tmp_path):
    for number in range(4):
        save(FRAMES[number], tmp_path / f"images/clip/{frames_from + number}.jpg")
        save(box(number), tmp_path / f"masks/clip/{masks_from + number}.png")
    build_videos(tmp_path).refused("--first-frame")
    build_videos(tmp_path, "--first-frame", masks_from).succeeded()
    assert_masks({number: number for number in range(4)})


def test_masks_of_every_nth_frame_are_refused_until_that_is_stated(tmp_path):
    write_video(tmp_path / "images/clip.mp4", FRAMES)
    for number in range(3):
        save(box(number), tmp_path / f"masks/clip/{number}.png")
    build_videos(tmp_path).refused("--mask-every")
    build_videos(tmp_path, "--mask-every", 4).succeeded()
    assert_masks({0: 0, 4: 1, 8: 2})


def write_timed(path, ticks, frames=FRAMES, **settings):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 24)
        stream.codec_context.height, stream.codec_context.width, _ = frames[0].shape
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        for tick, rgb in zip(ticks, frames, strict=False):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, 24)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


def test_a_variable_rate_puts_masks_in_doubt_and_the_overlay_keeps_timing_and_shape(tmp_path, run):
    (tmp_path / "images").mkdir()
    ticks = [0, 1, 2, 3, 6, 9, 12, 13, 14, 15]
    write_timed("images/clip.mp4", ticks, sample_aspect_ratio=Fraction(4, 3))
    for number in (0, 7):
        save(box(number), tmp_path / f"masks/clip/{number}.png")
    build_videos(tmp_path).refused("variable frame rate", "--mask-every 1")
    build_videos(tmp_path, "--mask-every", 1).succeeded()
    assert_masks({0: 0, 7: 7})
    predict(run, "images/clip.mp4").succeeded()
    with av.open("out/overlay.mp4") as overlay:
        assert float(overlay.streams[0].sample_aspect_ratio) == pytest.approx(4 / 3)
        assert [round(24 * frame.time) for frame in overlay.decode(video=0)] == ticks


def test_a_damaged_file_is_skipped_on_request_and_other_containers_build(tmp_path):
    names = ["a.3gp", "b.m2ts", "c.gif", "d.webp", "bad.mp4"]
    for name in names:
        file = tmp_path / "images" / name
        if file.suffix in (".gif", ".webp"):
            save(FRAMES[0], file, save_all=True, append_images=list(map(Image.fromarray, FRAMES[1:])))
        else:
            write_video(file, FRAMES)
        save(box(), tmp_path / "masks" / file.stem / "0.png")
    truncate(file)
    build_videos(tmp_path).refused("bad.mp4 is damaged", "--skip-bad")
    build_videos(tmp_path, "--skip-bad").succeeded("(4 labelled) of 4 videos")
    assert listing_of("set")["parts"][0]["shards"][0]["skipped"][0]["source"] == "bad.mp4"


def test_a_cut_matroska_file_is_named():
    truncate(write_video(Path("clip.mkv"), sliding(0, 50), "mpeg4"))
    with pytest.raises(BadFile, match="is damaged"):
        list(read_video("clip.mkv"))


def test_joined_streams_of_two_sizes_give_every_frame_at_the_first_size():
    parts = [
        write_video(Path(f"{n}.ts"), sliding(0, 5, *size)) for n, size in enumerate([(96, 64), (144, 96)])
    ]
    Path("joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert [frame.shape for frame in read_video("joined.ts")] == [(64, 96, 3)] * 10


def test_a_title_in_latin_1_is_no_matter():
    with av.open("clip.mp4", "w") as container:
        container.metadata["title"] = "cafX"
        stream = container.add_stream("libx264", 24, width=96, height=64)
        container.mux(
            [*stream.encode(av.VideoFrame.from_image(Image.fromarray(FRAMES[0]))), *stream.encode()]
        )
    Path("clip.mp4").write_bytes(Path("clip.mp4").read_bytes().replace(b"cafX", b"caf\xe9"))
    assert len(list(read_video("clip.mp4"))) == 1


def test_cover_art_is_no_video(run):
    with av.open("song.mp4", "w") as container:
        cover = container.add_stream("mjpeg", width=96, height=64, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        sound = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux([*cover.encode(av.VideoFrame.from_image(Image.fromarray(FRAMES[0]))), *cover.encode()])
        container.mux([*sound.encode(silence), *sound.encode()])
    predict(run, "song.mp4").refused("holds no video")


def write_flat(path, ycbcr, size, pixel_format, **tags):
    width, height = size
    frame = av.VideoFrame(width, height, pixel_format)
    for plane, level in zip(frame.planes, ycbcr, strict=True):
        kind = np.uint16 if "10" in pixel_format else np.uint8
        plane.update(np.full(plane.buffer_size // np.dtype(kind).itemsize, round(level), kind).tobytes())
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 24, width=width, height=height, pix_fmt=pixel_format)
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    return next(read_video(path))[0, 0]


def ycbcr(rgb, red, blue, scale):
    luma = np.dot(rgb, [red, 1 - red - blue, blue])
    chroma = [(rgb[2] - luma) / (2 - 2 * blue), (rgb[0] - luma) / (2 - 2 * red)]
    return scale * np.array([16 + 219 * luma, *(128 + 224 * np.array(chroma))])


def test_untagged_hd_has_hds_colours():
    shown = write_flat("hd.mp4", ycbcr(np.divide(GREEN, 255), 0.2126, 0.0722, 1), (1280, 720), "yuv420p")
    assert shown.tolist() == pytest.approx(GREEN, abs=4)


@pytest.mark.slow
def test_hdr_is_tone_mapped():
    to_2020 = [[0.627, 0.329, 0.043], [0.069, 0.920, 0.011], [0.016, 0.088, 0.896]]  # ITU-R BT.2087
    light = (np.dot(to_2020, np.divide(GREEN, 255) ** 2.4) * 203 / 10_000) ** 0.1593
    coded = ((0.8359 + 18.8516 * light) / (1 + 18.6875 * light)) ** 78.8438  # SMPTE ST 2084
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 16}
    shown = write_flat("hdr.mov", ycbcr(coded, 0.2627, 0.0593, 4), (96, 64), "yuv420p10le", **tags)
    assert shown.tolist() == pytest.approx(GREEN, abs=30)


@pytest.mark.parametrize("name", ["clip.webp", "clip.tif", "clip.png"])
def test_each_frame_of_an_animated_picture_gets_a_mask(name, run):
    save(FRAMES[0], Path(name), save_all=True, append_images=list(map(Image.fromarray, FRAMES[1:6])))
    predict(run, name).succeeded()
    assert len(list(Path("out/masks").iterdir())) == 6


def test_masks_beside_their_frames_are_named_by_predict(run):
    write_videos(Path(), {"clip": 2}, masks="images")
    predict(run, "images/clip").refused("00000.jpg has a twin 00000.png")


@pytest.mark.slow
def test_visal_builds_as_its_authors_publish_it(shared):
    outcome = pipeline(
        "build", "visal", "--root", shared / "data/ViSal", "--flow-model", "dis", "--flow-max-side", 64
    )
    outcome.succeeded("(193 labelled) of 17 videos")


def test_youtube_objects_takes_two_trees_and_the_frames_at_full_rate():
    shot = "cat/data/0001/shots/001"
    for number, frame in enumerate(FRAMES[:3], 1):
        save(frame, Path(f"root/v1/{shot}/frame{number:04d}.jpg"))
    save(FRAMES[0], Path(f"root/youtube_masks/{shot}/images/00001.png"))
    save(box() * np.uint8(255), Path(f"root/youtube_masks/{shot}/labels/00001.jpg"))
    pipeline("build", "youtube-objects", "--root", "root", "--flow-model", "dis", "--out", "set").succeeded()
    assert list(samples_of("set")) == [f"v1/{shot}/frame0001.jpg", f"v1/{shot}/frame0002.jpg"]


def test_a_stated_first_frame_pairs_masks_that_are_named_otherwise(tmp_path):
    for number in range(3):
        save(FRAMES[number], tmp_path / f"images/clip/in{100 + number}.jpg")
        save(box(number), tmp_path / f"masks/clip/gt{number + 1}.png")
    build_videos(tmp_path).refused("give --first-frame")
    build_videos(tmp_path, "--first-frame", 1).succeeded()
    assert_masks({number: number for number in range(3)})


def test_exported_frames_that_lay_far_apart_are_no_neighbours():
    write_videos(Path(), {"clip": 3}, images="JPEGImages")
    record_places(Path(), "clip", {"00000.jpg": 4, "00001.jpg": 5, "00002.jpg": 15})
    command = ["build", "videos", "--images", "JPEGImages", "--masks", "masks", "--flow-model", "dis"]
    pipeline(*command).refused("00002.jpg has a gap", "reflow", "(2 used, 1 unusable)")
