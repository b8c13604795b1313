"""From a checkpoint and plain frames to masks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from pipeline.common.errors import UserError
from pipeline.flow.frames import InputFrame, with_neighbours
from pipeline.flow.options import MotionOptions
from pipeline.motion import MotionParams
from pipeline.shardset.schema import Kind
from pipeline.sources.folders import DEPTH_MAPS, FLOW_FILES, Folder
from pipeline.sources.photos import as_seen
from pipeline.sources.pictures import upright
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
        named = (InputFrame(f"{number:05d}", _as_rgb(frame)) for number, frame in enumerate(frames))
        return (prediction for _, prediction in self.predict(named, "videos"))

    def image(self, image: ArrayLike | Image.Image) -> Prediction:
        """Returns the prediction for one still."""
        ((_, prediction),) = self.predict([InputFrame("image", _as_rgb(image))], "stills")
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
            for number, (frame, flow) in enumerate(self._flow_paths[kind](_of_one_size(frames))):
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
        options, device = self._options.applied_to(kind), str(self._runner.device)
        given = options.flow_from or options.depth_from
        saw_images = kind == "stills" and self._config.recipe.get("still_flow") == "image"
        if saw_images and not (given or options.depth_model):
            return lambda frames: ((frame, frame.rgb) for frame in frames)
        method = method_for(self._config, options)
        model = method.model and method.model.load(device)
        folder = Folder(Path(given), DEPTH_MAPS if options.depth_from else FLOW_FILES) if given else None
        # One draw for every frame, so that masks do not flicker and a file's name changes nothing.
        params = MotionParams.sample(Random(options.seed))

        def prepared(frames: Iterable[InputFrame]) -> Iterator[tuple[InputFrame, Any]]:
            for frame, neighbours in with_neighbours(frames):
                frame.params, frame.companion = params, _file_for(frame, folder) if folder else None
                yield frame, method.prepare(frame, neighbours)

        return lambda frames: (
            (frame, flow.rgb()) for frame, flow in method.estimate(model, prepared(frames), device)
        )


def _file_for(frame: InputFrame, folder: Folder) -> Path:
    if frame.name not in folder:
        raise UserError(
            f"{folder.path} has no file named {frame.name}. Give the folder of this video's own files."
        )
    return folder.find(frame.name)


def _as_rgb(frame: ArrayLike | Image.Image) -> NDArray[np.uint8]:
    # A copy, because a reader may fill one buffer again and again.
    rgb = np.array(as_seen(upright(frame), Path("The image")) if isinstance(frame, Image.Image) else frame)
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise ValueError(f"A frame is a PIL image or uint8 RGB [H, W, 3], not {rgb.dtype} {list(rgb.shape)}.")
    return rgb


def _of_one_size(frames: Iterable[InputFrame]) -> Iterator[InputFrame]:
    first = None
    for frame in frames:
        size = "{1}x{0}".format(*frame.rgb.shape)
        if (first := first or size) != size:
            raise UserError(
                f"Frame {frame.name} is {size}, and the first is {first}. Give one video at a time."
            )
        yield frame
