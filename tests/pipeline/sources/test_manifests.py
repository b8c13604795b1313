"""The manifests that ship, on trees laid out as their archives are, and manifests that users write."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from commands import pipeline
from datasets_on_disk import (
    SPLITS,
    box,
    hashes_under,
    listing_of,
    pixels,
    samples_of,
    save,
    texture,
    write_davis,
    write_duts,
)
from pipeline.sources.manifest import load_manifest
from pipeline.sources.pairing import take_inventory
from pipeline.sources.roots import locate

DIS = ("--flow-model", "dis")


def videos_in(folder):
    return {sample["json"]["video"] for sample in samples_of(folder).values()} - {None}


@pytest.mark.parametrize("year", [2016, 2017])
def test_either_davis_archive_gives_the_2016_splits(year):
    write_davis(Path("data/DAVIS"), year)
    for name, split in (("davis", "train"), ("davis-val", "val")):
        pipeline("build", name, *DIS).succeeded()
        assert videos_in(f"shards/{name}") == set(SPLITS[split])
        for sample in samples_of(f"shards/{name}").values():
            assert (pixels(sample["mask.png"]) == 255 * box(sample["json"]["frame"])).all()
            assert sample["json"]["split"] == split


def test_the_real_davis_and_duts_trees_are_found_whole(shared):
    def inventory(name, root):
        manifest = load_manifest(name)
        return take_inventory(manifest, locate(manifest, shared / "data" / root))

    train, val = inventory("davis", "DAVIS"), inventory("davis-val", "DAVIS")
    assert (len(train.videos), len(val.videos), len({*train.videos, *val.videos})) == (30, 20, 50)
    assert len(inventory("duts", "DUTS").items) == 1500


def test_youtube_vos_gives_its_frames_in_steps_of_five_with_all_objects_merged():
    for frame in (0, 5, 10):
        save(texture(frame), Path(f"data/ytvos/train/JPEGImages/0a1b/{frame:05d}.jpg"))
        ids = Image.fromarray(np.where(box(0), 1, 3 * box(4)).astype(np.uint8))
        ids.putpalette([0, 0, 0, 236, 95, 103, 249, 145, 87, 250, 200, 99])
        save(ids, Path(f"data/ytvos/train/Annotations/0a1b/{frame:05d}.png"))
    Path("data/ytvos/train/meta.json").write_text("{}")
    pipeline("build", "ytvos", *DIS).succeeded("3 frames")
    for frame, sample in enumerate(samples_of("shards/ytvos").values()):
        assert sample["json"]["frame"] == frame
        assert (pixels(sample["mask.png"]) == 255 * (box(0) | box(4))).all()


def test_a_davis_frame_without_its_mask_is_a_fault(tmp_path):
    (write_davis(tmp_path / "DAVIS") / "Annotations/480p/bus/00001.png").unlink()
    pipeline("build", "davis", "--root", "DAVIS", *DIS).refused("bus/00001.jpg has no mask")


def test_a_wrong_root_is_explained(tmp_path):
    pipeline("build", "duts", "--root", "slip").refused("no folder slip", "--root")
    write_davis(tmp_path / "downloads/DAVIS")
    for root in ("downloads", "downloads/DAVIS/JPEGImages"):
        pipeline("build", "davis", "--root", root).refused(
            "has no JPEGImages/480p", "such as downloads/DAVIS"
        )
    pipeline("build", "dutz").refused("no manifest dutz", "davis, davis-val")
    assert not Path("shards").exists()


def test_mixed_builds_what_is_missing_and_holds_no_validation_video(onnx_depth):
    write_davis(Path("data/davis"))
    write_duts(Path("data/duts"))
    pipeline("build", "davis", *DIS).succeeded()
    pipeline("build", "davis-val", *DIS).succeeded()
    pipeline("build", "mixed", "--depth-model", onnx_depth).succeeded("Taking shards/davis ")
    parts = listing_of("shards/mixed")["parts"]
    assert [(part["name"], part["weight"]) for part in parts] == [("davis", 1), ("duts", 3)]
    assert videos_in("shards/mixed") == {"bear", "bus"}
    assert sorted(sample["json"]["split"] for sample in samples_of("shards/duts").values()) == [
        "test",
        "train",
    ]


def test_mixed_refuses_validation_videos_under_the_training_name():
    write_davis(Path("data/davis"))
    pipeline("build", "davis-val", *DIS, "--out", "shards/davis").succeeded()
    pipeline("build", "mixed").refused("holds davis (val), not davis (train)")


MANIFEST = """\
dataset = "mine"
kind = "videos"
terms = "<script>alert(1)</script> [x](http://example.org)"

[[folders]]
images = "images"
masks = "masks"
video_list = ["list.txt"]
"""


def test_files_saved_on_windows_read_the_same(videos):
    for out, newline, encoding in (("plain", "\n", "utf-8"), ("windows", "\r\n", "utf-8-sig")):
        Path("mine.toml").write_text(MANIFEST, encoding, newline=newline)
        (videos / "list.txt").write_text(
            "walk \n\n" if out == "windows" else "walk", encoding, newline=newline
        )
        pipeline("build", "mine.toml", "--root", videos, *DIS, "--out", out).succeeded()
    assert videos_in("plain") == {"walk"}
    assert hashes_under("windows") == hashes_under("plain")
    assert r"\<script\>alert(1)\</script\> \[x\]" in Path("plain/README.md").read_text()


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("terms", "term", "term: unknown key"),
        ('"videos"', '"video"', "kind: input should be 'stills' or 'videos'"),
        ('"images"', '"../images"', "folders.0.images"),
        ('"mine"', "mine", "line 1"),
        ('"images"', '"images/v{video}"', "whole folder name"),
        ('"mine"', '"../mine"\narchives = [{ url = "http://127.0.0.1:1/x.zip" }]', "names a folder"),
    ],
)
def test_a_mistake_in_a_manifest_is_named(right, wrong, message):
    Path("mine.toml").write_text(MANIFEST.replace(right, wrong))
    pipeline("build", "mine.toml").refused(message)


def test_a_listed_video_that_is_absent_is_named(videos):
    Path("mine.toml").write_text(MANIFEST)
    (videos / "list.txt").write_text("walk\nfly\n")
    pipeline("build", "mine.toml", "--root", videos, *DIS).refused("lacks videos", "fly")
