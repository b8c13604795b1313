"""`predict` on many inputs: their names, bad ones among them, and running again."""

import csv
import shutil
import signal
import threading
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from commands import fit, in_process, pipeline, running, spawn, wait_for
from datasets_on_disk import (
    box,
    depth_of,
    distance,
    hashes_under,
    save,
    sliding,
    texture,
    truncate,
    write_still,
)
from pipeline.estimators import Dis
from pipeline.sources.continuity import look_like_a_video
from trainer.inference import read_video
from trainer.inference.runner import Runner
from video_files import write_video


def predict(checkpoint, *arguments, out="out"):
    return in_process("trainer.predict", "--checkpoint", checkpoint, "--device=cpu", "--out", out, *arguments)


def results(out="out"):
    return {name: digest for name, digest in hashes_under(out).items() if not name.startswith(".")}


def overlays():
    return sorted(name for name in results() if "overlay" in name)


@pytest.fixture
def encoded(monkeypatch):
    """Has an element for each frame that reaches the network."""
    frames, encode = [], Runner.encode
    monkeypatch.setattr(Runner, "encode", lambda runner, *x: frames.extend(x[0]) or encode(runner, *x))
    return frames


@pytest.fixture(scope="module")
def tsanet(sets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tsanet")
    options = ["--model", "tsanet", "--no-freeze-batch-norm", "--steps", 15, "--lr", 5e-3]
    fit(sets / "mixed", *options, out=folder).succeeded()
    return folder


def test_each_of_many_inputs_gets_what_it_would_alone_and_models_load_once(tsanet, videos, monkeypatch):
    for number, name in enumerate(["day1/clip.mp4", "day2/clip.mp4", "all/a.mov", "all/deep/b.v2.mkv"]):
        write_video(Path(name), sliding(number, 3))
    truncate(write_video(Path("all/cut.mp4"), sliding(0, 3)))
    loads, load = [], Dis.load
    monkeypatch.setattr(Dis, "load", lambda *given: loads.append(1) or load(*given))
    inputs = ["absent.avi", "day1/clip.mp4", "day2/clip.mp4", "all", "day1/clip.mp4", videos / "images/walk"]
    predict(tsanet, *inputs, "--soft").refused("absent.avi does not exist", "cut.mp4 is damaged", "Skipped 2")
    names = ["all/a", "all/deep/b.v2", "day1/clip", "day2/clip", "walk"]
    assert overlays() == [f"{name}/overlay.mp4" for name in names]
    assert loads == [1]
    predict(tsanet, "day2/clip.mp4", "--soft", out="alone").succeeded()
    assert results("alone") == results("out/day2/clip")
    write_video(Path("all/cut.mp4"), sliding(0, 3))
    predict(tsanet, *inputs[1:], "--soft").succeeded("done already: 5")
    assert "all/cut/overlay.mp4" in overlays()


def test_photos_of_any_sizes_are_independent_and_bad_ones_are_named(tsanet, stills, monkeypatch):
    monkeypatch.setattr("trainer.inference.collection._PIXELS_IN_A_GROUP", 3 * 96 * 64)
    write_still(stills, "nested/wide", 9, 130, 50)
    truncate(stills / "images/001.jpg")
    (stills / "depth/002.png").unlink()
    save(texture(0), stills / "images/003.png")
    options = ["--depth-from", stills / "depth", "--soft"]
    outcome = predict(tsanet, stills / "images", "--stills", *options)
    outcome.refused(
        "001.jpg is truncated", "no file named 002", "003.png would get the same name", "Skipped 3"
    )
    assert overlays() == [
        f"overlays/{name}.jpg" for name in ["000", "003", "004", "005", "006", "nested/wide"]
    ]
    assert Image.open("out/masks/nested/wide.png").size == (130, 50)
    predict(tsanet, stills / "images/005.jpg", stills / "images/000.jpg", *options, out="two").succeeded()
    assert results("two")["005/soft/005.png"] == results()["soft/005.png"]


def test_unrelated_photos_of_one_size_are_not_taken_for_a_video(run, stills):
    predict(run, stills / "images").refused("look unrelated", "--stills", "--no-stills")
    pipeline("flow", stills / "images", "--flow-model", "dis", "--out", "flow").refused("look unrelated")
    assert not Path("out").exists()
    predict(run, stills / "images", "--stills", "--depth-from", stills / "depth").succeeded("photos: 7")
    predict(run, stills / "images", "--no-stills", out="video").succeeded("taken as a video's frames")


def test_real_videos_and_real_photos_are_told_apart(shared):
    folders = [*shared.glob("data/DAVIS/JPEGImages/480p/*"), *shared.glob("data/ViSal/ViSal/*")]
    assert [look_like_a_video(sorted(folder.glob("*.jpg"))[:10]) for folder in folders] == [True] * 67
    photos = sorted(shared.glob("data/DUTS/DUTS-TR/DUTS-TR-Image/*"))
    assert not any(look_like_a_video(photos[start : start + 2]) for start in range(0, 400, 2))


def test_a_folder_of_frames_stays_one_video_whatever_lies_in_its_folders(run, videos):
    frames = videos / "images/walk"
    shutil.copytree(videos / "masks/walk", frames / "truth")
    predict(run, frames).succeeded("its folders are not read: truth")
    assert overlays() == ["overlay.mp4"]


def test_flows_output_serves_for_several_inputs(run, videos):
    inputs = [videos / "images/walk", write_video(Path("clip.mp4"), sliding(0, 3))]
    pipeline("flow", *inputs, "--flow-model", "dis", "--out", "flow").succeeded()
    predict(run, *inputs, "--flow-from", "flow").succeeded()
    assert overlays() == ["clip/overlay.mp4", "walk/overlay.mp4"]


def test_a_videos_missing_files_are_made_again_and_the_others_stay(tsanet):
    numbers = [0, 1, 2, 10, 11, 12, 13]  # with a gap
    for number, frame in zip(numbers, sliding(0, 7), strict=True):
        save(frame, Path(f"clip/{number}.png"))
    predict(tsanet, "clip", "--soft").succeeded()
    save(box(), Path("out/masks/1.png"))
    whole = results()
    for file in ["overlay.mp4", "soft/2.png", "soft/11.png"]:
        Path("out", file).unlink()
    predict(tsanet, "clip", "--soft").succeeded()
    assert results() == whole


def test_only_new_changed_and_missing_photos_are_done_again(run, stills, encoded):
    command = [stills / "images", "--stills", "--depth-from", stills / "depth"]
    out = stills / "images/out"  # whose own pictures are no input
    for expected in (7, 0):
        encoded.clear()
        predict(run, *command, out=out).succeeded()
        assert len(encoded) == expected
    write_still(stills, "new", 20)
    write_still(stills, "000", 21, 50, 40)
    (out / "masks/004.png").write_bytes(b"")
    predict(run, *command, out=out).succeeded("done already: 5")
    assert len(encoded) == 3
    assert Image.open(out / "masks/000.png").size == (50, 40)
    predict(run, *command, "--cutout", out=out).succeeded()
    assert len(list(out.glob("cutouts/*"))) == 8


def test_results_are_never_mixed_with_or_replaced_by_others(run, learnt, stills):
    write_video(Path("a.mp4"), sliding(0, 5))
    write_video(Path("b.mp4"), sliding(1, 3))
    predict(run, "a.mp4").succeeded()
    before = results()
    predict(run, "b.mp4").refused("not of b.mp4")
    predict(learnt, "a.mp4", "--flow-model=dis").refused("another checkpoint")
    predict(run, "a.mp4", "--flow-max-side", 64).refused("other options")
    predict(run, stills / "images", "--stills", "--depth-from", stills / "depth").refused("another input")
    Path("moved").mkdir()
    predict(run, shutil.move("a.mp4", "moved")).succeeded("done already")
    assert results() == before
    write_video(Path("moved/a.mp4"), sliding(2, 3))  # changed in its place, and shorter
    predict(run, "moved/a.mp4").succeeded()
    assert len(results()) == 5


@pytest.mark.slow
@pytest.mark.parametrize("event", ["kill", "full disk"])
def test_a_broken_off_command_is_finished_by_the_next(event, run):
    frames = sliding(0, 20)
    write_video(Path("clip.mp4"), (frames + frames[::-1]) * 6)
    predict(run, "clip.mp4", "--soft", out="unbroken").succeeded()
    command = ["trainer.predict", "--checkpoint", run, "--device=cpu", "clip.mp4", "--soft", "--out", "out"]
    if event == "kill":
        with running(*command) as process:
            wait_for(process, "out/**/*.draft")
    else:
        resource = pytest.importorskip("resource")

        def limit():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

        spawn(*command, preexec_fn=limit).refused("Free some space")
    assert not Path("out/overlay.mp4").exists()
    predict(run, "clip.mp4", "--soft").succeeded()
    assert results() == results("unbroken")
    assert not list(Path("out").rglob("*.draft"))


def test_a_cutout_is_the_input_under_a_soft_alpha_and_hides_nothing(learnt):
    size = (1301, 975)  # larger than the models work at
    save(photo := texture(0, 96, 72).repeat(14, 0).repeat(14, 1)[: size[1], : size[0]], Path("photo.png"))
    save(depth_of(truth := box(3, *size)), Path("depth/photo.png"))
    predict(learnt, "photo.png", "--depth-from", "depth", "--cutout").succeeded()
    cutout, mask = (
        np.asarray(Image.open("out/cutouts/photo.png")),
        np.asarray(Image.open("out/masks/photo.png")),
    )
    rgb, alpha = cutout[..., :3], cutout[..., 3]
    assert np.array_equal(alpha > 127, mask == 255)
    assert alpha[truth].mean() > 4 * alpha[~truth].mean()
    assert len(np.unique(alpha)) > 100 and (alpha == 0).mean() > 0.3
    assert np.array_equal(rgb, photo * (alpha > 0)[..., None])


def test_an_overlay_keeps_the_colours_outside_the_object(learnt):
    write_video(Path("clip.mp4"), [np.full((720, 1280, 3), (30, 180, 70), np.uint8)] * 2)
    predict(learnt, "clip.mp4", "--flow-model", "dis").succeeded()
    outside = np.asarray(Image.open("out/masks/00000.png")) == 0
    ours, theirs = (next(read_video(file))[outside] for file in ("out/overlay.mp4", "clip.mp4"))
    assert distance(np.median(ours, 0), np.median(theirs, 0)).max() <= 3


def test_edits_and_added_files_outlive_a_touched_a_changed_and_an_emptied_input(run):
    clip = write_video(Path("clip.mp4"), sliding(0, 3))
    predict(run, clip, "--cutout").succeeded()
    Path("out/cutouts/notes.txt").write_text("mine")
    save(box(), Path("out/masks/00001.png"))
    before = results()
    clip.touch()
    predict(run, clip).succeeded("done already")
    write_video(clip, sliding(1, 3))
    predict(run, clip).refused("00001.png", "edited")
    assert results() == before
    Path("out/masks/00001.png").unlink()
    before = results()
    clip.write_bytes(b"")
    predict(run, clip).refused("clip.mp4")
    assert results() == before
    predict(run, write_video(clip, sliding(1, 2))).succeeded()
    assert sorted(name for name in results() if "cutouts/" in name) == [
        f"cutouts/{name}" for name in ("00000.png", "00001.png", "notes.txt")
    ]


def test_done_already_rests_on_the_content_of_given_maps(run, stills):
    command = [stills / "images", "--stills", "--depth-from", stills / "depth"]
    predict(run, *command).succeeded()
    save(depth_of(box(9)), stills / "depth/003.png")
    predict(run, *command).succeeded("photos: 1; done already: 6")


def test_earlier_results_inside_an_input_are_not_inputs(run):
    write_video(Path("v/clip.mp4"), sliding(0, 3))
    for out in ("v/r", "v/r2"):
        predict(run, "v", out=out).succeeded("video files: 1")
    assert results("v/r") == results("v/r2")


def test_many_clips_leave_no_thread_behind(run):
    for number in range(6):
        write_video(Path(f"clips/{number}.mp4"), sliding(number, 2))
    before = threading.active_count()
    predict(run, "clips").succeeded()
    assert threading.active_count() <= before + 2  # the progress bar's monitor may stay


def test_the_table_and_the_transparent_video_say_what_the_masks_do(learnt):
    write_video(Path("clip.mp4"), sliding(0, 3), rate=20)
    for number in range(3):
        save(depth_of(box(number)), Path(f"depth/{number:05d}.png"))
    predict(learnt, "clip.mp4", "--depth-from", "depth", "--cutout", "--soft").succeeded()
    rows = list(csv.DictReader(Path("out/frames.csv").read_text("utf-8-sig").splitlines()))
    with av.open("out/cutout.webm") as container:
        decoder = av.CodecContext.create("libvpx-vp9", "r")  # FFmpeg's own decoder drops the alpha
        shown = [frame for packet in container.demux() for frame in decoder.decode(packet)]
    for number, (row, frame) in enumerate(zip(rows, shown, strict=True)):
        mask, soft = (Image.open(Path("out", kind, row["mask"])) for kind in ("masks", "soft"))
        (left, top, right, bottom), inside = mask.getbbox(), np.asarray(mask) > 0
        expected = [number / 20, inside.sum(), left, top, right - left, bottom - top]
        expected.append(np.asarray(soft)[inside].mean() / 255)
        assert list(map(float, list(row.values())[1:])) == pytest.approx(expected, abs=0.005)
        assert np.mean((frame.to_ndarray(format="rgba")[..., 3] > 127) == inside) > 0.99
