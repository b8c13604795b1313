"""J and F, against dilating each whole frame's boundary with a disc in OpenCV."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from benchmarks.material import Material
from benchmarks.race import Result, largest_gap, race
from pipeline.sources.labels.mask_folder import MaskFolder
from pipeline.sources.labels.mask_values import Mask
from pipeline.sources.labels.options import Reading
from trainer.runtime.hardware import Hardware
from trainer.scores.folders import score_folders
from trainer.scores.measures import contour_accuracy, region_similarity
from trainer.scores.protocols import find_protocol


def compare(material: Material, _: Hardware) -> Iterator[Result]:
    predictions, truth = material.scored_masks()
    videos = [
        [(predictions / file.relative_to(truth), file) for file in sorted(folder.iterdir())]
        for folder in sorted(truth.iterdir())
    ]
    masks = [_read(*files) for video in videos for files in video]
    yield _result(
        "J and F of masks in memory",
        lambda: [_j_and_f(*pair) for pair in masks],
        lambda: [(region_similarity(*pair), contour_accuracy(*pair)) for pair in masks],
        len(masks),
    )

    def by_command() -> Any:
        with redirect_stderr(io.StringIO()):
            report = score_folders(
                MaskFolder(predictions),
                (true := MaskFolder(truth, Reading())),
                true.videos(),
                find_protocol("davis", all_frames=True),
            )
        return [(row["J_mean"], row["F_mean"]) for row in report.videos.values()]

    yield _result(
        "J and F of folders, with reading them",
        lambda: [np.mean([_j_and_f(*_read(*files)) for files in video], axis=0) for video in videos],
        by_command,
        len(masks),
    )


def _result(work: str, by_dilating: Callable[[], Any], by_ours: Callable[[], Any], frames: int) -> Result:
    plain, ours = race(by_dilating, by_ours, items=frames)
    gap = largest_gap(ours.output, plain.output)
    return Result(
        work=work,
        unit="frames",
        plain=plain.rate,
        ours=ours.rate,
        gap=gap,
        most_gap=1e-9,
        gap_in="in J or F",
    )


def _read(*files: Path) -> list[Mask]:
    return [np.asarray(Image.open(file)) > 127 for file in files]


def _j_and_f(predicted: Mask, truth: Mask) -> tuple[float, float]:
    union = np.count_nonzero(predicted | truth)
    j = float(np.count_nonzero(predicted & truth) / union) if union else 1.0
    ours, theirs = _boundary(predicted), _boundary(truth)
    if not (ours.any() and theirs.any()):
        return j, float(ours.any() == theirs.any())
    radius = math.ceil(0.008 * math.hypot(*truth.shape))
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    disc = (x**2 + y**2 <= radius**2).astype(np.uint8)
    precision, recall = (
        np.count_nonzero(one & cv2.dilate(other, disc)) / np.count_nonzero(one)
        for one, other in ((ours, theirs), (theirs, ours))
    )
    return j, float(2 * precision * recall / (precision + recall)) if precision + recall else 0.0


def _boundary(mask: Any) -> Any:
    padded = np.pad(mask, ((0, 1), (0, 1)), mode="edge")
    return ((mask ^ padded[:-1, 1:]) | (mask ^ padded[1:, :-1]) | (mask ^ padded[1:, 1:])).view(np.uint8)
