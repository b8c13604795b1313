"""Writes annotation files for the photos a, b and c, and builds from them."""

import json
import shutil
from pathlib import Path

import numpy as np
from pycocotools import mask as coco

from commands import pipeline
from datasets_on_disk import box, depth_of, pixels, samples_of, save, texture

TRIANGLE = [5.5, 4, 40, 9.25, 18, 50]
SQUARE = [60, 10, 90, 10, 90, 40, 60, 40]
IN_SQUARE = np.zeros((64, 96), bool)
IN_SQUARE[10:40, 60:90] = True


def write_photos():
    for number, name in enumerate("abc"):
        save(texture(number), Path(f"images/{name}.jpg"))
        save(depth_of(box()), Path(f"depth/{name}.png"))


def build(masks, *options, images="images"):
    shutil.rmtree("set", ignore_errors=True)
    folders = ["--images", images, "--masks", masks, "--depth-from", "depth", "--out", "set"]
    return pipeline("build", "stills", *folders, *options)


def masks_built(*arguments, **options):
    build(*arguments, **options).succeeded()
    return {Path(source).stem: pixels(at["mask.png"]) > 0 for source, at in samples_of("set").items()}


def assert_masks(built, **expected):
    assert built.keys() == expected.keys()
    for name, mask in expected.items():
        assert np.array_equal(built[name], mask), name


def compressed(mask):
    return {"size": list(mask.shape), "counts": coco.encode(np.asfortranarray(mask))["counts"].decode()}


def uncompressed(mask):
    edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    return {"size": list(mask.shape), "counts": np.diff([0, *edges, mask.size]).tolist()}


def write_coco(*annotations, path="coco.json", names=("a.jpg", "b.jpg", "c.jpg")):
    content = {
        "images": [{"id": n, "file_name": name, "width": 96, "height": 64} for n, name in enumerate(names)],
        "categories": [{"id": 1, "name": "person"}, {"id": 18, "name": "hot dog"}],
        "annotations": [
            {"id": n, "image_id": image, "category_id": category, "segmentation": outline, **dict(more)}
            for n, (image, category, outline, *more) in enumerate(annotations)
        ],
    }
    Path(path).write_text(json.dumps(content, indent=1))
    return path


def write_yolo(name, *rows):
    Path("labels").mkdir(exist_ok=True)
    lines = (
        " ".join(map(str, [row, *np.divide(np.reshape(at, (-1, 2)), (96, 64)).ravel()])) for row, at in rows
    )
    Path(f"labels/{name}.txt").write_text("\ufeff" + "\r\n".join(lines) + "\r\n\r\n")


def write_labelme(name, *shapes):
    keys = ("label", "shape_type", "points", "mask")
    content = {
        "imageWidth": 96,
        "imageHeight": 64,
        "shapes": [dict(zip(keys, at, strict=False)) for at in shapes],
    }
    Path(f"images/{name}.json").write_text(json.dumps(content))
