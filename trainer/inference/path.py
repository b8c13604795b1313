"""The one path from frames to predictions, for `predict`, `evaluate` and validation."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pipeline.common.console import note
from pipeline.common.errors import UserError
from pipeline.estimators.protocols import PromptedModel
from pipeline.estimators.sam import Sam
from pipeline.flow.frames import InputFrame
from pipeline.sources.cuts import is_cut
from trainer.inference.prediction import Result
from trainer.inference.refine import refine
from trainer.runtime.hardware import Hardware

_LONG_ON_A_CPU = 50  # frames


class Refiner:
    """The refining stage, with the SAM 2 that the options name. Its weights load on first use."""

    def __init__(self, model: str | Path | None, size: int | None, hardware: Hardware) -> None:
        self.sam = Sam.locate(str(model or ""), size, str(hardware.precision).removeprefix("torch."))
        self._hardware = hardware
        self._loaded: PromptedModel | None = None

    def load(self, frames: int = 0) -> PromptedModel:
        """Loads SAM 2 for about this many frames, or 0 if unknown, and says how to shorten a long wait."""
        if self._loaded is None:
            is_slow = not self._hardware.is_gpu and self.sam.size > 512 and not 0 < frames < _LONG_ON_A_CPU
            hint = " On a CPU that takes seconds a frame; --sam-size 512 is about five times as quick."
            note(f"Refining with {self.sam}.{hint * is_slow}")
            self._loaded = self.sam.load(str(self._hardware.device))
        return self._loaded


def choose_refiner(
    refines: bool, model: str | Path | None, size: int | None, hardware: Hardware
) -> Refiner | None:
    """Returns the stage that `--refine`, `--sam-model` and `--sam-size` ask for."""
    if not refines and (model or size):
        raise UserError("--sam-model and --sam-size are for refining. Add --refine, or leave them out.")
    return Refiner(model, size, hardware) if refines else None


def predict_frames(
    frames: Iterable[InputFrame],
    rough: Callable[[Iterable[InputFrame]], Iterator[Result]],
    refiner: Refiner | None = None,
    *,
    trusts_rough: bool = True,
) -> Iterator[Result]:
    """Cuts frames into shots, gives them rough masks, and with a refiner refines those."""
    results = rough(_in_shots(frames))
    return refine(refiner.load(), results, trusts_rough=trusts_rough) if refiner else results


def _in_shots(frames: Iterable[InputFrame]) -> Iterator[InputFrame]:
    """Numbers the shots. A still is a shot, and so is each stretch of a video between two scene cuts."""
    before = None
    for frame in frames:
        if before:
            goes_on = frame.video is not None and frame.video == before.video
            frame.shot = before.shot + (
                not goes_on or (frame.follows(before) and is_cut(before.rgb, frame.rgb))
            )
        yield (before := frame)
