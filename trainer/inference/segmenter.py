"""From a checkpoint and plain frames to masks."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from pipeline.common.files import sha256_of
from pipeline.common.threads import in_threads, usable_threads
from pipeline.flow.frames import InputFrame
from pipeline.flow.maker import OnFault, as_rgb, load_path, numbered, of_one_size
from pipeline.flow.options import USER_FLOW_MAX_SIDE, MotionOptions
from pipeline.shardset.schema import Kind
from trainer.checkpoints.checkpoint import load_checkpoint, weights_file
from trainer.data.decoding import downscale_if_large
from trainer.data.frames import Frame
from trainer.inference.estimator import method_for
from trainer.inference.runner import Runner
from trainer.inference.segment import Prediction, segment
from trainer.runtime.hardware import Hardware

_WithFlow = Callable[[Iterable[InputFrame], OnFault], Iterator[tuple[InputFrame, NDArray[np.uint8]]]]


class Segmenter:
    """Segments videos and images. It takes `trainer.predict`'s options by name, as in `flow_model="dis"`."""

    def __init__(
        self, checkpoint: str | Path, *, device: str = "auto", precision: str = "auto", **options: Any
    ) -> None:
        self._options = MotionOptions(**options).for_own_files()
        hardware = Hardware.choose(device, 0, precision)
        self._file = weights_file(Path(checkpoint).expanduser())
        network, self._config = load_checkpoint(self._file)
        self._runner = Runner(network, self._config.architecture.size, hardware)
        self._flow_paths: dict[Kind, _WithFlow] = {}

    def video(self, frames: Iterable[ArrayLike | Image.Image]) -> Iterator[Prediction]:
        """Yields a prediction for each frame, in order. It reads only a few batches ahead."""
        return (prediction for _, prediction in self.predict(numbered(frames), "videos"))

    def image(self, image: ArrayLike | Image.Image) -> Prediction:
        """Returns the prediction for one still."""
        ((_, prediction),) = self.predict([InputFrame("image", as_rgb(image))], "stills")
        return prediction

    def settings(self, kind: Kind) -> list[object]:
        """Returns all that decides this kind of input's predictions, rounding aside."""
        chosen = {name: value for name, value in vars(self._options.for_kind(kind)).items() if value}
        return [sha256_of(self._file), *(f"{name} {Path(str(chosen[name]))}" for name in sorted(chosen))]

    def prepare(self, kinds: Iterable[Kind], frames: int = 0) -> None:
        """Loads the models for these kinds of input, and compiles if this many frames repay it."""
        for kind in sorted(set(kinds) - self._flow_paths.keys()):
            self._flow_paths[kind] = self._load_flow_path(kind)
        self._runner.expect(frames)

    def predict(
        self, frames: Iterable[InputFrame], kind: Kind, on_fault: OnFault = None
    ) -> Iterator[tuple[InputFrame, Prediction]]:
        """Yields each of some photos, or of one video's frames, with its prediction."""
        self.prepare([kind])
        size, waiting = self._runner.size, deque[InputFrame]()
        small = in_threads(
            self._downscaled, of_one_size(frames) if kind == "videos" else frames, usable_threads()
        )

        def with_flow() -> Iterator[Frame]:
            for number, (frame, flow) in enumerate(self._flow_paths[kind](small, on_fault)):
                waiting.append(frame.original or frame)
                image, picture = map(self._as_tensor, (frame.rgb, flow))
                video = "" if kind == "videos" else str(number)  # photos are not each other's neighbours
                place = number if frame.place is None else frame.place
                yield Frame(video, place, frame.name, image, picture, shape=(size, size))

        def at_full_size(prediction: Prediction) -> tuple[InputFrame, Prediction]:
            frame = waiting.popleft()
            return frame, replace(prediction, shape=frame.rgb.shape[:2])

        return (at_full_size(prediction) for _, prediction in segment(self._runner, with_flow()))

    def _downscaled(self, frame: InputFrame) -> InputFrame:
        """Returns a frame at no more than the size that the flow model and the network need."""
        most, sides = self._options.flow_max_side, frame.rgb.shape[:2]
        for_network = math.ceil(self._runner.size * max(sides) / min(sides))
        return frame.downscaled(max(most, for_network, USER_FLOW_MAX_SIDE)) if most else frame

    def _as_tensor(self, rgb: NDArray[np.uint8]) -> torch.Tensor:
        pixels = torch.from_numpy(np.require(rgb, requirements=["C", "W"]))
        # A downscaled frame is left for the device to resize.
        return pixels if self._options.flow_max_side else downscale_if_large(pixels, self._runner.size)

    def _load_flow_path(self, kind: Kind) -> _WithFlow:
        options = self._options.applied_to(kind)
        saw_images = kind == "stills" and self._config.recipe.get("still_flow") == "image"
        if saw_images and not (options.flow_from or options.depth_from or options.depth_model):
            return lambda frames, _: ((frame, frame.rgb) for frame in frames)
        path = load_path(method_for(self._config, options), options, str(self._runner.device))
        return lambda frames, on_fault: ((frame, flow.rgb()) for frame, flow in path(frames, on_fault))
