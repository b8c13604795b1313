"""`trainer.predict` and `Segmenter`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from commands import build_videos, evaluate, fit, in_process
from datasets_on_disk import (
    box,
    depth_of,
    distance,
    edit_listing,
    hashes_under,
    save,
    sliding,
    texture,
    truncate,
)
from trainer.inference import Segmenter, read_video
from video_files import TURNS, set_display_matrix, write_video

MANUAL = Path(__file__).resolve().parents[3] / "docs/predicting.md"


def predict(checkpoint, source, *options):
    return in_process(
        "trainer.predict", "--checkpoint", checkpoint, source, "--device", "cpu", "--out", "out", *options
    )


def pictures_in(folder):
    return [np.asarray(Image.open(file)) for file in sorted(Path(folder).iterdir())]


def moving_box(frames):
    """A patch that moves over a still backdrop."""
    for number in range(frames):
        frame = texture(1)
        frame[20:44, 10 + 3 * number :][:, :30] = texture(2)[:24, :30]
        yield frame


@pytest.mark.parametrize("model", ["depthflow", "tsanet"])
def test_a_folder_of_frames_gives_what_a_build_and_evaluate_give(model, sets, tmp_path):
    fit(sets / "mixed", "--model", model, "--no-freeze-batch-norm", "--steps", 40, "--lr", 5e-3).succeeded()
    for number, frame in enumerate(moving_box(11)):
        save(frame, tmp_path / f"images/clip/{number}.jpg")
        save(box(), tmp_path / f"masks/clip/{number}.png")
    build_videos(tmp_path).succeeded()
    evaluate("--checkpoint", "run", "--shards", "set", "--protocol", "vsod", "--out", "scored").succeeded()
    predict("run", "images/clip", "--soft").succeeded("flow by dis", "11/11", "overlay.mp4")
    soft, scored = np.array(pictures_in("out/soft")), np.array(pictures_in("scored/clip"))
    # The build's flow went through JPEG. Frames differ from one another far more than that.
    assert distance(soft, scored).mean() < 0.3 * distance(soft, np.roll(scored, 1, axis=0)).mean()
    assert np.array_equal(pictures_in("out/masks"), 255 * (soft > 127))


def test_a_phones_video_gets_upright_masks_and_an_overlay_that_browsers_play(run):
    set_display_matrix(write_video(Path("clip.mp4"), sliding(0, 5), rate=30), *TURNS["clockwise"][0])
    predict(run, "clip.mp4").succeeded()
    assert sorted(hashes_under("out")) == [
        ".flowshards",
        "frames.csv",
        *(f"masks/{n:05d}.png" for n in range(5)),
        "overlay.mp4",
    ]
    assert {mask.shape for mask in pictures_in("out/masks")} == {(96, 64)}
    with av.open("out/overlay.mp4") as container:
        (stream,) = container.streams
        codec = stream.codec_context
        assert (codec.name, codec.pix_fmt, stream.average_rate) == ("h264", "yuv420p", 30)
        assert (stream.frames, codec.height, codec.width) == (5, 96, 64)
    data = Path("out/overlay.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


def test_an_image_of_odd_size_is_segmented_from_its_depth_and_the_overlay_tints_the_object(learnt):
    truth = box(3, 97, 65)
    save(texture(0, 97, 65), Path("photo.png"))
    save(depth_of(truth), Path("depth/photo.png"))
    predict(learnt, "photo.png", "--depth-from", "depth").succeeded("overlay.jpg")
    mask = np.asarray(Image.open("out/masks/photo.png")) > 0
    assert (mask & truth).sum() / (mask | truth).sum() > 0.4
    red, green, _ = np.moveaxis(np.asarray(Image.open("out/overlay.jpg").resize((97, 65)), float), 2, 0)
    assert (red - green)[mask].mean() > 60 > 20 > (red - green)[~mask].mean()


def test_a_phones_photo_is_turned_upright_with_a_depth_map_made_before_the_turn(learnt):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    masks = []
    for name, turns, options in (("upright", 0, {}), ("sideways", 1, {"exif": exif})):
        save(np.rot90(texture(0), turns), Path(f"{name}.png"), **options)
        save(np.rot90(depth_of(box(3)), turns), Path(f"depth/{name}.png"))
        predict(learnt, f"{name}.png", "--depth-from", "depth", "--out", name).succeeded()
        masks += pictures_in(f"{name}/masks")
    assert masks[0].any() and np.array_equal(*masks)


def trained_with(sets, **estimator):
    shutil.copytree(sets / "videos", "set")
    edit_listing("set", lambda listing: listing["parts"][0]["origin"]["estimator"].update(estimator))
    fit("set").succeeded()
    return "run"


@pytest.fixture
def asked(monkeypatch):
    """The flow model that is asked for. DIS answers in its place."""
    from pipeline import estimators

    requests = []
    for name in ("raft", "raft-small"):

        def locate(weights, name=name):
            requests.append((name, weights))
            return estimators.Dis()

        monkeypatch.setitem(estimators.FLOW_MODELS, name, locate)
    return requests


@pytest.mark.parametrize(
    ("recorded", "options", "expected"),
    [
        ({"name": "raft-small", "weights": "things", "sha256": "a" * 64}, [], ("raft-small", "things")),
        (
            {"name": "raft-small", "sha256": "a" * 64},
            ["--flow-weights", "mine.pt"],
            ("raft-small", "mine.pt"),
        ),
        (
            {"name": "raft-small", "weights": "things", "sha256": "a" * 64},
            ["--flow-model", "raft"],
            ("raft", None),
        ),
        ({"name": "given"}, [], ("raft", None)),
        ({"kind": "depth", "name": "some/model"}, [], ("raft", None)),
    ],
)
def test_flow_comes_from_the_recorded_model_and_else_from_raft(
    recorded, options, expected, sets, videos, asked
):
    predict(trained_with(sets, **recorded), videos / "images/walk", *options).succeeded()
    assert asked == [expected]


@pytest.mark.parametrize(
    ("recorded", "source", "flag"),
    [
        ({"name": "raft-small", "sha256": "a" * 64}, "walk", "--flow-weights"),
        ({"name": "future"}, "walk", "--flow-model"),
        ({"kind": "depth", "name": "my-folder"}, "walk/00000.jpg", "--depth-model"),
        ({"kind": "depth", "name": "some/model"}, "walk/00000.jpg", "some/model"),
        ({}, "walk/00000.jpg", "Intel/dpt-hybrid-midas"),
    ],
)
def test_a_model_that_cannot_be_had_names_the_flag_to_give(recorded, source, flag, sets, videos):
    predict(trained_with(sets, **recorded), videos / "images" / source).refused(flag)
    assert not Path("out").exists()


def test_a_network_that_saw_stills_as_their_own_flow_needs_no_depth(sets, stills):
    fit(sets / "stills", "--still-flow", "image").succeeded()
    predict("run", stills / "images/000.jpg").succeeded()
    assert Image.open("out/masks/000.png").size == (96, 64)


def test_a_depth_model_serves_for_a_video_too(run, videos, shared):
    options = ["--motion", "depth", "--depth-model", shared / "models/depth-small"]
    predict(run, videos / "images/walk", *options).succeeded("depth by depth-small", "4/4")


def test_bad_input_is_explained_and_nothing_is_overwritten(run, videos):
    frames = videos / "images/walk"
    predict(run, "absent.mp4").refused("absent.mp4 does not exist")
    Path("empty").mkdir()
    predict(run, "empty").refused("holds no pictures and no videos")
    Path("notes.mp4").write_text("not a video")
    predict(run, "notes.mp4").refused("not a video")
    save(texture(0, 50, 50), frames / "00001.jpg")
    predict(run, frames, "--no-stills").refused("00001.jpg is 50x50")
    truncate(frames / "00001.jpg")
    predict(run, frames).refused("00001.jpg is truncated")
    save(box(), Path("out/masks/00000.png"))
    predict(run, videos / "images/swim").refused("not empty")


def test_the_manuals_python_example_runs(run, shared):
    (example,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    shutil.copytree(run, "runs/first")
    write_video(Path("clip.mp4"), sliding(0, 3))
    exec(example, names := {})
    assert names["prediction"].mask.shape == names["prediction"].soft.shape == (64, 96)
    segmenter = Segmenter(run, depth_model=str(shared / "models/depth-small"))
    frame = next(read_video("clip.mp4"))
    assert np.array_equal(segmenter.image(frame).soft, segmenter.image(Image.fromarray(frame)).soft)
    with pytest.raises(ValueError, match="uint8 RGB"):
        segmenter.image(frame / 255)
    assert not list(segmenter.video([]))


def peak_memory(*arguments):
    watched = "import trainer.predict; trainer.predict.main(standalone_mode=False); "
    watched += "print(open('/proc/self/status').read())"
    status = subprocess.check_output(
        [sys.executable, "-c", watched, "--device=cpu", *map(str, arguments)], text=True
    )
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_a_videos_length_and_4k_is_bounded(run, monkeypatch):
    # What glibc's heap keeps of freed 4K arrays varies by hundreds of MB between runs.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", str(2**23))
    peaks = {}
    for name, count, size in (
        ("short", 100, (192, 128)),
        ("long", 1200, (192, 128)),
        ("4k", 3, (3840, 2160)),
    ):
        frames = sliding(0, 3, *size)
        write_video(Path(f"{name}.mp4"), (frames[number % 3] for number in range(count)))
        peaks[name] = peak_memory("--checkpoint", run, f"{name}.mp4", "--out", name)
        assert len(list(Path(name, "masks").iterdir())) == count
    assert peaks["long"] < peaks["short"] + 25 * 10**6  # its frames alone are 88 MB
    assert peaks["4k"] < peaks["short"] + 10**9
    assert Image.open("4k/masks/00002.png").size == (3840, 2160)


def test_a_flow_picture_of_another_shape_is_refused_as_in_a_build(run):
    save(texture(0, 96, 64), Path("photo.png"))
    save(texture(1, 64, 96), Path("flow/photo.png"))
    predict(run, "photo.png", "--flow-from", "flow").refused("is 64x96, but its image is 96x64")
    save(texture(1, 48, 32), Path("flow/photo.png"))
    predict(run, "photo.png", "--flow-from", "flow").succeeded()
