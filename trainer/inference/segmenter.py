"""From plain frames to masks."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from PIL import Image

from pipeline.common.cli import DEFAULT_CACHE_GB
from pipeline.common.console import note
from pipeline.common.errors import UserError
from pipeline.flow.frames import InputFrame
from pipeline.flow.maker import OnFault, as_rgb, numbered, of_one_size
from pipeline.flow.options import MotionOptions
from pipeline.shardset.models import weights_file
from pipeline.shardset.schema import Kind
from pipeline.shardset.storage.cache import Cache
from trainer.inference.path import choose_refiner, predict_frames
from trainer.inference.prediction import Prediction, Result
from trainer.inference.rough import GivenMasks, MotionMasks, NetworkMasks, RoughMasks
from trainer.runtime.hardware import Hardware


class Segmenter:
    """Segments videos and images. It takes `predict`'s options by name, as in `flow_model="dis"`.

    With no checkpoint, the rough masks are those of `masks_from`, or else what moves, and are always refined.
    """

    def __init__(
        self,
        checkpoint: str | Path | None = None,
        refine: bool = False,
        *,
        masks_from: str | Path | None = None,
        sam_model: str | Path | None = None,
        sam_size: int | None = None,
        device: str = "auto",
        precision: str = "auto",
        cache_dir: str | Path | None = None,
        cache_size: float = DEFAULT_CACHE_GB,
        **options: Any,
    ) -> None:
        if checkpoint is not None and masks_from is not None:
            raise UserError("Give a checkpoint or --masks-from, not both.")
        hardware, motion = Hardware.choose(device, 0, precision), MotionOptions(**options)
        self._refiner = choose_refiner(refine or checkpoint is None, sam_model, sam_size, hardware)
        self.rough: RoughMasks
        if checkpoint is not None:
            file = weights_file(checkpoint, Cache.of(cache_dir, cache_size))
            self.rough = NetworkMasks(file, hardware, motion)
        elif masks_from is not None:
            self.rough = GivenMasks(Path(masks_from).expanduser())
        else:
            self.rough = MotionMasks(str(hardware.device), motion)

    def video(self, frames: Iterable[ArrayLike | Image.Image]) -> Iterator[Prediction]:
        """Yields a prediction for each frame, in order. It reads a bounded number of frames ahead."""
        return (prediction for _, prediction in self.predict(numbered(frames), "videos"))

    def image(self, image: ArrayLike | Image.Image) -> Prediction:
        """Returns the prediction for one still."""
        ((_, prediction),) = self.predict([InputFrame("image", as_rgb(image))], "stills")
        return prediction

    def settings(self, kind: Kind) -> list[object]:
        """Returns all that decides this kind of input's predictions, rounding aside."""
        sam = self._refiner.sam if self._refiner else None
        return [*self.rough.settings(kind), *([sam.sha256, sam.size] if sam else [])]

    def prepare(self, kinds: Iterable[Kind], frames: int = 0) -> None:
        """Loads the models for these kinds of input, and about this many frames."""
        self.rough.prepare(set(kinds), frames)
        if self._refiner:
            self._refiner.load(frames)

    def predict(self, frames: Iterable[InputFrame], kind: Kind, on_fault: OnFault = None) -> Iterator[Result]:
        """Yields each of some photos, or of one video's frames, with its prediction."""
        self.prepare([kind])
        by_motion = isinstance(self.rough, MotionMasks)
        results = predict_frames(
            of_one_size(frames) if kind == "videos" else frames,
            partial(self.rough, kind=kind, on_fault=on_fault),
            self._refiner,
            trusts_rough=not by_motion,
        )
        return _noting_stillness(results) if by_motion else results


def _noting_stillness(results: Iterable[Result]) -> Iterator[Result]:
    """Says of each shot in which nothing was found that nothing moves."""
    for _, shot in groupby(results, lambda result: result[0].shot):
        first, found = None, False
        for frame, prediction in shot:
            first, found = first or frame.name, found or prediction.low_res_logits.max() > 0
            yield frame, prediction
        if not found:
            note(f"Nothing moves from {first} to {frame.name}, so those masks are empty. Try a --checkpoint.")
