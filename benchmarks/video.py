"""A whole build of video with RAFT, against ptlflow alone on decoded frames: on a GPU, in float16 batches."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from benchmarks.builds import cluster, samples_of, workers_on
from benchmarks.material import Material
from benchmarks.race import Result, largest_gap, race
from pipeline.common.weights import read_tensors
from pipeline.estimators import flow_model
from pipeline.estimators.protocols import FramePair
from pipeline.estimators.ptlflow_weights import architecture_of
from pipeline.estimators.raft import ITERATIONS
from pipeline.shardset.reader import ShardSet
from trainer.runtime.hardware import Hardware


def compare(material: Material, hardware: Hardware) -> Iterator[Result]:
    with cluster(hardware) as build:
        for name in ("raft", "raft-small"):
            yield _compare(name, material, hardware, build)


def _compare(name: str, material: Material, hardware: Hardware, build: Callable[..., ShardSet]) -> Result:
    frames, batch_size = (128, 8) if hardware.is_gpu else (4, 1)
    videos, device = workers_on(hardware), str(hardware.device)
    root, trained = material.videos(videos, frames), material.flow_weights(name)
    torch.manual_seed(0)
    model = architecture_of(name)(iters=ITERATIONS).eval()
    if trained:
        model.load_state_dict(read_tensors(trained))
    torch.save(model.state_dict(), weights := material.scratch / f"{name}.pth")
    model.to(device)
    pairs = []
    for folder in sorted((root / "images").iterdir()):
        video = [np.asarray(Image.open(file)) for file in sorted(folder.iterdir())]
        pairs += [
            FramePair(*pair, video[0].shape[:2]) for pair in zip(video, [*video[1:], video[-2]], strict=True)
        ]

    half = torch.autocast(hardware.device.type, torch.float16, enabled=hardware.is_gpu)

    @torch.inference_mode()
    def by_ptlflow(pairs: list[FramePair]) -> Tensor:
        flows = []
        for start in range(0, len(pairs), batch_size):
            rgb = torch.from_numpy(np.array([pair[:2] for pair in pairs[start : start + batch_size]])).to(
                device
            )
            with half:
                output = model({"images": rgb.permute(0, 1, 4, 2, 3).flip(2).contiguous() / 255})
            flows.append(output["flows"][:, 0].permute(0, 2, 3, 1).float())
        return torch.cat(flows)

    options: dict[str, Any] = {"flow_model": name, "flow_weights": str(weights)}
    build("videos", material.videos(videos, 2 * batch_size), shard_size=2 * batch_size, **options)  # warms up
    by_ptlflow(pairs[:batch_size])
    plain, ours = race(
        lambda: by_ptlflow(pairs),
        lambda: build("videos", root, shard_size=frames, **options),
        items=len(pairs),
        rounds=1,
    )

    # A shard keeps only each flow's picture and peak, so two flows are made again.
    peaks = [shard.info(entry).motion["peak"] for shard, entry in samples_of(ours.output)]
    with half:
        flows = torch.stack(flow_model(name, str(weights)).load(device)(pairs[:2]))
    return Result(
        work=f"Build video with {name}",
        unit="frames",
        plain=plain.rate,
        ours=ours.rate,
        gap=max(
            largest_gap(flows.cpu(), plain.output[:2].cpu()),
            largest_gap(peaks, plain.output.norm(dim=-1).amax((1, 2)).cpu()),
        ),
        most_gap=0.5 if hardware.is_gpu else 0.05,
        gap_in="pixels",
        remark=f"The weights are {'trained' if trained else 'random'}.",
    )
