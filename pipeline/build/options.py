"""The options of a build."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.flow.options import MotionOptions
from pipeline.sources.labels.options import LabelFileOptions

SHARD_SIZES = {"stills": 256, "videos": 128}


@dataclass(frozen=True, kw_only=True)
class BuildOptions(MotionOptions, LabelFileOptions):
    """The options of `build`. None leaves the choice to the manifest or the default."""

    root: Path | None = None
    images: Path | None = None
    masks: Path | None = None
    name: str | None = None
    credit: str | None = None
    terms: str | None = None
    out: Path | None = None
    shard_size: int | None = None
    skip_bad: bool = False
    prune: bool = False

    workers: int | None = None
    scheduler: str | None = None
    device: str = "auto"
