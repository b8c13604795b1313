"""`build stills` on files as people really have them."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import webdataset
from PIL import ExifTags, Image, JpegImagePlugin

from commands import build_stills, own_folders, pipeline
from datasets_on_disk import (
    box,
    depth_of,
    distance,
    hashes_under,
    listing_of,
    pixels,
    samples_of,
    save,
    texture,
    truncate,
    write_still,
)
from pipeline.motion import MotionParams, colour_wheel, synthesise


def test_a_sample_holds_its_own_image_mask_depth_and_flow(stills):
    build_stills(stills, "--seed", 5).succeeded("7 stills")
    sample = samples_of("set")["003.jpg"]
    assert sample["image.jpg"] == (stills / "images/003.jpg").read_bytes()
    assert (pixels(sample["mask.png"]) == 255 * box(3)).all()

    given = depth_of(box(3)).astype(float)
    stored = pixels(sample["depth.png"])
    assert distance(stored, 255 * (given - given.min()) / np.ptp(given)).max() <= 0.5

    draw = MotionParams(**{name: tuple(pair) for name, pair in sample["json"]["motion"].items()})
    assert draw == MotionParams.for_source(5, "003.jpg")
    assert distance(pixels(sample["flow.jpg"]), colour_wheel(synthesise(stored / 255, draw))).mean() < 1.5
    assert JpegImagePlugin.get_sampling(Image.open(io.BytesIO(sample["flow.jpg"]))) == 0  # 4:4:4


def test_a_still_does_not_depend_on_the_rest_of_its_dataset(stills):
    build_stills(stills, out="all").succeeded()
    (stills / "images/000.jpg").unlink()
    build_stills(stills, "--shard-size", 2, out="fewer").succeeded()
    assert samples_of("fewer")["004.jpg"] == samples_of("all")["004.jpg"]


def test_stills_do_not_lie_in_the_order_of_their_names(stills):
    build_stills(stills).succeeded()
    assert list(samples_of("set")) != sorted(samples_of("set"))


def test_stray_files_shift_no_pair(stills):
    build_stills(stills, out="clean").succeeded()
    for folder in ("images", "masks"):
        for name in (".DS_Store", "._001.jpg", "Thumbs.db", "notes.txt"):
            (stills / folder / name).write_bytes(b"junk")
    save(box(9), stills / "masks/0005.png")
    save(box(9) * np.uint8(255), stills / "masks/002.jpg")
    build_stills(stills, out="cluttered").succeeded("0005.png", "002.jpg")
    assert hashes_under("cluttered") == hashes_under("clean")


@pytest.mark.parametrize(
    ("name", "kind", "mode"),
    [
        ("a.JPG", "JPEG", "RGB"),
        ("a.jpeg", "JPEG", "L"),
        ("a.jpg", "JPEG", "CMYK"),
        ("a.jpg", "PNG", "RGB"),
        ("a.png", "PNG", "RGBA"),
        ("a.png", "PNG", "P"),
        ("a.webp", "WEBP", "RGB"),
        ("a.tif", "TIFF", "RGB"),
    ],
)
def test_any_picture_becomes_an_rgb_jpeg(name, kind, mode, tmp_path):
    write_still(tmp_path, "a", 0)
    (tmp_path / "images/a.jpg").unlink()
    path = save(Image.fromarray(texture(0)).convert(mode), tmp_path / "images" / name, format=kind)
    build_stills(tmp_path).succeeded()
    stored = Image.open(io.BytesIO(samples_of("set")[name]["image.jpg"]))
    assert (stored.format, stored.mode) == ("JPEG", "RGB")
    assert distance(stored, Image.open(path).convert("RGB")).mean() < 5


@pytest.mark.parametrize("mask_was_drawn", ["upright", "before the turn"])
def test_a_phone_photo_is_upright_and_lines_up_with_its_mask(mask_was_drawn, tmp_path):
    write_still(tmp_path, "a", 0)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save(np.rot90(texture(0)), tmp_path / "images/a.jpg", exif=exif, quality=95, subsampling=0)
    if mask_was_drawn == "before the turn":
        save(np.rot90(box()), tmp_path / "masks/a.png")
    build_stills(tmp_path).succeeded()
    sample = samples_of("set")["a.jpg"]
    assert distance(pixels(sample["image.jpg"]), texture(0)).mean() < 5
    assert not Image.open(io.BytesIO(sample["image.jpg"])).getexif()
    assert (pixels(sample["mask.png"]) == 255 * box()).all()


def test_odd_names_give_distinct_keys_that_stock_webdataset_reads(tmp_path):
    names = [
        "clip.v2/img.001",
        "with space",
        "café",
        "写真",
        "x" * 200,
        "x" * 199 + "y",
        "a.b",
        "a_b",
        "$(ls)",
    ]
    for seed, name in enumerate(names):
        write_still(tmp_path, name, seed)
    build_stills(tmp_path).succeeded()
    shards = [str(path) for path in Path("set").glob("*/*.tar")]
    samples = list(webdataset.WebDataset(shards, shardshuffle=False).decode("pil"))
    assert len({sample["__key__"] for sample in samples}) == len(names)
    for sample in samples:
        seed = names.index(sample["json"]["source"].removesuffix(".jpg"))
        assert (np.asarray(sample["mask.png"].convert("L")) == 255 * box(seed)).all()


def test_accents_pair_however_a_system_spells_them(tmp_path):
    write_still(tmp_path, "caf\u00e9", 0)
    (tmp_path / "masks/caf\u00e9.png").rename(tmp_path / "masks/cafe\u0301.png")
    build_stills(tmp_path).succeeded("1 still")


def test_a_missing_mask_stops_the_build_before_any_work(stills):
    (stills / "masks/002.png").unlink()
    build_stills(stills).refused("002.jpg has no mask", "--skip-bad")
    assert not Path("set").exists()


def test_every_bad_file_is_named_and_skip_bad_completes_the_set(stills):
    truncate(stills / "images/001.jpg")
    save(box(width=50), stills / "masks/002.png")
    (stills / "masks/003.png").write_text("<html>Not found</html>")
    (stills / "images/004.jpg").unlink()
    (stills / "images/004.jpg").symlink_to("nowhere")
    causes = ("truncated", "is 50x64, but the image is 96x64", "not a picture", "cannot be read")
    build_stills(stills).refused("001.jpg", "002.png", "003.png", "004.jpg", *causes, "--skip-bad")
    assert not Path("set/shardset.json").exists()

    build_stills(stills, "--skip-bad").succeeded("0 of 1 shards to build", "3 stills")
    (shard,) = listing_of("set")["parts"][0]["shards"]
    assert sorted(bad["source"] for bad in shard["skipped"]) == [f"00{n}.jpg" for n in (1, 2, 3, 4)]
    assert sorted(samples_of("set")) == ["000.jpg", "005.jpg", "006.jpg"]


def test_a_picture_past_the_limit_is_refused_from_its_header(stills):
    save(Image.new("1", (12_000, 11_000)), stills / "images/001.jpg", format="PNG")
    build_stills(stills).refused("001.jpg", "over the limit of 120,000,000 pixels")


def test_a_set_of_empty_masks_is_refused(stills):
    for path in (stills / "masks").iterdir():
        save(box().astype(np.uint8), path)
    build_stills(stills, "--mask-encoding", "threshold").refused("Every mask is empty", "--mask-encoding")
    build_stills(stills).succeeded()


@pytest.mark.parametrize("form", ["16-bit.png", "float.tif", "array.npy", "rgb.png"])
def test_depth_maps_read_the_same_in_any_form(form, tmp_path):
    write_still(tmp_path, "a", 0)
    build_stills(tmp_path, out="plain").succeeded()
    depth, path = depth_of(box()), (tmp_path / "depth/a").with_suffix(Path(form).suffix)
    (tmp_path / "depth/a.png").unlink()
    if form == "array.npy":
        np.save(path, depth[None] * 0.25 - 3)
    else:
        forms = {"16": depth * np.uint16(200), "fl": depth / np.float32(64), "rg": np.dstack([depth] * 3)}
        save(forms[form[:2]], path)
    build_stills(tmp_path).succeeded()
    ours, plain = (pixels(samples_of(name)["a.jpg"]["depth.png"]) for name in ("set", "plain"))
    assert distance(ours, plain).max() <= 1


def test_a_small_depth_map_is_resized_before_it_is_stretched(stills):
    save(depth_of(box())[::4, ::4], stills / "depth/000.png")
    build_stills(stills).succeeded()
    depth = pixels(samples_of("set")["000.jpg"]["depth.png"])
    assert (depth.shape, depth.min(), depth.max()) == (box().shape, 0, 255)


def test_what_is_not_depth_is_refused(stills):
    save(texture(0), stills / "depth/000.png")
    for name, values in (("001", np.full((4, 4), np.nan)), ("002", np.array([{}]))):
        (stills / f"depth/{name}.png").unlink()
        np.save(stills / f"depth/{name}.npy", values)
    build_stills(stills).refused("colour-mapped", "not finite", "not a whole NumPy array")


def test_wrong_folders_are_explained(stills):
    pipeline("build", "stills").refused("--images DIR and --masks DIR")
    pipeline(*own_folders("stills", Path("nowhere"))).refused("no folder nowhere/images")
    build_stills(stills, "--masks", stills / "images").refused("both images and masks")
    shutil.rmtree(stills / "masks")
    save(box(), stills / "masks/mask_000.png")
    build_stills(stills).refused("compare mask_000 and 000")
