"""Labels as annotation tools export them, against pycocotools and known shapes."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import ExifTags, Image
from pycocotools import mask as coco
from pycocotools.coco import COCO

from commands import pipeline
from datasets_on_disk import box, depth_of, save, sliding, texture
from label_files import (
    IN_SQUARE,
    SQUARE,
    TRIANGLE,
    assert_masks,
    build,
    compressed,
    masks_built,
    uncompressed,
    write_coco,
    write_labelme,
    write_photos,
    write_yolo,
)
from pipeline.sources.labels.regions import Canvas, Rle
from pipeline.sources.pictures import BadFile

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


@pytest.fixture(autouse=True)
def _photos():
    write_photos()


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=70)))
def test_both_kinds_of_run_lengths_give_the_mask_that_pycocotools_encoded(mask):
    for encoded in (compressed(mask), uncompressed(mask)):
        assert np.array_equal(
            Canvas(Path(), mask.shape[::-1]).draw([Rle(mask.shape, encoded["counts"])], chosen=False), mask
        )


@pytest.mark.parametrize(
    "bad", [Rle((64, 96), "11"), Rle((96, 64), [6144]), [[0, 0, 1e12, 0, 5, 5]], [[1.0] * 7]]
)
def test_a_segmentation_that_does_not_fit_is_named(bad):
    with pytest.raises(BadFile):
        Canvas(Path(), (96, 64)).draw([bad])


def test_coco_gives_the_union_that_its_own_library_draws_for_the_chosen_classes():
    file = write_coco(
        (0, 1, [TRIANGLE]),
        (0, 18, [SQUARE]),
        (1, 18, uncompressed(box(1)), ("iscrowd", 1)),
        (1, 18, compressed(box(6))),
    )
    oracle = COCO(file)
    triangle, square, crowd, other = (oracle.annToMask(oracle.anns[n]) > 0 for n in range(4))
    assert_masks(masks_built(file), a=triangle | square, b=crowd | other)
    assert_masks(masks_built(file, "--object", "hot dog"), a=square, b=crowd | other)
    for option in (["--object", 1], ["--background", "hot dog"]):
        assert_masks(masks_built(file, *option), a=triangle)
    build(file, "--object", "person").succeeded("Images: 3 (1 used, 2 with no object of a chosen class)")
    build(file, "--object", "persn").refused("no class 'persn'", "hot dog, person")


def test_coco_ignores_what_is_marked_and_finds_images_under_other_roots():
    names = ("C:\\export\\a.jpg", "upload/3/b.jpeg", "gone.jpg")
    annotations = (
        (0, 1, [SQUARE]),
        (0, 18, compressed(box(7)), ("ignore", 1)),
        (1, 1, [SQUARE]),
        (2, 1, [SQUARE]),
    )
    write_coco(*annotations, path="images/_annotations.coco.json", names=names)
    assert_masks(masks_built("images"), a=IN_SQUARE & ~box(7), b=IN_SQUARE)
    build("images").succeeded("gone.jpg")


def test_an_edit_of_a_coco_file_rebuilds_only_its_images_shard():
    command = ["build", "stills", "--images", "images", "--depth-from", "depth", "--shard-size", 1, "--masks"]
    pipeline(*command, write_coco((0, 1, [SQUARE]), (1, 1, [SQUARE]))).succeeded("2 of 2 shards")
    pipeline(*command, write_coco((0, 1, [SQUARE]), (1, 1, [TRIANGLE]))).succeeded("1 of 2 shards")


def test_coco_labels_the_frames_of_a_video():
    for number, frame in enumerate(sliding(0, 6)):
        save(frame, Path(f"frames/walk/{number}.jpg"))
    file = write_coco((0, 1, [SQUARE]), names=["walk/3.jpg"])
    outcome = pipeline("build", "videos", "--images", "frames", "--masks", file, "--flow-model", "dis")
    outcome.succeeded("3 frames (1 labelled) of 1 video")


@pytest.mark.parametrize("names", ["names: [no, dog]", "nc: 2\nnames:\n  0: no\n  1: 'dog'"])
def test_yolo_polygons_take_their_names_from_data_yaml(names):
    Path("data.yaml").write_text(names)
    write_yolo("a", (0, TRIANGLE), (1, SQUARE))
    write_yolo("b")
    triangle = coco.decode(coco.frPyObjects([TRIANGLE], 64, 96))[..., 0] > 0
    assert_masks(masks_built("labels"), a=triangle | IN_SQUARE)
    assert_masks(masks_built("labels", "--object", "dog"), a=IN_SQUARE)
    assert_masks(masks_built("labels", "--object", "no"), a=triangle)


@pytest.mark.parametrize("drawn_on", ["upright", "stored"])
def test_yolo_on_a_turned_photo_is_named_until_the_way_is_stated(drawn_on):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save(np.rot90(texture(0)), Path("images/a.jpg"), exif=exif)
    Path("labels").mkdir()
    left_half = {"upright": "0 0 0 .5 0 .5 1 0 1", "stored": "0 0 .5 1 .5 1 1 0 1"}
    Path("labels/a.txt").write_text(left_half[drawn_on])
    build("labels").refused("--masks-drawn-on")
    assert_masks(masks_built("labels", "--masks-drawn-on", drawn_on), a=np.tile(np.arange(96) < 48, (64, 1)))


def test_labelme_draws_every_shape_with_an_area_in_order():
    patch = base64.b64encode(save(box()[:20, :30].astype(np.uint8), Path("patch.png")).read_bytes()).decode()
    write_labelme(
        "a",
        ("__ignore__", "rectangle", [[60, 10], [69, 39]]),
        ("dog", "polygon", [[89, 39], [60, 39], [60, 10], [89, 10]]),
        ("bird", "rectangle", [[0, 0], [95, 63]]),
        ("dog", "linestrip", [[0, 0], [50, 50]]),
        ("cat", "polygon", [[80, 10], [89, 10], [89, 39], [80, 39]]),
    )
    write_labelme("b", ("dog", "circle", [[30, 30], [36, 38]]))
    write_labelme("c", ("dog", "mask", [[10, 5], [39, 24]], patch), ("cat", "point", [[1, 1]]))
    built, (y, x) = masks_built("images", "--object", "dog"), np.mgrid[:64, :96]
    radii = np.hypot(y - 30, x - 30)
    circle = built.pop("b")
    assert circle[radii <= 10].all() and not circle[radii > 11].any()
    assert_masks(built, a=IN_SQUARE & (x >= 70) & (x < 80), c=np.pad(box()[:20, :30], [(5, 39), (10, 56)]))
    assert_masks(masks_built("images", "--object", "cat"), a=IN_SQUARE & (x >= 80))


def test_sa1b_gives_the_union_of_its_masks():
    annotations = [{"segmentation": compressed(box(seed))} for seed in (0, 5)]
    Path("images/a.json").write_text(
        json.dumps({"image": {"width": 96, "height": 64}, "annotations": annotations})
    )
    assert_masks(masks_built("images"), a=box(0) | box(5))


@pytest.mark.parametrize(
    "pattern", ["images/{}.png", "images/{}_mask.png", "masks/{}-gt.png", "masks/{}.jpg.png"]
)
def test_masks_may_lie_beside_their_images_or_carry_a_suffix(pattern):
    for seed, name in enumerate("abc"):
        save(box(seed), Path(pattern.format(name)))
    assert_masks(masks_built(pattern.partition("/")[0]), a=box(0), b=box(1), c=box(2))


def test_two_suffixes_are_ambiguous():
    for name in ("a_color", "a_ids"):
        save(box(), Path(f"masks/{name}.png"))
    build("masks").refused("both _color and _ids")


def test_a_cut_outs_alpha_is_its_mask():
    save(np.dstack([texture(0), box() * np.uint8(255)]), Path("cut/a.png"))
    assert_masks(masks_built("cut", images="cut"), a=box())


def test_what_is_not_read_is_named_with_what_to_do():
    for name, advice in (("x.zip", "Unpack it"), ("d/x.parquet", "as files"), ("v/a.xml", "as COCO JSON")):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
        build(Path(name).parts[0]).refused(Path(name).name, advice)
    build(write_coco((0, 1, [], ("bbox", [1, 1, 9, 9])))).refused("box with no outline", "flowshards label")
    build(write_coco((0, 1, []))).refused("neither outlines nor boxes")
    Path("studio.json").write_text('[{"annotations": []}]')
    build("studio.json").refused("is not COCO JSON")
    write_yolo("a", (0, [48, 32, 9, 9]))
    build("labels").refused("a.txt has a box with no outline")


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("coco/images", "coco/instances.json"),
        ("yolo/images", "yolo/labels"),
        ("suffix/images", "suffix/masks"),
        *((name, name) for name in ("labelme", "sa1b", "rgba", "samedir", "samedir_png")),
    ],
)
def test_real_stills_give_their_plain_masks_in_every_format(images, masks, shared):
    root = shared / "cases/labels"
    plain = {file.stem: np.asarray(Image.open(file)) > 127 for file in (root / "plain/masks").iterdir()}
    for name in plain:
        save(depth_of(box(0, 64, 64)), Path(f"depth/{name}.png"))
    built = masks_built(root / masks, images=root / images)
    assert built.keys() == plain.keys()
    for name, mask in plain.items():
        assert (built[name] & mask).sum() / (built[name] | mask).sum() > 0.85
