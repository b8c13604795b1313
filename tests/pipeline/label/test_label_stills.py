"""`label` on stills: boxes become masks, which a person may correct and a build accounts for."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo

from commands import pipeline
from datasets_on_disk import depth_of, hashes_under, listing_of, pixels, samples_of, save, truncate
from label_files import compressed, write_coco, write_labelme
from labelling import ColourSam, assert_close, iou, label, masks_in, rectangle, scene, write_boxed, yolo_row

RED, BLUE = rectangle(10, 20) & ~rectangle(10, 20, 8, 6), rectangle(60, 30)


@pytest.fixture
def sam():
    return ColourSam()


@pytest.fixture
def three():
    for name in ("a", "b", "deep/c"):
        write_boxed(name, RED)


def build(*options, masks="out"):
    shutil.rmtree("set", ignore_errors=True)
    for image in Path("images").rglob("*.png"):
        save(depth_of(RED), "depth" / image.relative_to("images"))
    folders = ["--images", "images", "--masks", masks, "--depth-from", "depth", "--out", "set"]
    return pipeline("build", "stills", *folders, *options)


def as_yolo():
    Path("labels").mkdir()
    Path("labels/a.txt").write_text(yolo_row(RED) + yolo_row(BLUE, 1))
    Path("data.yaml").write_text("names: [person, hot dog]")
    return "labels"


def as_coco():
    boxes = [(0, 1, [], ("bbox", [10, 20, 20, 16])), (0, 18, None, ("bbox", [60, 30, 20, 16]))]
    return write_coco(*boxes, names=["a.png"])


def as_labelme():
    write_labelme(
        "a", ("person", "rectangle", [[30, 36], [10, 20]]), ("hot dog", "rectangle", [[60, 30], [80, 46]])
    )
    return "images"


@pytest.mark.parametrize("write", [as_yolo, as_coco, as_labelme])
def test_each_box_of_a_chosen_class_gives_the_object_inside_it(write, sam):
    save(scene(RED | rectangle(40, 45), BLUE), Path("images/a.png"))
    masks = write()
    build(masks=masks).refused("flowshards label")
    label(sam, masks=masks).succeeded("Masks: 1 (1 model-labelled)")
    assert_close(masks_in(), {"a": RED | BLUE})
    label(sam, "--object", "hot dog", masks=masks).succeeded()
    assert_close(masks_in(), {"a": BLUE})


def test_outlines_are_kept_beside_boxes_and_negatives_on_request(sam):
    for name in "abc":
        save(scene(RED), Path(f"images/{name}.png"))
    coco = write_coco(
        (0, 1, [], ("bbox", [10, 20, 20, 16])), (0, 1, compressed(BLUE)), (1, 1, compressed(BLUE))
    )
    label(sam, masks=coco).succeeded("1 with no object", "Masks: 2 (1 given, 1 model-labelled)")
    assert_close(masks_in(), {"a": RED | BLUE, "b": BLUE})
    assert np.array_equal(masks_in()["b"], BLUE)
    label(sam, "--keep-empty", masks=coco).succeeded("2 given")
    assert sam.encoded == 1 and not masks_in()["c"].any()


def test_doubtful_masks_are_left_out_and_other_thresholds_need_no_model(sam):
    write_boxed("sure", RED)
    write_boxed("<i>unsure", RED, unsure=True)
    write_boxed("small", RED, rectangle(5, 5, 60, 50))
    write_boxed("none", None, BLUE)
    label(sam).succeeded(
        "Masks: 4 (1 model-labelled, 1 left out as unsure, 1 left out for not fil", "1 left out with"
    )
    assert masks_in().keys() == {"sure"} and len(masks_in("out/.left-out")) == 3
    page = Path("out/review.html").read_text()
    assert page.count("<img") == 4 and "<i>" not in page
    assert page.index("none.png") < page.index("small.png") < page.index("unsure.png")
    build().succeeded("1 used, 3 with no label")

    label(sam, "--min-confidence", 0, "--min-fill", 0).succeeded("3 model-labelled")
    assert masks_in("out/.left-out").keys() == {"none"} and len(masks_in()) == 3
    label(sam).succeeded()
    Path("out/.left-out/small.png").rename("out/small.png")
    label(sam).succeeded()
    assert masks_in().keys() == {"sure", "small"} and sam.encoded == 4


def test_it_makes_only_what_is_missing_or_changed(sam, three):
    label(sam).succeeded()
    Path("images/a.png").touch()
    label(sam).succeeded("to label: 0 of 3")
    assert sam.encoded == 3
    Path("out/a.png").write_bytes(b"")
    write_boxed("b", BLUE)
    label(sam).succeeded("to label: 2 of 3")
    assert_close(masks_in(), {"a": RED, "b": BLUE, "deep/c": RED})


def test_a_corrected_mask_is_never_lost_and_no_longer_counts_as_the_models(sam, three):
    label(sam).succeeded()
    chunks = PngInfo()
    for key, text in Image.open("out/a.png").text.items():
        chunks.add_text(key, text)
    corrected = save(BLUE, Path("out/a.png"), pnginfo=chunks).read_bytes()
    write_boxed("a", rectangle(3, 8))
    label(sam).succeeded("2 model-labelled, 1 corrected")
    build().succeeded()
    pipeline("inspect", "set").succeeded("2 of 3 masks (67%), by sam at 96")
    assert "2 of 3 masks" in Path("set/README.md").read_text()
    shutil.copytree("out", "copy", ignore=shutil.ignore_patterns(".*"))
    build(masks="copy").succeeded()
    assert listing_of("set")["parts"][0]["shards"][0]["model_labelled"] == {"sam at 96": 2}

    for name in "ab":
        Path(f"labels/{name}.txt").write_text("")
    label(sam).succeeded()
    assert Path("out/a.png").read_bytes() == corrected
    assert masks_in().keys() == {"a", "deep/c"} and masks_in("out/.left-out").keys() == {"b"}


def test_other_results_and_the_inputs_are_never_written_over(sam, three):
    label(sam).succeeded()
    before = hashes_under(".")
    label(sam, "--sam-size", 64).refused("at 96, not of", "new folder")
    label(sam, out="labels").refused("is the input")
    assert hashes_under(".") == before
    save(scene(RED, seed=5), Path("other/a.png"))
    label(sam, images="other").refused("the masks of another a")
    save(RED, Path("mine/a.png"))
    label(sam, out="mine").refused("not empty")


def test_a_bad_file_spoils_its_own_mask_and_no_build_takes_an_unfinished_folder(sam, three):
    truncate(Path("images/a.png"))
    label(sam).refused("a.png is truncated", "2 used, 1 unusable", "--skip-bad")
    build().refused("has no mask")
    label(sam, "--skip-bad").succeeded("a.png is truncated")
    build().succeeded("2 stills")
    Path("labels/b.txt").write_text("0 1 2")
    label(sam, out="new").refused("b.txt has neither")
    assert not Path("new").exists()


def test_masks_alone_need_no_labelling(sam):
    save(scene(RED), Path("images/a.png"))
    save(RED, Path("labels/a.png"))
    label(sam).refused("no box", "--videos")


def test_its_masks_of_turned_photos_and_of_wide_objects_build_with_no_option(sam):
    exif, frame = Image.Exif(), ~rectangle(0, 20, 30, 16)
    exif[ExifTags.Base.Orientation] = 3
    save(np.rot90(scene(frame), 2), Path("images/a.png"), exif=exif)
    write_labelme("a", ("thing", "rectangle", [[0, 0], [96, 64]]))
    label(sam, masks="images").succeeded()
    build("--maps-made-on", "upright").succeeded()
    assert iou(~frame, pixels(samples_of("set")["a.png"]["mask.png"]) == 0) > 0.85
