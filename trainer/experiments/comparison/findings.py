"""Measures two sets, writes both figures, and says what it found."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from statistics import median

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pipeline.common.console import progress_bar, table
from pipeline.common.outputs import OwnedFolder
from pipeline.shardset.pictures import picture_of
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.schema import FLOW, IMAGE, MASK
from trainer.data.decoding import resize_picture
from trainer.data.workers import load_in_workers
from trainer.experiments.comparison.distance import Cloud, energy_distance
from trainer.experiments.comparison.features import Encoders
from trainer.experiments.comparison.figures import Column, side_by_side, t_sne
from trainer.experiments.comparison.samples import SceneSample, choose, same_frames, varied
from trainer.experiments.comparison.traits import TRAITS, traits_of
from trainer.runtime.hardware import Hardware
from trainer.runtime.memory import explain_out_of_memory

_ROWS = 8
_KINDS = ("image", "flow")


@dataclass(frozen=True)
class SetSummary:
    """What was measured of one set."""

    name: str
    identity: str
    samples: int
    flow: dict[str, float]  # the median of each trait


@dataclass(frozen=True)
class Findings:
    """The result of comparing two sets."""

    encoders: str
    distance: dict[str, float | None]  # for images and for flows
    same_frames: bool  # whether the flows shown side by side are of the same frames
    sets: list[SetSummary]

    def __str__(self) -> str:
        rows = (
            [label, *(f"{each.flow[trait]:.3f}" if each.flow else "-" for each in self.sets)]
            for trait, label in TRAITS.items()
        )
        lines = [f"{each.name}, {each.samples:,} samples" for each in self.sets]
        lines += ["", table(rows, ["Flow, as medians", "A", "B"])]
        lines += ["", f"Features of {self.encoders}", *map(self.distance_of, _KINDS)]
        if not self.same_frames:
            lines.append(
                "Note: the sets share no frame, so flows.png shows some of each. To see both flows for the "
                "same frames, build the videos again with --motion depth."
            )
        return "\n".join(lines)

    def distance_of(self, kind: str) -> str:
        """Returns the distance of the images or the flows, in words."""
        distance = self.distance[kind]
        figure = "needs two videos or stills in each set" if distance is None else f"{distance:z.3f}"
        return f"{kind.capitalize()} distance {figure}"


def compare_sets(
    sets: Sequence[ShardSet],
    encoders: Encoders,
    hardware: Hardware,
    out: OwnedFolder,
    *,
    samples: int,
    seed: int,
) -> Findings:
    """Measures two sets, and writes the figures and the JSON into `out`."""
    names = [f"{letter}: {shard_set.store.name}" for letter, shard_set in zip("AB", sets, strict=True)]
    chosen = [choose(shard_set, samples, seed) for shard_set in sets]
    features, traits = zip(*(_measure(own, encoders, hardware) for own in chosen), strict=True)
    by_kind = dict(zip(_KINDS, zip(*features, strict=True), strict=True))
    scenes = [[sample.scene for sample in own] for own in chosen]
    shared = same_frames(sets[0], sets[1], _ROWS, seed)
    findings = Findings(
        encoders=f"{encoders.name} at {encoders.size}",
        distance={kind: energy_distance(*map(Cloud, both, scenes)) for kind, both in by_kind.items()},
        same_frames=bool(shared),
        sets=list(map(SetSummary, names, (each.identity for each in sets), map(len, chosen), traits)),
    )
    files = {
        "flows.png": side_by_side(_columns(names, shared, [varied(own, _ROWS, seed) for own in chosen])),
        "features.png": t_sne(
            {findings.distance_of(kind): both for kind, both in by_kind.items()}, names, seed
        ),
        "comparison.json": f"{json.dumps(asdict(findings), indent=1)}\n".encode(),
    }
    out.commit([out.draft(name, content) for name, content in files.items()])
    return findings


def _columns(
    names: Sequence[str],
    shared: Sequence[tuple[SceneSample, SceneSample]],
    each: Sequence[Sequence[SceneSample]],
) -> list[Column]:
    if not shared:
        return [
            Column(name, member, own)
            for name, own in zip(names, each, strict=True)
            for member in (IMAGE, FLOW)
        ]
    a, b = zip(*shared, strict=True)
    return [Column("Image", IMAGE, a), Column("Mask", MASK, a), *map(Column, names, (FLOW, FLOW), (a, b))]


def _measure(
    samples: Sequence[SceneSample], encoders: Encoders, hardware: Hardware
) -> tuple[NDArray[np.float32], dict[str, float]]:
    traits = defaultdict(list)
    load = partial(_load, size=encoders.size)
    with (
        load_in_workers(load, samples, workers=hardware.workers, pin=False) as loaded,
        progress_bar(len(samples), "sample") as bar,
        explain_out_of_memory("Free some memory, or change --device."),
    ):

        def pairs() -> Iterator[Tensor]:
            for pair, own in loaded:
                for name, value in own.items():
                    traits[name].append(value)
                bar.update()
                yield pair

        features = encoders.encode(pairs(), hardware)
    return features, {name: median(values) for name, values in traits.items()}


def _load(sample: SceneSample, size: int) -> tuple[Tensor, dict[str, float]]:
    image, flow, mask = (picture_of(*sample.stored, member) for member in (IMAGE, FLOW, MASK))
    pair = [resize_picture(torch.from_numpy(np.array(rgb)), size) for rgb in (image, flow)]
    return torch.stack(pair), traits_of(flow, mask)
