"""Runs `label` in this process, and a stand-in for SAM whose right answers are known."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from commands import in_process
from datasets_on_disk import HEIGHT, WIDTH, save, texture
from pipeline.estimators.protocols import Masks

COLOURS = [(255, 0, 0), (0, 0, 255)]


class ColourSam:
    """Finds the red or blue things in a box, and tracks by colour. A green sky makes it unsure."""

    size = 96

    def __init__(self):
        self.encoded, self.folder = 0, Path("sam")
        self.folder.mkdir()
        for file in ("config.json", "model.safetensors"):
            (self.folder / file).touch()

    def encode(self, images, size=None):
        for image in images:
            self.encoded += 1
            yield [torch.tensor(image).float()]

    def from_box(self, features, box):
        left, top, right, bottom = (round(share * self.size) for share in box)
        return self.track([(features, self._window(left, top, right, bottom))])(features)

    def track(self, anchors):
        ((features, mask),) = anchors
        mask = torch.nn.functional.interpolate(mask[None, None].float(), (self.size,) * 2)[0, 0] > 0
        colour = max(COLOURS, key=lambda each: (self._logits(features, each)[mask] > 0).sum())
        return lambda frame: Masks(
            self._logits(frame, colour)[None], torch.tensor([0.3 if frame[0][0, 0, 1] > 240 else 0.99])
        )

    def _window(self, left, top, right, bottom):
        mask = torch.zeros(self.size, self.size, dtype=torch.bool)
        mask[top:bottom, left:right] = True
        return mask

    def _logits(self, features, colour):
        return 95 - (features[0] - torch.tensor(colour)).abs().amax(2)


def label(sam, *options, images="images", masks="labels", out="out"):
    """Runs the tasks one after another, with `sam` in place of the model in its `folder`."""

    def run_here(tasks, needs, options, on_result):
        for task in tasks:
            on_result(task.run("cpu", lambda samples: None))

    folders = ["--images", images, "--masks", masks, "--out", out]
    model = ["--sam-model", sam.folder, "--sam-size", ColourSam.size]
    with (
        patch("pipeline.label.run.run_tasks", run_here),
        patch("pipeline.label.work.load_once", lambda *_: sam),
    ):
        return in_process("pipeline.__main__", "label", *folders, *model, *options)


def rectangle(left, top, width=20, height=16):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[top : top + height, left : left + width] = True
    return mask


def scene(red=None, blue=None, *, seed=0, unsure=False, dark=False):
    picture = np.repeat(texture(seed)[..., :1] // 4 + np.uint8(0 if dark else 110), 3, 2)
    for mask, colour in zip((red, blue), COLOURS, strict=True):
        if mask is not None:
            picture[mask] = colour
    if unsure:
        picture[:4] = (0, 255, 0)
    return picture


def yolo_row(mask, class_id=0):
    left, top, right, bottom = Image.fromarray(mask).getbbox()
    shares = np.array([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]) / (
        [WIDTH, HEIGHT] * 2
    )
    return " ".join(map(str, [class_id, *shares])) + "\n"


def write_boxed(name, red, box=None, **options):
    save(scene(red, **options), Path(f"images/{name}.png"))
    (file := Path(f"labels/{name}.txt")).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(yolo_row(red if box is None else box))


def masks_in(folder="out"):
    """All but those in its hidden folders."""
    files = {str(file.relative_to(folder).with_suffix("")): file for file in Path(folder).rglob("*.png")}
    return {name: np.array(Image.open(file)) > 0 for name, file in files.items() if name[0] != "."}


def iou(one, other):
    return (one & other).sum() / (one | other).sum()


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, mask in expected.items():
        assert iou(found[name], mask) > 0.85, name
