"""Checkpoints, format 1: a safetensors file that carries its own configuration."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pydantic import StringConstraints, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pipeline.common.errors import UserError
from pipeline.common.files import write_atomically
from pipeline.common.weights import load_strictly
from pipeline.shardset.models import METADATA_KEY
from pipeline.shardset.models import WEIGHTS as WEIGHTS
from pipeline.shardset.models import weights_file as weights_file
from pipeline.shardset.schema import Array, Kind, Origin, Part, Record, Sha256, added
from trainer.checkpoints import authors
from trainer.checkpoints.architecture import Architecture
from trainer.checkpoints.networks import random_network
from trainer.models.two_stream import TwoStream

FORMAT: Final = 1
_BASE64 = r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"


class TrainedOn(Record):
    """One part of the training data."""

    name: str
    kind: Kind
    weight: int
    origin: Origin
    fingerprint: Sha256  # of its shards, in whichever set they lay
    videos: Array[Sha256]  # fingerprints of their content
    images: Annotated[str, StringConstraints(pattern=_BASE64)] = ""  # see `seen_images`
    inherited: bool = False  # through --init
    contents: str | None = added(None)  # in words, for the model's card
    model_labelled: str | None = added(None)


class Rating(Record):
    """A checkpoint's main score on a validation set."""

    set: Sha256  # its identity
    measure: str
    score: float


class CheckpointConfig(Record):
    """A checkpoint's metadata: its network, and how it was trained."""

    format: Literal[1]
    architecture: Architecture
    step: int
    recipe: dict[str, Any]  # a resume compares it; loading does not depend on it
    sets: Array[Sha256]  # the identities of the shard sets
    trained_on: Array[TrainedOn]
    start: Sha256 | None = None  # of the local files that it started from
    chosen_by: Rating | None = added(None)  # as a run's best

    def summary(self, indent: int | None = None) -> str:
        """Returns it as JSON, without the images' hashes."""
        return self.model_dump_json(indent=indent, exclude={"trained_on": {"__all__": {"images"}}})


def describe_data(parts: Sequence[Part]) -> list[TrainedOn]:
    """Returns the record of these parts for a checkpoint."""
    return [
        TrainedOn(
            name=part.name,
            kind=part.kind,
            weight=part.weight,
            origin=part.origin,
            fingerprint=part.fingerprint,
            videos=[video.fingerprint for video in part.videos],
            contents=part.contents,
            model_labelled=part.model_labelled_share,
        )
        for part in parts
    ]


def write_tensors(file: Path, tensors: Mapping[str, Tensor], config: CheckpointConfig) -> None:
    """Writes a safetensors file atomically, with the configuration as its metadata."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(file, save(plain, {METADATA_KEY: config.model_dump_json()}), scratch=file.parent)


def load_checkpoint(location: str | Path) -> tuple[TwoStream, CheckpointConfig]:
    """Loads the network on the CPU, in evaluation mode, with its configuration."""
    file = weights_file(location)
    config = read_config(file)
    return load_weights(random_network(config.architecture), file).eval(), config


def load_weights(network: TwoStream, file: Path) -> TwoStream:
    """Loads all of a checkpoint's tensors into the network, and returns it."""
    tensors = authors.released_tensors(file) if file.suffix in authors.SUFFIXES else read_stored(file)
    load_strictly(network, tensors, f"{file} is not a whole checkpoint of its network; copy it again")
    return network


def read_config(file: Path) -> CheckpointConfig:
    """Reads a checkpoint's configuration. A newer format is refused."""
    if file.suffix in authors.SUFFIXES:
        architecture = authors.released_architecture(file)
        return CheckpointConfig(
            format=FORMAT, architecture=architecture, step=0, recipe={}, sets=[], trained_on=[]
        )
    with _opened(file) as stored:
        text = (stored.metadata() or {})[METADATA_KEY]
        if (version := json.loads(text)["format"]) > FORMAT:
            raise UserError(
                f"{file} has format {version}, and this release reads up to {FORMAT}. Upgrade flowshards."
            )
        return CheckpointConfig.model_validate_json(text)


def read_stored(file: Path) -> dict[str, Tensor]:
    """Reads every tensor of a checkpoint or a resume file."""
    with _opened(file) as stored:
        return {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118 (not a dict)


def damaged(file: Path) -> UserError:
    """Returns the error for a checkpoint that cannot be read."""
    return UserError(f"{file} is damaged, or was not written by `trainer.fit`. Copy it again.")


@contextmanager
def _opened(file: Path) -> Iterator[safe_open]:
    try:
        with safe_open(file, "pt") as stored:
            yield stored
    except (SafetensorError, LookupError, TypeError, json.JSONDecodeError, ValidationError):
        raise damaged(file) from None
