"""`reflow` in one process that has loaded its model, against that model on decoded pictures."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.builds import build_here, samples_of
from benchmarks.material import Material
from benchmarks.networks import dpt_hybrid
from benchmarks.race import Result, largest_gap, race
from benchmarks.stills import depth_result
from pipeline.build.options import BuildOptions
from pipeline.build.reflow import reflow_set
from pipeline.estimators import depth_model, flow_model, load_once
from pipeline.estimators.protocols import FramePair, ModelSource
from pipeline.estimators.ptlflow_weights import architecture_of
from pipeline.shardset.pictures import picture_of
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.schema import IMAGE
from trainer.runtime.hardware import Hardware


def compare(material: Material, hardware: Hardware) -> Iterator[Result]:
    torch.set_num_threads(1)  # as in a worker
    dpt_hybrid(material.scratch / "dpt")
    yield _stills(material, hardware, material.scratch / "dpt", 512 if hardware.is_gpu else 3)
    if material.shared:
        yield _stills(material, hardware, material.shared / "models/depth-small", 100)
    yield _video(material, hardware, 256 if hardware.is_gpu else 4)


def _stills(material: Material, hardware: Hardware, model: Path, count: int) -> Result:
    root = material.stills(count)
    source = build_here("stills", root, depth_from=root / "masks", shard_size=count)
    images = [np.asarray(picture_of(*sample, IMAGE)) for sample in samples_of(source)]
    bare = _bare(depth_model(str(model)), hardware, images, gpu_batch=32)
    plain, ours = race(bare, lambda: _reflowed(source, hardware, depth_model=str(model)), items=count)
    return depth_result(f"reflow of stills with {model.name}", plain, ours, hardware)


def _video(material: Material, hardware: Hardware, count: int) -> Result:
    source = build_here("videos", material.videos(1, count), flow_model="dis", shard_size=count)
    torch.manual_seed(0)
    torch.save(architecture_of("raft-small")().state_dict(), weights := material.scratch / "raft.pth")
    frames = [np.asarray(picture_of(*sample, IMAGE)) for sample in samples_of(source)]
    pairs = [
        FramePair(*pair, frames[0].shape[:2]) for pair in zip(frames, [*frames[1:], frames[-2]], strict=True)
    ]
    bare = _bare(flow_model("raft-small", str(weights)), hardware, pairs, gpu_batch=8)
    options = {"flow_model": "raft-small", "flow_weights": str(weights)}
    plain, ours = race(bare, lambda: _reflowed(source, hardware, **options), items=count)
    peaks = [shard.info(entry).motion["peak"] for shard, entry in samples_of(ours.output)]
    return Result(
        work="reflow of 480p video with RAFT-small",
        unit="frames",
        plain=plain.rate,
        ours=ours.rate,
        gap=largest_gap(peaks, [flow.norm(dim=-1).max().item() for flow in plain.output]),
        most_gap=0.5 if hardware.is_gpu else 0.05,
        gap_in="pixels",
    )


def _bare(source: ModelSource[Any], hardware: Hardware, inputs: list[Any], gpu_batch: int) -> Any:
    device = str(hardware.device) if source.uses_gpu else "cpu"
    model, size = load_once(source, device), 1 if device == "cpu" else gpu_batch

    def run() -> list[torch.Tensor]:
        with torch.autocast(hardware.device.type, torch.float16, enabled=hardware.is_gpu):
            return [each for at in range(0, len(inputs), size) for each in model(inputs[at : at + size])]

    return run


def _reflowed(source: ShardSet, hardware: Hardware, **options: Any) -> ShardSet:
    out = Path(tempfile.mkdtemp(dir=Path(str(source)).parent))
    with redirect_stderr(io.StringIO()):
        reflow_set(source, out, BuildOptions(device=str(hardware.device), **options), seed=None)
    return ShardSet(out)
