"""The records of format 1: the listing (`shardset.json`), each shard's index, and each sample's JSON."""

import hashlib
import re
from collections import Counter
from pathlib import PurePosixPath
from typing import Annotated, Any, Final, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    FailFast,
    Field,
    NonNegativeInt,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from pipeline.shardset.limits import MAX_INDEX_BYTES, MAX_PART_SAMPLES, MAX_SHARD_SAMPLES

FORMAT: Final = 1
LISTING = "shardset.json"
CARD = "README.md"
OWN_PROTOCOL = "all"  # of videos that are no benchmark: every labelled frame is scored

IMAGE = "image.jpg"
FLOW = "flow.jpg"
MASK = "mask.png"
DEPTH = "depth.png"
INFO = "json"

PART_NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$"
FILE_NAME = r"^[0-9]{5,}-[0-9a-f]{16}\.(tar|json)$"


def _stays_inside(name: str) -> str:
    if "\0" in name or re.match(r"[A-Za-z]:[/\\]", name) or {"", ".", ".."} & set(re.split(r"[/\\]", name)):
        raise ValueError("must be a relative path with no '..'")
    return name


RelativePath = Annotated[str, AfterValidator(_stays_inside)]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Kind = Literal["stills", "videos"]

# These stop at their first bad item. Left alone, pydantic keeps an error for each, at a kilobyte apiece.
T = TypeVar("T")
Array = Annotated[list[T], FailFast()]
Object = Annotated[dict[str, T], FailFast()]


def added(default: Any) -> Any:
    """A field that is not written while it has its default, so that sets without it keep their identity."""
    return Field(default=default, exclude_if=lambda value: value == default)


class Record(BaseModel):
    """A JSON object of the format."""

    # Later releases may add keys without a new format number; a mix passes them on.
    model_config = ConfigDict(frozen=True, extra="allow")


class File(Record):
    """A shard's tar or index."""

    name: Annotated[str, StringConstraints(pattern=FILE_NAME)]
    size: Annotated[int, Field(ge=0, lt=2**53)]
    sha256: Sha256


class VideoPiece(Record):
    """The frames of one video that lie in one shard."""

    name: RelativePath
    labelled: NonNegativeInt


class Skipped(Record):
    """A sample that the build left out."""

    source: str
    reason: str


class Shard(Record):
    """One tar with its index and its counts."""

    tar: File
    index: File
    fingerprint: Sha256
    samples: NonNegativeInt
    labelled: NonNegativeInt
    empty_masks: NonNegativeInt
    full_masks: NonNegativeInt = 0
    model_labelled: Object[PositiveInt] = added({})  # how many of its masks each model made
    videos: Array[VideoPiece]
    skipped: Array[Skipped]


class Video(Record):
    """A source video. Its fingerprint comes from its frames."""

    name: RelativePath
    frames: PositiveInt
    fingerprint: Sha256


class Estimator(Record):
    """Where a part's motion came from. The name `given` stands for files that the user supplied."""

    kind: Literal["depth", "flow"]
    name: str
    weights: str | None = None
    sha256: Sha256 | None = None
    settings: Object[int | str | None] = {}

    def __str__(self) -> str:
        if self.name == "given":
            return "given depth maps" if self.kind == "depth" else "given flow pictures"
        return f"{self.kind} by {self.name}" + (f" ({self.weights})" if self.weights else "")

    def in_full(self) -> str:
        """Returns it in words, with the start of its hash and its settings."""
        facts = {"hash": self.sha256 and self.sha256[:8], **self.settings}
        return ", ".join(
            [str(self), *(f"{name} {value}" for name, value in facts.items() if value is not None)]
        )

    def same_model(self, other: "Estimator") -> bool:
        """Whether both have the same weights, whatever their settings."""
        return (self.kind, self.sha256 or self.name) == (other.kind, other.sha256 or other.name)


class Selection(Record):
    """One use of `select`: the set that it read, and what it took."""

    source: str  # that set's parts, as in its card's title; an address would differ between its copies
    identity: Sha256
    match: Array[str] = []
    min_separation: float | None = None
    fraction: float | None = None
    count: PositiveInt | None = None
    seed: NonNegativeInt | None = None
    rest: bool = False  # whether this is all that the options did not take
    group: str | None = added(None)
    split_similar: bool = added(False)
    strip_metadata: bool = added(False)
    by_name: bool = added(False)  # in place of `match` and `group`, where they could name what was withheld
    labelled: PositiveInt | None = added(None)  # samples in the part that it read

    def without_names(self) -> Self:
        """Returns it without the patterns that the user gave."""
        return self.model_copy(
            update={"match": [], "group": None, "by_name": self.by_name or bool(self.match)}
        )

    def __str__(self) -> str:
        given = {"min_separation", "fraction", "count", "seed", "group", "split_similar", "strip_metadata"}
        options = [f"match {glob}" for glob in self.match] + ["a match by name"] * self.by_name
        options += [
            name.replace("_", " ") + f" {value}" * (value is not True)
            for name, value in self.model_dump(include=given, exclude_none=True).items()
        ]
        return (
            f"{self.source} (identity {self.identity}): {'the rest after ' * self.rest}{', '.join(options)}"
        )


class Reflow(Record):
    """One use of `reflow`: the set whose images and masks a part kept, and the motion that it had there."""

    source: str  # as in `Selection`
    identity: Sha256
    estimator: Estimator

    def __str__(self) -> str:
        return f"{self.source} (identity {self.identity}), which had {self.estimator}"


class Origin(Record):
    """Which dataset a part came from, and how it was built."""

    dataset: str
    split: str | None
    credit: str | None
    terms: str | None
    protocol: str | None
    estimator: Estimator
    settings: Object[int | str | None]
    seed: NonNegativeInt
    partial: str | None = None  # how its counts differ from the published dataset's
    selections: Array[Selection] = added([])  # oldest first
    reflows: Array[Reflow] = added([])  # oldest first

    def build_settings(self) -> dict[str, Any]:
        """Returns the settings that decide the shards' bytes, without those that only describe them."""
        is_folder = self.estimator.kind == "depth" and self.estimator.sha256  # whose name decides nothing
        return {
            "dataset": self.dataset,
            "split": self.split,
            "motion": self.estimator.kind,
            "model": "a depth model" if is_folder else self.estimator.name,
            "weights": self.estimator.sha256,
            **self.estimator.settings,
            **self.settings,
            "seed": self.seed,
            # No build has these, so none takes a derived set for its own.
            **({"selected from": self.selections[-1].identity} if self.selections else {}),
            **({"pictures from": self.reflows[-1].identity} if self.reflows else {}),
        }


class Part(Record):
    """The shards of one dataset, with their weight in the set."""

    name: Annotated[str, StringConstraints(pattern=PART_NAME)]
    kind: Kind
    weight: PositiveInt
    origin: Origin
    videos: Array[Video]
    shards: Array[Shard]

    @property
    def samples(self) -> int:
        return sum(shard.samples for shard in self.shards)

    @property
    def labelled(self) -> int:
        return sum(shard.labelled for shard in self.shards)

    @property
    def model_labelled(self) -> dict[str, int]:
        """How many of its masks each model made."""
        return dict(sum((Counter(shard.model_labelled) for shard in self.shards), Counter[str]()))

    @property
    def model_labelled_share(self) -> str | None:
        """Those counts in words, if there are any."""
        shares = [
            f"{count:,} of {_counted(self.labelled, 'mask')} ({count / self.labelled:.0%}), by {model}"
            for model, count in self.model_labelled.items()
        ]
        return "; ".join(shares) or None

    @property
    def skipped(self) -> list[Skipped]:
        return [skipped for shard in self.shards for skipped in shard.skipped]

    @property
    def files(self) -> list[File]:
        return [file for shard in self.shards for file in (shard.tar, shard.index)]

    @property
    def size(self) -> int:
        """The bytes of all its files."""
        return sum(file.size for file in self.files)

    @property
    def fingerprint(self) -> str:
        """A hash of its shards, the same whatever the part's name and weight."""
        return hashlib.sha256("".join(shard.tar.sha256 for shard in self.shards).encode()).hexdigest()

    @property
    def contents(self) -> str:
        """Its counts in words."""
        partial = f" (partial: {self.origin.partial})" if self.origin.partial else ""
        if self.kind == "stills":
            return _counted(self.samples, "still") + partial
        frames, videos = _counted(self.samples, "frame"), _counted(len(self.videos), "video")
        return f"{frames} ({self.labelled:,} labelled) of {videos}{partial}"

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if not self.labelled:
            raise ValueError("a part must hold a labelled sample")
        if self.samples > MAX_PART_SAMPLES:
            raise ValueError(f"a part is over the limit of {MAX_PART_SAMPLES:,} samples")
        for shard in self.shards:
            if shard.samples > MAX_SHARD_SAMPLES or shard.index.size > MAX_INDEX_BYTES:
                raise ValueError(
                    f"{shard.tar.name} is over the limit of {MAX_SHARD_SAMPLES:,} samples, "
                    f"or of {MAX_INDEX_BYTES:,} bytes of index"
                )
            in_videos = sum(piece.labelled for piece in shard.videos)
            # A sample takes several 512-byte tar blocks, so no count can outgrow the files.
            if not shard.labelled <= shard.samples <= shard.tar.size // 512 or in_videos != (
                shard.labelled if self.kind == "videos" else 0
            ):
                raise ValueError(f"the counts of {shard.tar.name} disagree")
        if {video.name for video in self.videos} != {
            piece.name for shard in self.shards for piece in shard.videos
        }:
            raise ValueError("a part's videos differ from its shards'")
        return self


class Listing(Record):
    """The file `shardset.json`."""

    format: Literal[1]
    parts: Annotated[Array[Part], Field(min_length=1)]

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({part.name.lower() for part in self.parts}) < len(self.parts):
            raise ValueError("two parts have one name")
        return self


class Entry(Record):
    """One sample in an index. Each member is (offset, length, CRC-32)."""

    key: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$")]
    content: Sha256  # of its source file
    picture: Sha256 | None = None  # the identity of its stored image
    phash: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")] | None = None  # a blank one has none
    estimate: str | None = None
    labelled_by: str | None = None  # the model that made its mask
    video: RelativePath | None = None
    frame: NonNegativeInt | None = None
    members: Object[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]]

    @property
    def checksum_hash(self) -> str:
        """A hash of the stored image's length and CRC-32, which every release's index has."""
        return hashlib.sha256(str(self.members.get(IMAGE, ())[1:]).encode()).hexdigest()


class Index(Record):
    """A shard's samples, in the tar's order."""

    samples: Array[Entry]


class SampleInfo(Record):
    """The member `KEY.json`."""

    source: RelativePath
    width: PositiveInt
    height: PositiveInt
    split: str | None
    video: RelativePath | None
    frame: NonNegativeInt | None
    motion: dict[str, Any]


def sample_key(source: str) -> str:
    """Returns a WebDataset key: the name's tail, then a hash that keeps `a.b.jpg` apart from `a_b.jpg`."""
    readable = re.sub(r"[^A-Za-z0-9]+", "_", str(PurePosixPath(source).with_suffix("")))[-48:].lstrip("_")
    return f"{readable or 'sample'}-{hashlib.sha256(source.encode()).hexdigest()[:16]}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
