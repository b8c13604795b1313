"""From a checkpoint and plain frames to masks."""

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from pipeline.build.choice import applicable
from pipeline.build.options import USER_FLOW_MAX_SIDE, MotionOptions
from pipeline.errors import UserError
from pipeline.estimators.protocols import Rgb
from pipeline.shardset.schema import Kind
from trainer.data.decoding import lighten
from trainer.data.frames import Frame
from trainer.hardware import Hardware
from trainer.inference import motion
from trainer.inference.estimator import depth_model_for, flow_model_for
from trainer.inference.motion import Shot, WithFlow
from trainer.inference.runner import Runner
from trainer.inference.segment import Prediction, segment
from trainer.training.checkpoint import load_checkpoint


class Segmenter:
    """Takes `trainer.predict`'s options by their names, such as `flow_model="dis"`."""

    def __init__(
        self, checkpoint: str | Path, *, device: str = "auto", precision: str = "auto", **options: Any
    ) -> None:
        self._options = MotionOptions(**options)
        self._hardware = Hardware.choose(device, 0, precision)
        network, self._config = load_checkpoint(Path(checkpoint).expanduser())
        self._runner = Runner(network, self._config.architecture.size, self._hardware)
        self._motions: dict[Kind, WithFlow] = {}

    def video(self, frames: Iterable[ArrayLike | Image.Image]) -> Iterator[Prediction]:
        """A prediction for each frame, in order. It reads only a few frames ahead."""
        shots = (Shot(f"{number:05d}", _as_rgb(frame)) for number, frame in enumerate(frames))
        return (prediction for _, prediction in self.shots(shots, "videos"))

    def image(self, image: ArrayLike | Image.Image) -> Prediction:
        ((_, prediction),) = self.shots([Shot("image", _as_rgb(image))], "stills")
        return prediction

    def shots(
        self, shots: Iterable[Shot], kind: Kind, count: int | None = None
    ) -> Iterator[tuple[Shot, Prediction]]:
        self._runner.expect(count or 0)
        if kind not in self._motions:
            self._motions[kind] = self._choose_motion(kind)
        size, waiting = self._config.architecture.size, deque[Shot]()

        def frames() -> Iterator[Frame]:
            for number, (shot, flow) in enumerate(self._motions[kind](_of_one_size(shots))):
                waiting.append(shot)
                image, motion_picture = (lighten(torch.tensor(rgb), size) for rgb in (shot.rgb, flow))
                yield Frame("", number, shot.name, image, motion_picture, shape=shot.rgb.shape[:2])

        return ((waiting.popleft(), prediction) for _, prediction in segment(self._runner, frames()))

    def _choose_motion(self, kind: Kind) -> WithFlow:
        options, device = applicable(self._options, kind), str(self._hardware.device)
        if options.flow_from:
            return motion.from_flow_pictures(Path(options.flow_from))
        if options.depth_from:
            return motion.from_depth_maps(Path(options.depth_from), options.seed)
        if options.motion == "flow":
            max_side = USER_FLOW_MAX_SIDE if options.flow_max_side is None else options.flow_max_side
            return motion.from_frames(
                flow_model_for(self._config, options).load(device), max_side or None, device
            )
        if kind == "stills" and self._config.recipe.get("still_flow") == "image" and not options.depth_model:
            return motion.from_the_image
        return motion.from_depth_model(
            depth_model_for(self._config, options).load(device), options.seed, device
        )


def _as_rgb(frame: ArrayLike | Image.Image) -> Rgb:
    # A copy, because a reader may fill one buffer again and again.
    rgb = np.array(ImageOps.exif_transpose(frame).convert("RGB") if isinstance(frame, Image.Image) else frame)
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise ValueError(f"A frame is a PIL image or uint8 RGB [H, W, 3], not {rgb.dtype} {list(rgb.shape)}.")
    return rgb


def _of_one_size(shots: Iterable[Shot]) -> Iterator[Shot]:
    first = None
    for shot in shots:
        size = "{1}x{0}".format(*shot.rgb.shape)
        if (first := first or size) != size:
            raise UserError(
                f"Frame {shot.name} is {size}, and the first is {first}. Give one video at a time."
            )
        yield shot
