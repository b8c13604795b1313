"""Manifests: a dataset's layout, or the parts of a mix."""

import re
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, StringConstraints, model_validator

import manifests
from pipeline.common.toml_files import Table, names_a_file, read_toml, validate
from pipeline.shardset.schema import PART_NAME, Kind, RelativePath, Sha256
from pipeline.sources.labels.options import Encoding, Reading
from pipeline.sources.maps import DepthKind
from pipeline.sources.pictures import MadeOn

Fraction = Annotated[float, Field(gt=0, lt=1)]


def _whole_folders(path: str) -> str:
    for name in path.split("/"):
        if {"{", "}"} & set(name) and not (name[0] + name[-1] == "{}" and name[1:-1].isidentifier()):
            raise ValueError("a placeholder such as {video} must be a whole folder name")
    return path


Pattern = Annotated[RelativePath, AfterValidator(_whole_folders)]


class FolderPair(Table):
    """An images folder and its masks, from the dataset's root. Each match of a `{placeholder}` is a video."""

    images: Pattern
    masks: Pattern
    flows: RelativePath | None = None  # flow pictures that come with the dataset, where it has them
    layout: str = ""  # pairs of one layout go together, and the first layout that the root has is taken
    split: str | None = None
    video_list: tuple[RelativePath, ...] = ()  # alternatives: the first that exists names the videos to take
    pair_by: Literal["name", "number"] = "name"
    frames_take_mask_size: bool = False


class MaskFiles(Table):
    """One kind of mask file. A video takes the first kind of which it has any."""

    pattern: str = "*"
    ignore: str = ""
    encoding: Encoding | None = None
    above: Fraction | None = None  # of full scale, for `threshold`
    above_in: dict[str, Fraction] = Field(default_factory=dict)  # by video


class Archive(Table):
    """A zip file to download."""

    url: Annotated[str, StringConstraints(pattern=r"^https?://")]
    sha256: Sha256 | None = None


class Counts(Table):
    """The size of the published dataset."""

    videos: PositiveInt | None = None
    labelled: PositiveInt | None = None

    def shortfall(self, *, videos: int, labelled: int) -> str | None:
        """Says how a dataset with these counts differs from the published one, or returns None."""
        counts = [("videos", videos, self.videos), ("labelled samples", labelled, self.labelled)]
        different = [
            f"{ours:,} of {theirs:,} {what}" for what, ours, theirs in counts if theirs not in (None, ours)
        ]
        return " and ".join(different) or None


class Description(Table):
    """What a build knows of a dataset, apart from where its files are."""

    dataset: str
    kind: Kind
    mask_encoding: Encoding = "auto"
    mask_files: tuple[MaskFiles, ...] = ()
    object: tuple[int | str, ...] = ()
    background: tuple[int | str, ...] = ()
    masks_drawn_on: MadeOn | None = None
    first_frame: Literal[0, 1] | None = None
    mask_every: PositiveInt | None = None
    depth_kind: DepthKind | None = None
    maps_made_on: MadeOn | None = None
    every_frame_labelled: bool = False
    keep_empty: bool = False
    published: Counts = Counts()
    credit: str | None = None
    terms: str | None = None
    protocol: str | None = None

    @property
    def split(self) -> str | None:
        return None

    @property
    def reading(self) -> Reading:
        """How its labels are read, but for the files of `mask_files` that have an encoding of their own."""
        chosen = (tuple(map(str, values)) for values in (self.object, self.background))
        return Reading(self.mask_encoding, None, next(chosen), next(chosen), self.masks_drawn_on)

    def overridden_by(self, options: Mapping[str, Any]) -> Self:
        """Returns it with each of a build's options that is given in place of its key of that name."""
        given = {
            name: value
            for name, value in options.items()
            if name in Description.model_fields and value is not None
        }
        given |= {"dataset": options["name"]} if options.get("name") else {}
        if given.keys() & {"mask_encoding", "object", "background"}:
            plain = tuple(MaskFiles(pattern=kind.pattern, ignore=kind.ignore) for kind in self.mask_files)
            given = {"mask_files": plain, "object": (), "background": ()} | given
        return self.model_copy(update=given)

    @model_validator(mode="after")
    def _one_side_is_listed(self) -> Self:
        if self.object and self.background:
            raise ValueError("give `object` or `background`, not both")
        return self


class DatasetManifest(Description):
    """A dataset, with its folders and downloads."""

    folders: Annotated[list[FolderPair], Field(min_length=1)]
    archives: tuple[Archive, ...] = ()
    home: str | None = None  # where people get it

    @model_validator(mode="after")
    def _downloads_stay_in_data(self) -> Self:
        if self.archives and not re.fullmatch(PART_NAME, self.dataset):
            raise ValueError("with archives, `dataset` names a folder: use only letters, digits, _ and -")
        return self

    @property
    def layouts(self) -> list[list[FolderPair]]:
        """The folder pairs of each layout, in order of preference."""
        return [list(pairs) for _, pairs in groupby(self.folders, key=lambda pair: pair.layout)]

    @property
    def split(self) -> str | None:
        return "+".join(dict.fromkeys(pair.split for pair in self.folders if pair.split)) or None


class MixManifest(Table):
    """Other manifests, by weight."""

    parts: Annotated[dict[str, PositiveInt], Field(min_length=2)]  # the weight of each manifest


def load_manifest(name_or_file: str) -> DatasetManifest | MixManifest:
    """Reads a manifest that ships, or a TOML file."""
    values = read_toml(name_or_file, manifests.FOLDER, "manifest")
    where = f"the manifest {name_or_file}"
    if "parts" not in values:
        return validate(DatasetManifest, values, where)
    beside = Path(name_or_file).parent
    parts = validate(MixManifest, values, where).parts.items()
    return MixManifest(parts={str(beside / name) if names_a_file(name) else name: n for name, n in parts})
