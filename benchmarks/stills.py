"""A build of stills with DPT-Hybrid, against the bare model on ready tensors, in float16 on a GPU."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from benchmarks.builds import cluster, samples_of, workers_on
from benchmarks.material import Material
from benchmarks.networks import dpt_hybrid
from benchmarks.race import Lap, Result, race
from pipeline.motion import quantise_depth
from pipeline.shardset.pictures import picture_of
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.schema import DEPTH
from trainer.runtime.hardware import Hardware

_COMPARED = 64  # images


def compare(material: Material, hardware: Hardware) -> Iterator[Result]:
    each, batch_size = (768, 32) if hardware.is_gpu else (4, 1)
    count, folder = each * workers_on(hardware), material.scratch / "dpt"
    root, (model, processor) = material.stills(count), dpt_hybrid(folder)
    images = [Image.open(file).convert("RGB") for file in sorted((root / "images").iterdir())]
    ready = torch.cat(
        [processor(image, return_tensors="pt").pixel_values.to(hardware.device) for image in images]
    )
    model.to(hardware.device, memory_format=torch.channels_last)

    @torch.inference_mode()
    def bare() -> Tensor:
        with torch.autocast(hardware.device.type, torch.float16, enabled=hardware.is_gpu):
            return torch.cat([model(pixel_values=batch).predicted_depth for batch in ready.split(batch_size)])

    with cluster(hardware) as build:

        def built(stills: Path, shard_size: int) -> Any:
            return build("stills", stills, depth_model=str(folder), shard_size=shard_size)

        built(material.stills(batch_size * workers_on(hardware)), batch_size)
        plain, ours = race(bare, lambda: built(root, min(each, 256)), items=count)

    remark = f"{workers_on(hardware)} workers; the weights are random."
    yield depth_result("Build stills with DPT-Hybrid", plain, ours, hardware, remark)


def depth_result(
    work: str, plain: Lap[Any], ours: Lap[ShardSet], hardware: Hardware, remark: str = ""
) -> Result:
    """Compares a bare model's depth maps with those of a set."""
    gaps = []
    for sample, depth in zip(samples_of(ours.output)[:_COMPARED], plain.output, strict=False):
        stored = picture_of(*sample, DEPTH)
        resized = interpolate(depth[None, None].float(), stored.size[::-1], mode="bicubic")[0, 0]
        gaps.append(np.abs(np.asarray(stored, float) - quantise_depth(resized.cpu().numpy())).mean())
    return Result(
        work=work,
        unit="images",
        plain=plain.rate,
        ours=ours.rate,
        gap=max(gaps),
        most_gap=8 if hardware.is_gpu else 0.05,
        gap_in="levels of depth, on average over the worst image",
        remark=remark,
    )
