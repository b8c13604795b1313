"""The options of `label`."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.sources.labels.options import LabelFileOptions

MIN_CONFIDENCE, MIN_FILL = 0.8, 0.7


@dataclass(frozen=True, kw_only=True)
class LabelOptions(LabelFileOptions):
    """The options of `label`. None leaves the choice to the default."""

    images: Path
    masks: Path
    out: Path
    videos: bool = False
    skip_bad: bool = False
    min_confidence: float = MIN_CONFIDENCE
    min_fill: float = MIN_FILL
    sam_model: str | None = None
    sam_size: int | None = None

    workers: int | None = None
    scheduler: str | None = None
    device: str = "auto"
