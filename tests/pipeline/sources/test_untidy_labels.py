"""Annotations as tools really export them: each is read rightly, or spoils only its own image."""

import json
import math
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from commands import pipeline, spawn
from datasets_on_disk import box, depth_of, listing_of, save, texture, write_videos
from label_files import (
    IN_SQUARE,
    SQUARE,
    assert_masks,
    build,
    masks_built,
    write_coco,
    write_labelme,
    write_photos,
    write_yolo,
)
from pipeline.common.outputs import RECORD
from pipeline.sources.labels.regions import Canvas
from pipeline.sources.pictures import turned

CORNERS = [[60, 10], [89, 10], [89, 39], [60, 39]]  # LabelMe fills its outline too


@pytest.fixture(autouse=True)
def _photos():
    write_photos()


def edited_coco(change):
    content = json.loads(Path(write_coco((0, 1, [SQUARE]), (1, 1, [SQUARE]))).read_text())
    change(content)
    Path("coco.json").write_text(json.dumps(content))
    return "coco.json"


def in_annotation(**values):
    return lambda content: content["annotations"][0].update(values)


def in_image(**values):
    return lambda content: content["images"][0].update(values)


def placeholder(content):
    content["annotations"].append({"image_id": 0, "category_id": 1, "segmentation": [], "bbox": [0, 0, 0, 0]})


HARMLESS = {
    "null size": in_image(width=None, height=None),
    "size of 0": in_image(width=0, height=0),
    "size and id as text": in_image(width="96", height=64.0, id="0"),
    "NaN": in_annotation(area=math.nan, bbox=[-math.inf] * 4, note='a "[NaN]'),
    "flat polygon": in_annotation(segmentation=SQUARE),
    "point pairs": in_annotation(segmentation=np.reshape(SQUARE, (-1, 2)).tolist()),
    "lists of point pairs": in_annotation(segmentation=np.reshape(SQUARE, (1, -1, 2)).tolist()),
    "a stray point": in_annotation(segmentation=[SQUARE, [3, 3]]),
    "placeholder": placeholder,
    "nameless class": lambda content: content["categories"].append({"id": 7, "name": None}),
}
SPOILING = {
    "has 2 labels": lambda content: content["images"].append({"id": 9, "file_name": "a.jpg"}),
    "covers no pixel": in_annotation(segmentation=[[200, 200, 300, 200, 300, 300]]),
    "no number": in_annotation(segmentation=[["nan", *SQUARE[1:]]]),
    "is not polygons": in_annotation(segmentation="POLYGON"),
    "box with no outline": in_annotation(segmentation=[], bbox=[1, 1, 5, 5]),
    "is for 50x64": in_image(width=50),
    "limit of 4,000,000 pixels of outline": in_annotation(segmentation=[[0, 0, 900, 5] * 3000]),
    "limit of 100,000 points": in_annotation(segmentation=[[0, 0, 1, 5] * 51_000]),
}


@pytest.mark.parametrize("oddity", HARMLESS)
def test_odd_coco_gives_the_masks_of_clean_coco(oddity):
    assert_masks(masks_built(edited_coco(HARMLESS[oddity])), a=IN_SQUARE, b=IN_SQUARE)


@pytest.mark.parametrize("cause", SPOILING)
def test_a_bad_entry_spoils_its_own_image_alone(cause):
    file = edited_coco(SPOILING[cause])
    build(file).refused("a.jpg", cause, "Images: 3 (1 used, 1 with no object of a chosen class, 1 unusable)")
    assert_masks(masks_built(file, "--skip-bad"), b=IN_SQUARE)


def test_images_that_share_an_id_are_both_refused():
    build(edited_coco(in_image(id=1))).refused(
        "a.jpg: ", "b.jpg: ", "the id 1 to 2 images", "1 with no image"
    )


def test_a_class_name_beats_an_equal_id():
    file = Path(write_coco((0, 18, [SQUARE]), (0, 1, [[0, 0, 9, 0, 9, 9]])))
    file.write_text(file.read_text().replace("hot dog", "1"))
    assert_masks(masks_built(file, "--object", 1), a=IN_SQUARE)


def test_label_studio_scales_upright_shares_by_the_stored_size():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save(np.rot90(texture(0)), Path("images/a.jpg"), exif=exif)

    def export(content):
        content["images"][0].update(width=64, height=96)
        scaled = np.reshape(SQUARE, (-1, 2)) / (96, 64) * (64, 96)
        content["annotations"][0]["segmentation"] = [scaled.ravel().tolist()]
        content["info"] = {"contributor": "Label Studio"}

    file = Path(edited_coco(export))
    for options in ([], ["--masks-drawn-on", "upright"]):
        assert_masks(masks_built(file, *options), a=IN_SQUARE, b=IN_SQUARE)
    file.write_text(file.read_text().replace("Label Studio", "another tool"))
    build(file, "--masks-drawn-on", "upright").refused("states the size of its image stored, not upright")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_turns_as_its_mask_does(orientation):
    canvas = Canvas(Path(), (96, 64), orientation)
    _, [(left, top, right, bottom)] = canvas.upright(IN_SQUARE, [canvas.points(SQUARE)])
    rows, columns = np.nonzero(turned(IN_SQUARE, orientation))
    assert (left, top, right, bottom) == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)


def test_labels_with_no_image_are_counted_as_such():
    for name in ("a", "3f2a-b", "C"):
        write_yolo(name, (0, SQUARE))
    build("labels").succeeded("(1 used, 2 with no label)", "(1 used, 2 with no image)", "3f2a-b.txt", "C.txt")
    Path("labels/a.txt").unlink()
    build("labels").refused("compare 3f2a-b and a")


def test_yolo_needs_no_names_and_minds_only_the_chosen_classes():
    Path("data.yaml").write_text("nc: 2")
    write_yolo("a", (0, SQUARE), (1, [48, 32, 9, 9]))
    assert_masks(masks_built("labels", "--object", 0), a=IN_SQUARE)
    Path("data.yaml").write_text("kpt_shape: [2, 2]\nnames: [kite]")
    build("labels").refused("YOLO pose")
    Path("data.yaml").write_text("names: " + "[" * 1000 + "]" * 1000)
    build("labels").refused("data.yaml is nested")


def test_labelme_keeps_a_hidden_shape_and_refuses_boxes_and_other_encodings():
    sky = ("sky", "polygon", [[0, 0], [95, 0], [95, 63], [0, 63]])
    write_labelme("a", ("kite", "polygon", CORNERS), sky)
    for name in ("img", "label", "label_viz"):
        save(box(), Path(f"images/a_json/{name}.png"))
    assert_masks(masks_built("images", "--object", "kite"), a=IN_SQUARE)
    write_labelme("b", ("kite", "rectangle", CORNERS[::2]))
    Path("images/c.json").write_text(Path("images/a.json").read_text().replace("kite", "风筝"), "gbk")
    build("images").refused("b.json has a box", "flowshards label", "c.json is not in the encoding UTF-8")


def test_cut_outs_with_a_suffix_are_not_each_others_masks():
    for name, seed in (("a", 0), ("a_flip", 1)):
        save(np.dstack([texture(0), box(seed) * np.uint8(255)]), Path(f"cut/{name}.png"))
    save(depth_of(box()), Path("depth/a_flip.png"))
    build("cut", images="cut").refused("a_flip.png may be the mask of a.png", "--mask-encoding alpha")
    assert_masks(masks_built("cut", "--mask-encoding", "alpha", images="cut"), a=box(0), a_flip=box(1))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("COCO panoptic", {"images": [], "annotations": [{"image_id": 1, "segments_info": []}]}),
        ("YouTube-VIS", {"videos": [], "annotations": [{"video_id": 1, "segmentations": []}]}),
        ("SA-V", {"video_id": "a", "masklet": []}),
    ],
)
def test_another_format_is_called_by_its_name(name, content):
    Path("images/other.json").write_text(json.dumps(content))
    for masks in ("images", "images/other.json"):
        build(masks).refused(f"other.json is {name}")


def test_the_root_of_an_export_gets_one_line_that_says_what_to_give():
    write_yolo("a", (0, SQUARE))
    for split in ("train", "valid"):
        for folder in ("images", "labels"):
            shutil.copytree(folder, f"yolo/{split}/{folder}")
        write_coco((0, 1, [SQUARE]), path=f"{shutil.copytree('images', f'coco/{split}')}/labels.json")
    write_videos(Path("cdnet/walk"), {".": 2}, images="input", masks="groundtruth")
    for root, advice in (
        ("yolo", "train/images, give those"),
        ("coco", "Give one as --masks"),
        ("cdnet", 'images = "{video}/input", masks = "{video}/groundtruth"'),
    ):
        assert len(build(root, images=root).refused(advice).text.splitlines()) == 1


def test_a_commands_output_among_the_images_is_no_input():
    for seed, name in enumerate("abc"):
        save(box(seed), Path(f"masks/{name}.png"))
    save(box(), Path("images/results/overlay.png"))
    Path("images/results", RECORD).touch()
    build("masks").succeeded("Images: 3 (3 used)")


def test_negatives_are_kept_on_request_but_an_image_with_no_label_is_none():
    write_yolo("a", (0, SQUARE))
    write_yolo("b")
    nothing = np.zeros_like(IN_SQUARE)
    assert_masks(masks_built("labels", "--keep-empty"), a=IN_SQUARE, b=nothing)
    described = ["--name", "Empty hall", "--credit", "Lab 4", "--terms", "CC0"]
    pipeline(
        "build", "stills", "--images", "images", "--depth-from", "depth", "--keep-empty", *described
    ).succeeded()
    (part,) = listing_of("shards/Empty-hall")["parts"]
    assert (part["name"], part["shards"][0]["empty_masks"]) == ("Empty-hall", 3)
    assert [part["origin"][key] for key in ("dataset", "credit", "terms")] == described[1::2]
    pipeline("mix", "set", "shards/Empty-hall", "--out", "both").succeeded()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.parametrize(
    ("file", "start", "piece", "end", "cause"),
    [
        ("images/a.json", '{"shapes":[', "[],", "[]]}", "limit of 100 MB"),
        ("coco.json", '{"images":[],"annotations":[', "{},", "{}]}", "limit of 4,000,000 JSON objects"),
        ("coco.json", '{"info":', "[[[", "", "is nested"),
    ],
)
def test_a_huge_file_is_refused_under_a_memory_cap(file, start, piece, end, cause):
    import resource

    Path(file).write_text(start + piece * 40_000_000 + end)
    command = [
        "build",
        "stills",
        "--images",
        "images",
        "--depth-from",
        "depth",
        "--masks",
        Path(file).parts[0],
    ]
    cap = (resource.RLIMIT_DATA, (2 * 10**9,) * 2)
    spawn("pipeline", *command, preexec_fn=lambda: resource.setrlimit(*cap)).refused(cause)
