"""Each benchmark's layout, on a tree built to its description."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from commands import pipeline
from datasets_on_disk import (
    box,
    distance,
    listing_of,
    pixels,
    samples_of,
    save,
    sliding,
    texture,
    write_videos,
)

DIS = ("--flow-model", "dis")
WHITE = np.uint8(255)


def labels_in(name):
    """Each labelled frame's mask, by its video and its image's file name."""
    return {
        (sample["json"]["video"], Path(source).name): pixels(sample["mask.png"]) > 0
        for source, sample in samples_of(f"shards/{name}").items()
        if "mask.png" in sample
    }


def assert_labels(name, expected):
    labels = labels_in(name)
    assert labels.keys() == expected.keys()
    for frame, mask in expected.items():
        assert np.array_equal(labels[frame], mask), frame


def origin_of(name):
    return listing_of(f"shards/{name}")["parts"][0]["origin"]


def write_frames(folder, names, seed=0, **size):
    for name, frame in zip(names, sliding(seed, len(names), **size), strict=True):
        save(frame, Path(folder, name))


def test_fbms_pairs_by_frame_number_and_reads_each_kind_of_mask():
    root = Path("data/FBMS/Testset")
    write_frames(root / "cats01", [f"cats01_{n:04d}.jpg" for n in range(1, 7)])
    (root / "cats01/cats01.bmf").write_text("6 1\n")
    coloured = np.full((64, 96, 3), WHITE)
    coloured[box(0)], coloured[box(4)] = (0, 0, 0), (255, 255, 0)
    save(coloured, root / "cats01/GroundTruth/cats01_0002_gt.ppm")
    for other in ("cats01_0002.pgm", "cats01_PROB_0005_gt.ppm", "cats01_0005_PROB.pgm"):
        save(texture(0)[..., 0], root / "cats01/GroundTruth" / other)
    # Three regions, at 8%, 20% and 60% of full scale.
    regions = np.repeat(np.uint8([0, 20, 51, 153]), 24)[None].repeat(64, axis=0)
    for video, frame, mask in [
        ("cars1", "cars1_{:02d}.jpg", "cars1_009.pgm"),
        ("marple2", "marple2_{:03d}.jpg", "marple2_9.pgm"),
        ("marple7", "marple7{:03d}.jpg", "marple7_009.pgm"),
        ("tennis", "tennis{}.jpg", "tennis9.pgm"),
    ]:
        write_frames(root / video, [frame.format(n) for n in (8, 9, 10)])
        save(regions, root / video / "GroundTruth" / mask)
    shutil.copytree(root / "cars1", "data/FBMS/Trainingset/cars2")

    pipeline("build", "fbms", *DIS).succeeded("partial: 5 of 30 videos")
    expected = {
        ("cats01", "cats01_0002.jpg"): box(0) | box(4),
        ("cars1", "cars1_09.jpg"): regions >= 51,
        ("marple2", "marple2_009.jpg"): regions >= 153,
        ("marple7", "marple7009.jpg"): regions >= 20,
        ("tennis", "tennis9.jpg"): regions >= 51,
    }
    assert_labels("fbms", expected)
    assert samples_of("shards/fbms")["Testset/tennis/tennis9.jpg"]["json"]["frame"] == 1
    assert origin_of("fbms")["protocol"] == "fbms"


@pytest.mark.parametrize("mask", ["bear01_0020_gt.ppm", "ducks01_0300_gt.ppm"])
def test_real_fbms_masks_are_all_that_is_not_white(mask, shared):
    video, number, _ = mask.split("_")
    truth = Image.open(shared / "data/odd/fbms" / mask)
    folder = Path("data/fbms/Testset", video)
    write_frames(folder, [f"{video}_{number}.jpg"], width=truth.width, height=truth.height)
    save(truth, folder / "GroundTruth" / mask)
    pipeline("build", "fbms", *DIS).succeeded()
    (ours,) = labels_in("fbms").values()
    white = {colour: count for count, colour in truth.getcolors()}[255, 255, 255]
    assert (~ours).sum() == white > ours.size / 2


def test_real_youtube_objects_frames_take_the_size_of_their_labels(shared):
    real, shot = shared / "data/odd/youtube-objects", Path("data/youtube-objects/cow/data/0007/shots/001")
    shutil.copytree(real / "gt/01", shot / "labels")
    for frame in real.glob("*.jpg"):
        image = Image.open(frame)
        save(image.resize((2 * image.width, 2 * image.height)), shot / frame.name, quality=95)
    pipeline("build", "youtube-objects", *DIS).succeeded("(7 labelled) of 1 video")
    expected = {
        ("cow/0007/001", f"frame{int(label.stem):04d}.jpg"): np.asarray(Image.open(label).convert("L")) > 127
        for label in (real / "gt/01").iterdir()
    }
    assert_labels("youtube-objects", expected)
    for source, sample in samples_of("shards/youtube-objects").items():
        assert pixels(sample["flow.jpg"]).shape[:2] == next(iter(expected.values())).shape
        original = Image.open(real / Path(source).name).resize(pixels(sample["image.jpg"]).shape[1::-1])
        assert distance(pixels(sample["image.jpg"]), original).mean() < 3


def test_youtube_objects_takes_labelled_shots_of_png_frames_and_repacked_labels():
    for shot in ("cat/data/0001/shots/001", "dog/data/0001/shots/001", "dog/data/0002/shots/001"):
        write_frames(f"data/youtube-objects/{shot}/images", [f"{n:05d}.png" for n in range(1, 5)])
    save(box() * np.uint8(1), Path("data/youtube-objects/cat/data/0001/shots/001/labels/00001.png"))
    save(box() * WHITE, Path("data/youtube-objects/dog/data/0001/shots/001/labels/00003.jpg"))
    pipeline("build", "youtube-objects", *DIS).succeeded()
    assert_labels(
        "youtube-objects", {("cat/0001/001", "00001.png"): box(), ("dog/0001/001", "00003.png"): box()}
    )


def test_long_videos_keeps_few_frames_and_drops_void(shared):
    file = shared / "data/odd/davis2017-palette/00000.png"
    ids = np.asarray(Image.open(file))
    names = [f"{n:05d}.jpg" for n in range(7)]
    write_frames("data/long-videos/JPEGImages/rat", names, width=ids.shape[1], height=ids.shape[0])
    save(Image.open(file), Path("data/long-videos/Annotations/rat/00003.png"))
    pipeline("build", "long-videos", *DIS).succeeded("3 frames (1 labelled)")
    assert_labels("long-videos", {("rat", "00003.jpg"): (ids > 0) & (ids < 255)})


@pytest.mark.parametrize(
    ("name", "masks"), [("davsod", "GT_object_level"), ("davsod", "ground-truth"), ("visal", "ground-truth")]
)
def test_saliency_sets_with_masks_beside_each_video(name, masks):
    for video in ("select_0043", "select_0115"):
        write_frames(f"data/{name}/{video}/Imgs", ["0001.png", "0002.png"])
        save(box(1) * WHITE, Path(f"data/{name}/{video}/{masks}/0002.png"))
        save(box(5) * WHITE, Path(f"data/{name}/{video}/GT_instance_level/0002.png"))
    pipeline("build", name, *DIS).succeeded("4 frames (2 labelled) of 2 videos")
    assert_labels(name, {("select_0043", "0002.png"): box(1), ("select_0115", "0002.png"): box(1)})
    assert origin_of(name)["protocol"] == "vsod"


@pytest.mark.parametrize(
    ("frame", "mask"), [("{video}_{n}", "{video}_{n}"), ("{n}", "{video}{n}"), ("{n}", "{video}_{n}")]
)
def test_visal_with_one_folder_of_masks_keeps_boat_and_boat2_apart(frame, mask):
    expected = {}
    for seed, (video, extension) in enumerate(
        [("boat", "bmp"), ("boat2", "png"), ("cow", "png"), ("cow2", "bmp")]
    ):
        names = [f"{frame.format(video=video, n=n)}.jpg" for n in ("001", "002")]
        write_frames(f"data/ViSal/{video}", names)
        save(
            box(seed) * WHITE, Path(f"data/ViSal/GroundTruth/{mask.format(video=video, n='001')}.{extension}")
        )
        expected[video, names[0]] = box(seed)
    assert "left out" not in pipeline("build", "visal", *DIS).succeeded().text
    assert_labels("visal", expected)


def test_a_mask_that_fits_two_videos_or_two_masks_of_one_frame_are_refused():
    for video in ("boat", "cow"):
        write_frames(f"data/visal/{video}", ["001.jpg"])
    save(box() * WHITE, Path("data/visal/GroundTruth/001.png"))
    pipeline("build", "visal", *DIS).refused("several videos", "001.png")
    write_frames("data/fbms/Testset/cars", ["cars_1.jpg"])
    for name in ("cars_1.pgm", "cars_01.pgm"):
        save(box() * WHITE, Path("data/fbms/Testset/cars/GroundTruth", name))
    pipeline("build", "fbms", *DIS).refused("has 2 labels, such as cars_01.pgm and cars_1.pgm")


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("dutsv2", "."),
        ("youtube-objects", "cat/0001"),
        *((name, "clip") for name in ("ytvos", "fbms", "long-videos", "davsod", "visal")),
    ],
)
def test_the_authors_prepared_sets_build_with_their_own_flow_and_no_model(name, folder, tmp_path):
    root = write_videos(tmp_path / "theirs", {folder: 2}, images="JPEGImages", masks="Annotations")
    flows = [save(texture(n), root / f"JPEGFlows/{folder}/{n:05d}.jpg").read_bytes() for n in range(2)]
    pipeline("build", name, "--root", root).succeeded("given flow pictures")
    assert [sample["flow.jpg"] for _, sample in sorted(samples_of(f"shards/{name}").items())] == flows
    if name != "dutsv2":
        assert {video for video, _ in labels_in(name)} == {folder}
        pipeline("build", name, "--root", root, *DIS, "--out", "anew").succeeded("flow by dis")


@pytest.mark.parametrize(
    ("name", "home"),
    [
        ("ytvos", "youtube-vos.org"),
        ("youtube-objects", "ethz.ch"),
        ("long-videos", "kaggle"),
        ("davsod", "DAVSOD"),
        ("visal", "ViSal"),
    ],
)
def test_a_dataset_that_cannot_be_fetched_says_where_to_get_it_and_where_to_put_it(name, home):
    pipeline("build", name).refused(home, f"unpack it as data/{name}")


def test_the_published_counts_make_a_whole_set():
    write_videos(Path("data/long-videos"), dict.fromkeys("abc", 2), images="JPEGImages", masks="Annotations")
    assert "partial" not in pipeline("build", "long-videos", *DIS).succeeded().text
    shutil.rmtree("data/long-videos/JPEGImages/c")
    pipeline("build", "long-videos", *DIS, "--prune").succeeded()
    assert origin_of("long-videos")["partial"] == "2 of 3 videos"
    assert "partial: 2 of 3 videos" in Path("shards/long-videos/README.md").read_text()
