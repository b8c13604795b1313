"""All of a stills build but the model, on one core. Depth maps that were made beforehand stand in for it."""

import io
import json
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import flow_vis
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from webdataset import TarWriter

from benchmarks.builds import build_here, samples_of
from benchmarks.material import Material
from benchmarks.networks import dpt_processor
from benchmarks.race import Result, race
from pipeline.build.plan import plan_shards
from pipeline.estimators.depth_folder import DepthFolder
from pipeline.motion import MotionParams
from pipeline.shardset.schema import DEPTH, FLOW, IMAGE, MASK
from pipeline.sources.items import Item
from trainer.runtime.hardware import Hardware

_STILLS = 128


def compare(material: Material, _: Hardware) -> Iterator[Result]:
    torch.set_num_threads(1)
    root, processor = material.stills(_STILLS), dpt_processor()
    processor.save_pretrained(root / "model")
    files = sorted((root / "images").iterdir())
    depths = {
        file.name: torch.tensor(at)[None] for file, at in zip(files, material.depths(root), strict=True)
    }
    (planned,) = plan_shards("stills", [Item(file.name, "", None, file, None) for file in files], _STILLS)

    @dataclass(frozen=True)
    class Replay(DepthFolder):
        uses_gpu = False

        def network(self, device: str) -> Callable[[Tensor], Any]:
            coming = cycle(depths[item.source] for item in planned)
            return lambda pixels: SimpleNamespace(predicted_depth=torch.cat([next(coming) for _ in pixels]))

    with patch(
        "pipeline.estimators.depth_model", return_value=Replay("replay", root / "model", (), "0" * 64)
    ):
        plain, ours = race(
            lambda: _plain_build(files, depths, processor, root / "plain.tar"),
            lambda: build_here("stills", root),
            items=_STILLS,
            rounds=3,
        )

    with tarfile.open(plain.output) as tar:
        gaps = [
            np.abs(
                _pixels(tar.extractfile(f"{file.stem}.{name}")) - _pixels(io.BytesIO(shard.read(entry, name)))
            )
            for file, (shard, entry) in zip(files, samples_of(ours.output), strict=True)
            for name in (IMAGE, MASK, DEPTH, FLOW)
        ]
    sizes = ours.output.parts[0].shards[0].tar.size / plain.output.stat().st_size
    yield Result(
        work="All of a stills build but the model",
        unit="images",
        plain=plain.rate,
        ours=ours.rate,
        gap=max(gap.mean() for gap in gaps),
        most_gap=1,
        gap_in="levels, on average over the worst member",
        remark=f"Our tar is {sizes:.2f} times the size.",
    )


def _plain_build(files: list[Path], depths: dict[str, Tensor], processor: Any, tar: Path) -> Path:
    with tar.open("wb") as stream, TarWriter(stream, encoder=False) as writer:
        for file in files:
            image = Image.open(file).convert("RGB")
            mask = np.asarray(Image.open(file.parents[1] / f"masks/{file.stem}.png").convert("L")) > 127
            processor(image, return_tensors="pt")
            output = SimpleNamespace(predicted_depth=depths[file.name])
            (result,) = processor.post_process_depth_estimation(output, [image.size[::-1]])
            depth = result["predicted_depth"].numpy()
            levels = np.rint(255 * (depth - depth.min()) / np.ptp(depth))

            draw, d = MotionParams.for_source(0, file.name), levels / 255
            axes = zip(draw.r, draw.s, draw.alpha, strict=True)
            motion = np.stack([alpha * (2 * (1 - d if r else d) - 1 + s) for r, s, alpha in axes], axis=-1)
            flow = flow_vis.flow_to_color(motion / np.abs(motion).max())
            writer.write(
                {
                    "__key__": file.stem,
                    IMAGE: file.read_bytes(),
                    FLOW: _encoded(flow, "JPEG", quality=95, subsampling="4:4:4"),
                    MASK: _encoded(mask * np.uint8(255), "PNG"),
                    DEPTH: _encoded(levels.astype(np.uint8), "PNG"),
                    "json": json.dumps({"source": file.name, "size": image.size, **asdict(draw)}).encode(),
                }
            )
    return tar


def _encoded(pixels: Any, codec: str, **options: Any) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, codec, **options)
    return stream.getvalue()


def _pixels(stream: Any) -> Any:
    return np.asarray(Image.open(stream).convert("RGB"), np.int16)
