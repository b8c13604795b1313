"""`label` on a worker that has started, against the same SAM 2 on decoded pictures."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from benchmarks.material import Material
from benchmarks.race import Result, race
from pipeline.build.cluster import local_cluster
from pipeline.estimators.sam import Sam
from pipeline.label.options import LabelOptions
from pipeline.label.run import label
from trainer.runtime.hardware import Hardware

_BOX, _ROW = (0.25, 0.25, 0.75, 0.75), "0 0.5 0.5 0.5 0.5"


def compare(material: Material, hardware: Hardware) -> Iterator[Result]:
    torch.set_num_threads(1)  # as in a worker
    size, count = (1024, 256) if hardware.is_gpu else (512, 8)
    sam, device = Sam.locate(str(_random_sam(material.scratch / "sam")), size), str(hardware.device)
    model = sam.load(device)
    stills, video = _with_boxes(material.stills(count)), material.videos(1, count)
    photos, frames = ([_read(file, "RGB") for file in _images(root)] for root in (stills, video))
    given = np.pad(np.ones((200, 400), bool), [(140, 140), (227, 227)])
    (video / "labels/00").mkdir(parents=True)
    Image.fromarray(given).save(video / "labels/00/00000.png")

    def from_boxes() -> list[Tensor]:
        return [model.from_box(features, _BOX).logits.cpu() for features in model.encode(photos)]

    def tracked() -> list[Tensor]:
        encoded = model.encode(frames)
        track = model.track([(next(encoded), torch.from_numpy(given))])
        return [track(features).logits.cpu() for features in encoded]

    with local_cluster(1) as client:
        options = {"sam_model": str(sam.folder), "sam_size": size, "device": device}
        options["scheduler"] = client.scheduler.address
        _labelled(_with_boxes(material.stills(1)), **options)
        plain, ours = race(from_boxes, lambda: _labelled(stills, **options), items=count)
        yield _result("label stills", "images", plain.rate, ours.rate, _gap(plain.output, ours.output, _BOX))
        plain, ours = race(tracked, lambda: _labelled(video, videos=True, **options), items=count)
        yield _result(
            "label 480p video", "frames", plain.rate, ours.rate, _gap(plain.output, ours.output[1:])
        )


def _result(work: str, unit: str, plain: float, ours: float, gap: float) -> Result:
    gap_in = "of the worst mask's pixels"
    return Result(work=work, unit=unit, plain=plain, ours=ours, gap=gap, most_gap=0.02, gap_in=gap_in)


def _gap(logits: list[Tensor], masks: list[Path], box: tuple[float, ...] = (0, 0, 1, 1)) -> float:
    """Compares each mask, inside its box, with the closest of the model's readings."""
    gaps = []
    for readings, file in zip(logits, masks, strict=True):
        mask = _read(file, "1")
        left, top, right, bottom = np.rint(np.multiply(box, mask.shape[::-1] * 2)).astype(int)
        differs = (interpolate(readings[None], mask.shape, mode="bilinear")[0].numpy() > 0) != mask
        gaps.append(differs[:, top:bottom, left:right].mean((1, 2)).min())
    return float(max(gaps))


def _labelled(root: Path, **options: Any) -> list[Path]:
    out = Path(tempfile.mkdtemp(dir=root))
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        label(LabelOptions(images=root / "images", masks=root / "labels", out=out, **options))
    return _masks(out)


def _with_boxes(root: Path) -> Path:
    (root / "labels").mkdir()
    for file in _images(root):
        (root / f"labels/{file.stem}.txt").write_text(_ROW)
    return root


def _images(root: Path) -> list[Path]:
    return sorted(root.glob("images/**/*.jpg"))


def _masks(out: Path) -> list[Path]:
    """Those that were left out too."""
    return sorted(out.rglob("*.png"), key=lambda file: file.name)


def _read(file: Path, mode: str) -> Any:
    return np.array(Image.open(file).convert(mode))


def _random_sam(folder: Path) -> Path:
    """The default model's architecture. It always sees the object, as a trained one mostly does."""
    from transformers import Sam2VideoConfig, Sam2VideoModel, logging

    logging.disable_progress_bar()
    torch.manual_seed(0)
    network = Sam2VideoModel(Sam2VideoConfig()).requires_grad_(False)
    network.mask_decoder.pred_obj_score_head.proj_out.bias.fill_(5)
    network.save_pretrained(folder)
    return folder
