"""From a checkpoint and plain frames to masks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from pipeline.flow.frames import InputFrame
from pipeline.flow.maker import as_rgb, load_path, numbered, of_one_size
from pipeline.flow.options import MotionOptions
from pipeline.shardset.schema import Kind
from trainer.checkpoints.checkpoint import load_checkpoint
from trainer.data.decoding import downscale_if_large
from trainer.data.frames import Frame
from trainer.inference.estimator import method_for
from trainer.inference.runner import Runner
from trainer.inference.segment import Prediction, segment
from trainer.runtime.hardware import Hardware

_WithFlow = Callable[[Iterable[InputFrame]], Iterator[tuple[InputFrame, NDArray[np.uint8]]]]


class Segmenter:
    """Segments videos and images. It takes `trainer.predict`'s options by name, as in `flow_model="dis"`."""

    def __init__(
        self, checkpoint: str | Path, *, device: str = "auto", precision: str = "auto", **options: Any
    ) -> None:
        self._options = MotionOptions(**options).for_own_files()
        hardware = Hardware.choose(device, 0, precision)
        network, self._config = load_checkpoint(Path(checkpoint).expanduser())
        self._runner = Runner(network, self._config.architecture.size, hardware)
        self._flow_paths: dict[Kind, _WithFlow] = {}

    def video(self, frames: Iterable[ArrayLike | Image.Image]) -> Iterator[Prediction]:
        """Yields a prediction for each frame, in order. It reads only a few batches ahead."""
        return (prediction for _, prediction in self.predict(numbered(frames), "videos"))

    def image(self, image: ArrayLike | Image.Image) -> Prediction:
        """Returns the prediction for one still."""
        ((_, prediction),) = self.predict([InputFrame("image", as_rgb(image))], "stills")
        return prediction

    def predict(
        self, frames: Iterable[InputFrame], kind: Kind, count: int | None = None
    ) -> Iterator[tuple[InputFrame, Prediction]]:
        """Yields each frame with its prediction. A known `count` lets a long job compile at once."""
        if kind not in self._flow_paths:
            self._flow_paths[kind] = self._load_flow_path(kind)
        self._runner.expect(count or 0)
        waiting = deque[InputFrame]()

        def with_flow() -> Iterator[Frame]:
            for number, (frame, flow) in enumerate(self._flow_paths[kind](of_one_size(frames))):
                waiting.append(frame)
                image, picture = (
                    downscale_if_large(torch.tensor(rgb), self._runner.size) for rgb in (frame.rgb, flow)
                )
                yield Frame(
                    "",
                    number if frame.place is None else frame.place,
                    frame.name,
                    image,
                    picture,
                    shape=frame.rgb.shape[:2],
                )

        return ((waiting.popleft(), prediction) for _, prediction in segment(self._runner, with_flow()))

    def _load_flow_path(self, kind: Kind) -> _WithFlow:
        options = self._options.applied_to(kind)
        saw_images = kind == "stills" and self._config.recipe.get("still_flow") == "image"
        if saw_images and not (options.flow_from or options.depth_from or options.depth_model):
            return lambda frames: ((frame, frame.rgb) for frame in frames)
        path = load_path(method_for(self._config, options), options, str(self._runner.device))
        return lambda frames: ((frame, flow.rgb()) for frame, flow in path(frames))
