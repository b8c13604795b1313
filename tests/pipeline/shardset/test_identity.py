"""One picture has one identity: in a split, and in what a checkpoint was trained on."""

import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from commands import build_stills, build_videos, evaluate, fit, pipeline
from damage import as_an_earlier_release, with_comment
from datasets_on_disk import samples_of, save, texture, write_still, write_stills, write_videos
from pipeline.shardset.copies import NEAR_BITS, Groups


def split(source, *options, under=Path()):
    outcome = pipeline("select", source, *options, "--out", under / "out", "--rest", under / "rest")
    outcome.succeeded()
    return set(samples_of(under / "out")), set(samples_of(under / "rest"))


def write_copy(root, photo, number, how):
    """Returns the name of a still that is a copy of this photo, or the photo itself."""
    name = f"p{photo}_jpg.rf.{photo * 100 + number:032x}" if how == "roboflow" else f"{number}-of-{photo}"
    write_still(root, name, photo)
    data = (file := root / f"images/{name}.jpg").read_bytes()
    if how == "metadata":
        file.write_bytes(with_comment(data, b"copy %d" % number))
    elif how == "saved again":
        Image.open(io.BytesIO(data)).point(lambda level: level * 0.9).save(file, quality=50 + number)
    elif how == "roboflow" and number:
        Image.open(io.BytesIO(data)).rotate(180 + 20 * number).save(file)
    return file.name


copies = st.lists(st.sampled_from(["equal", "metadata", "saved again"]), min_size=1, max_size=3)
photos = st.lists(copies | st.just(["roboflow"] * 3), min_size=2, max_size=5)


@settings(max_examples=15)
@given(photos, st.sampled_from([0.1, 0.3, 0.5, 0.9]), st.integers(0, 99))
def test_a_split_loses_nothing_and_keeps_each_photos_copies_on_one_side(photos, fraction, seed):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        groups = [
            {write_copy(root / "files", photo, *each) for each in enumerate(hows)}
            for photo, hows in enumerate(photos)
        ]
        build_stills(root / "files", "--shard-size", 4, out=root / "set").succeeded()
        out, rest = split(root / "set", "--fraction", fraction, "--seed", seed, under=root)
    assert out and rest and not out & rest and out | rest == set().union(*groups)
    assert all(group <= out or group <= rest for group in groups)
    assert abs(len(out) - fraction * len(out | rest)) <= 3


@given(st.integers(0, 2**32), st.integers(1, 60))
def test_near_hashes_are_grouped_as_by_comparing_every_pair(seed, stills):
    rng = np.random.default_rng(seed)
    hashes = [int(rng.integers(2**64, dtype=np.uint64))]
    for _ in range(59):
        flipped = rng.choice(64, rng.choice([0, 1, NEAR_BITS, NEAR_BITS + 1, 30]), replace=False)
        hashes.append(hashes[rng.integers(len(hashes))] ^ sum(1 << int(bit) for bit in flipped))
    expected = list(range(60))
    for one, other in ((one, other) for one in range(stills) for other in range(60)):
        if (hashes[one] ^ hashes[other]).bit_count() <= NEAR_BITS:
            expected = [expected[one] if label == expected[other] else label for label in expected]
    hashed, groups = [(item, f"{value:016x}") for item, value in enumerate(hashes)], Groups(60)
    groups.join_near(hashed[:stills], hashed)
    assert np.array_equal(groups.labels[:, None] == groups.labels, np.equal.outer(expected, expected))


@pytest.mark.parametrize(
    ("case", "group_of"),
    [
        ("split-augmented-copies", lambda name: name[:2]),
        ("split-frames-as-stills", lambda name: name[:5]),
        ("split-exact-copies", lambda name: name[-5]),
    ],
)
def test_real_exports_are_split_between_their_photos(case, group_of, shared):
    images = shared / "cases" / case / "images"
    for file in images.iterdir():
        width, height = Image.open(file).size
        save(texture(0, width, height)[..., 0], Path("depth", f"{file.stem}.png"))
    labels = ["--masks", images.with_name("labels.json"), "--depth-from", "depth"]
    pipeline("build", "stills", "--images", images, *labels, "--out", "set").succeeded()
    for seed in range(3):
        out, rest = split("set", "--fraction", 0.25, "--seed", seed, under=Path(str(seed)))
        assert not set(map(group_of, out)) & set(map(group_of, rest))


def test_a_stated_group_stays_together_and_a_count_is_never_exceeded(tmp_path):
    for number in range(9):
        write_still(tmp_path, f"cam{number // 3}_{number}", number)
    build_stills(tmp_path).succeeded()
    out, _ = split("set", "--count", 5, "--group", r"cam(\d)_\d")
    assert len(out) == 3 and len({name[:4] for name in out}) == 1
    pipeline("select", "set", "--count", 2, "--group", r"cam\d", "--out", "few").refused(
        "smallest group has 3"
    )


def test_copies_follow_a_match_only_into_a_split(tmp_path):
    names = [
        write_copy(tmp_path, *each) for each in [(0, 0, "equal"), (0, 1, "saved again"), (1, 0, "equal")]
    ]
    build_stills(tmp_path).succeeded()
    assert split("set", "--match", names[0]) == (set(names[:2]), {names[2]})
    assert split("set", "--match", names[0], "--split-similar", under=Path("apart"))[0] == {names[0]}
    pipeline("select", "set", "--match", names[0], "--out", "one").succeeded("1 still")


def test_a_video_goes_with_its_stills_in_a_mix_but_not_with_another_of_its_camera(tmp_path):
    footage, photos = (
        write_videos(tmp_path / "footage", {"a": 3, "b": 3}),
        write_stills(tmp_path / "photos", 2),
    )
    for frame in range(3):
        Image.open(footage / f"images/a/{frame:05d}.jpg").save(
            footage / f"images/b/{frame:05d}.jpg", quality=60
        )
    for video in "ab":
        save(texture(0) * 0, footage / f"images/{video}/00000.jpg")
    build_videos(footage, out="videos").succeeded()
    assert len(split("videos", "--fraction", 0.5, under=Path("alone"))[0]) == 3
    Image.open(footage / "images/a/00001.jpg").save(photos / "images/000.jpg", quality=80)
    build_stills(photos).succeeded()
    pipeline("mix", "videos", "set", "--out", "mix").succeeded()
    assert split("mix", "--match", "a")[1] == {"001.jpg"}


def test_an_index_with_no_hashes_gives_the_same_split(mixed, sets):
    as_an_earlier_release(mixed)
    assert split(mixed, "--fraction", 0.5) == split(sets / "mixed", "--fraction", 0.5, under=Path("new"))


def test_an_index_with_no_hashes_costs_decoding_only_where_pictures_are_compared(mixed, monkeypatch):
    as_an_earlier_release(mixed)
    monkeypatch.delattr("pipeline.shardset.scenes.perceptual_hash")
    pipeline("select", mixed, "--match", "00*", "--out", "named").succeeded("10 stills")
    assert all(split(mixed, "--fraction", 0.5, "--split-similar"))


@pytest.mark.parametrize("training", ["new", "old", "old at a URL"])
def test_training_photos_are_known_whatever_their_metadata(training, site, sets, tmp_path):
    def built(comment, out):
        photos = shutil.copytree(sets / "photos", tmp_path / f"{out} photos")
        for file in photos.glob("images/*"):
            file.write_bytes(with_comment(file.read_bytes(), comment))
        build_stills(photos, out=out).succeeded()

    built(b"before", "stills")
    built(b"after", "edited")
    shutil.rmtree(site.folder)
    pipeline("mix", sets / "videos", "stills", "--out", site.folder).succeeded()
    if training != "new":
        as_an_earlier_release(site.folder)
    fit(site.url if "URL" in training else site.folder).succeeded()
    pipeline("select", "edited", "--count", 2, "--out", "few").succeeded()
    evaluate("--checkpoint", "run", "--shards", "few").refused("trained on")
