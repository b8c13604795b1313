"""Training batches, read straight from the tars. Each is a pure function of the seed and its step."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from pipeline.motion import MotionParams, synthetic_colours
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.reader import LocatedPart
from pipeline.shardset.schema import DEPTH, FLOW, IMAGE
from trainer.data.augmentation import Augmentation
from trainer.data.batch import Batch
from trainer.data.decoding import decode, decode_padded, resize_picture
from trainer.data.mixing import Schedule
from trainer.data.order import SampleOrder
from trainer.data.parts import PartReader, SampleRef
from trainer.data.warp import draw_affine, warp


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The settings that decide a run's batches."""

    sizes: Sequence[int]  # each step draws one
    batch_size: int
    seed: int
    window: int
    schedule: Schedule
    still_flow: Literal["stored", "fresh", "image"]
    warp_stills: bool
    clip: tuple[int, ...]  # the frames of a sample, counted from its target
    augmentation: Augmentation = field(default_factory=Augmentation)


class TrainingStream:
    """Makes the batch of any step, with its data augmentation."""

    def __init__(self, located: Sequence[LocatedPart], sampling: Sampling) -> None:
        parts = [part for _, part in located]
        for part in parts:
            if (
                sampling.still_flow == "fresh"
                and part.kind == "stills"
                and part.origin.estimator.kind != "depth"
            ):
                raise ShardSetError(
                    f"--still-flow fresh redraws flow from depth, and {part.name} holds none. "
                    "Use --still-flow stored, or build that set with depth."
                )
        self.located, self.sampling = located, sampling
        self.order = SampleOrder(parts, sampling.schedule, seed=sampling.seed, window=sampling.window)
        self._readers = [PartReader(part, window=sampling.window) for part in located]

    def batch(
        self, step: int, share: range, each: Callable[..., Iterable[None]] = map, size: int | None = None
    ) -> Batch:
        """Returns these rows of the global batch of a step, counted from 0.

        `each` may be a thread pool's `map`. `size` replaces the one that the step draws.
        """
        sampling = self.sampling
        size = size or Random(f"{sampling.seed}#{step}").choice(sampling.sizes)
        positions = self.positions(step, share)
        places = map(self.order.__getitem__, positions)
        clips = [self._readers[part].clip(shard, sample, sampling.clip) for part, shard, sample in places]
        pixels = torch.empty(len(share), len(sampling.clip), 2, size, size, 4, dtype=torch.uint8)
        list(each(self._fill, pixels, positions, clips))
        return Batch(pixels)

    def positions(self, step: int, share: range) -> list[int]:
        """Returns the positions in the run of these rows of a step's batch."""
        return [step * self.sampling.batch_size + row for row in share]

    def _fill(self, row: Tensor, position: int, frames: list[SampleRef]) -> None:
        """Decodes, flips, resizes and warps one sample into its row [frames, 2, size, size, 4] of a batch."""
        seed, clip, size = self.sampling.seed, self.sampling.clip, row.shape[2]
        target = frames[clip.index(0)]
        rng = Random(f"{seed}@{position}")
        # Drawn first, so that runs which differ only in `still_flow` see the same flips.
        allowed = self.sampling.augmentation.flip_axes
        flipped: list[int] = [axis for axis in (1, 0) if rng.random() < 0.5 and axis in allowed]
        is_still = target.entry.video is None
        for pair, frame in zip(row, [target] if is_still else frames, strict=False):
            image = decode_padded(*frame, IMAGE, flipped, with_mask=frame is target)
            flow = self._still_flow(frame, flipped, rng) if is_still else decode_padded(*frame, FLOW, flipped)
            pair[0] = resize_picture(image, size).movedim(0, -1)
            pair[1] = pair[0] if flow is None else resize_picture(flow, size).movedim(0, -1)
        if is_still and self.sampling.warp_stills:
            # A draw for each frame, so that the target is the same with and without neighbours.
            affines = [draw_affine(Random(f"{seed}@{position}{step:+}")) for step in clip]
            planes = row[0].movedim(-1, 1).flatten(0, 1)[None]
            row[:] = warp(planes, torch.tensor(affines)).unflatten(1, (2, 4)).movedim(2, -1)
        elif is_still:
            row[1:] = row[0]

    def _still_flow(self, still: SampleRef, flipped: list[int], rng: Random) -> Tensor | None:
        """[H, W, 4], or None where the image stands in for it."""
        match self.sampling.still_flow:
            case "stored":
                return decode_padded(*still, FLOW, flipped)
            case "fresh":
                depth = decode(*still, DEPTH).flip(flipped)
                colours = pad(
                    torch.from_numpy(synthetic_colours(depth.numpy(), MotionParams.sample(rng))), (0, 1)
                )
                as_numbers = colours.view(torch.int32)[:, 0]  # one look-up for all of a pixel's channels
                return (
                    as_numbers.index_select(0, depth.flatten().int()).view(torch.uint8).view(*depth.shape, 4)
                )
            case "image":
                return None
