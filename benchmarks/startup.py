"""The smallest jobs, from start to exit, against scripts that import and run the same models and no more."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.material import Material
from benchmarks.networks import dpt_hybrid
from benchmarks.race import Cost, cost_of
from pipeline.estimators.ptlflow_weights import architecture_of
from pipeline.estimators.raft import ITERATIONS
from pipeline.estimators.sam import Sam
from trainer.runtime.hardware import Hardware

_READ = """
import sys, pathlib, numpy, torch, PIL.Image
device, folder, weights, *others = sys.argv[1:]
images = [PIL.Image.open(file).convert("RGB") for file in sorted(pathlib.Path(folder).rglob("*.jpg"))]
torch.set_grad_enabled(False)
"""
_DEPTH = """
from transformers import DPTForDepthEstimation, DPTImageProcessor
model = DPTForDepthEstimation.from_pretrained(weights).to(device)
processor = DPTImageProcessor.from_pretrained(weights)
for image in images:
    model(**processor(image, return_tensors="pt").to(device)).predicted_depth.cpu()
"""
_FLOW = f"""
from ptlflow.models.raft.raft import raft
model = raft(iters={ITERATIONS}).eval().to(device)
model.load_state_dict(torch.load(weights))
pair = torch.tensor(numpy.stack(images)).permute(0, 3, 1, 2).contiguous().to(device) / 255
for frames in (pair, pair.flip(0)):
    model(dict(images=frames[None]))["flows"].cpu()
"""
_NETWORK = """
from trainer.checkpoints.checkpoint import load_checkpoint
network, config = load_checkpoint(others[0])
for frame in torch.nn.functional.interpolate(pair, config.architecture.size).split(1):
    network.eval().to(device)(frame[None], frame[None]).cpu()
"""
_SAM = """
from transformers import Sam2Model, Sam2Processor, Sam2ImageProcessor
model, processor = Sam2Model.from_pretrained(weights).to(device), Sam2Processor(Sam2ImageProcessor())
for image in images:
    inputs = processor(image, input_boxes=[[[40, 30, 200, 150]]], return_tensors="pt")
    model(**inputs.to(device)).pred_masks.cpu()
"""


@dataclass(frozen=True)
class Startup:
    """A whole command beside its bare script."""

    work: str
    bare: Cost
    ours: Cost
    agrees = True

    def __str__(self) -> str:
        return (
            f"{self.work}: {self.ours.wall / self.bare.wall:.2f} times as long as a bare script\n"
            f"    {self.ours.wall:.1f} s against {self.bare.wall:.1f}; "
            f"CPU time {self.ours.cpu:.1f} s against {self.bare.cpu:.1f}."
        )


def compare(material: Material, hardware: Hardware) -> Iterator[Startup]:
    for job in (_stills, _video, _boxes):
        yield from job(material, hardware)


def _stills(material: Material, hardware: Hardware) -> Iterator[Startup]:
    root, model = material.stills(2), material.scratch / "dpt"
    dpt_hybrid(model)
    bare = _bare(_DEPTH, hardware, root, model)
    ours = _ours(hardware, *_build("stills", root), "--depth-model", model, "--out", root / "set")
    yield Startup("build, two stills with DPT-Hybrid", bare, ours)


def _video(material: Material, hardware: Hardware) -> Iterator[Startup]:
    root, weights, run = material.videos(1, 2), material.scratch / "raft.pth", material.scratch / "run"
    torch.save(architecture_of("raft")().state_dict(), weights)
    ours = _ours(hardware, *_build("videos", root), "--flow-weights", weights, "--out", root / "set")
    yield Startup("build, two frames with RAFT", _bare(_FLOW, hardware, root, weights), ours)
    briefly = ["--backbone", "mit-b0", "--no-pretrained", "--steps", 1, "--batch-size", 1, "--no-compile"]
    _ours(hardware, "fit", "--shards", root / "set", *briefly, "--out", run)
    models = ["--checkpoint", run, "--flow-weights", weights]
    ours = _ours(hardware, "predict", root / "images/00", *models, "--out", root / "results")
    bare = _bare(_FLOW + _NETWORK, hardware, root, weights, run)
    yield Startup("predict, two frames with RAFT and MiT-b0", bare, ours)


def _boxes(material: Material, hardware: Hardware) -> Iterator[Startup]:
    root, labels = material.stills(1), material.scratch / "boxes.json"
    (image,) = (root / "images").iterdir()
    coco = {
        "images": [{"id": 1, "file_name": image.name}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [40, 30, 160, 120]}],
        "categories": [{"id": 1, "name": "thing"}],
    }
    labels.write_text(json.dumps(coco))
    bare = _bare(_SAM, hardware, root, Sam.locate().folder)
    ours = _ours(hardware, "label", "--images", root / "images", "--masks", labels, "--out", root / "made")
    yield Startup("label, one box with SAM 2", bare, ours)


def _build(kind: str, root: Path) -> list[object]:
    return [
        "build",
        kind,
        "--images",
        root / "images",
        "--masks",
        root / "masks",
        "--mask-encoding",
        "threshold",
    ]


def _bare(script: str, hardware: Hardware, root: Path, *weights: Path) -> Cost:
    return cost_of(sys.executable, "-c", _READ + script, hardware.device, root / "images", *weights)


def _ours(hardware: Hardware, *arguments: object) -> Cost:
    entry = "import trainer.cli; trainer.cli.run()"
    return cost_of(sys.executable, "-c", entry, *arguments, "--device", hardware.device)
