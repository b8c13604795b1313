"""Finds a checkpoint in a run's folder or at a URL, where `copy` has published it with `model.json`."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Final, Literal

from pydantic import Field

from pipeline.common.errors import UserError
from pipeline.common.urls import is_url
from pipeline.shardset.limits import MAX_LISTING_BYTES
from pipeline.shardset.reader import parse
from pipeline.shardset.schema import LISTING, Array, Object, Origin, Record, Sha256
from pipeline.shardset.storage.addresses import open_store
from pipeline.shardset.storage.cache import Cache
from pipeline.shardset.storage.errors import MissingFile, StorageError
from pipeline.shardset.storage.remote import RemoteStore
from pipeline.shardset.storage.stores import LocalStore, Store

WEIGHTS: Final = "model.safetensors"
MODEL_LISTING = "model.json"
METADATA_KEY = "flowshards"  # of a checkpoint's configuration, in its safetensors header
_COMPLAINT = "The checkpoint {path} {fault}. Remove what is left of it, and run its `flowshards copy` again."


class WeightsFile(Record):
    """A published model's checkpoint."""

    name: Literal["model.safetensors"]
    size: Annotated[int, Field(ge=0, lt=2**53)]
    sha256: Sha256


class TrainingPart(Record):
    """What a model's card says of one part of its training data."""

    name: str
    weight: int
    origin: Origin
    contents: str | None = None
    model_labelled: str | None = None
    inherited: bool = False


class ModelListing(Record):
    """The file `model.json`: the checkpoint's hash, and all that its card needs."""

    format: Literal[1]
    weights: WeightsFile
    architecture: Object[Any]
    step: int
    still_flow: str = "stored"
    trained_on: Array[TrainingPart]
    scores: Object[float]


def model_store(location: str | Path, cache: Cache | None = None) -> Store:
    """Returns the store at a checkpoint's address, which may end in the name of a published model's file."""
    address, mark, query = str(location).partition("?")
    if is_url(location) and not address.startswith("file://"):
        location = address.removesuffix(f"/{WEIGHTS}") + mark + query
    return open_store(location, cache, _COMPLAINT)


def is_model(location: str | Path) -> bool:
    """Whether an address that is no set's has a run, a checkpoint or a published model."""
    if isinstance(store := model_store(location), LocalStore):
        return store.path.is_file() or (
            (store.path / WEIGHTS).exists() and not (store.path / LISTING).exists()
        )
    try:
        return bool(store.head(MODEL_LISTING, 1))
    except StorageError:
        return False


def read_listing(store: Store) -> tuple[ModelListing, bytes]:
    """Returns a published model's listing, with its bytes."""
    try:
        data = store.read_at_most(MODEL_LISTING, MAX_LISTING_BYTES)
        return parse(ModelListing, data), data
    except MissingFile:
        raise UserError(
            f"{store} is not a published model: it has no {MODEL_LISTING}, which holds its hash. "
            "Check the address, or publish it there with `flowshards copy RUN DIR|URL`."
        ) from None
    except ValueError as error:
        raise UserError(
            f"{store}/{MODEL_LISTING} is damaged or from a later release ({error}). "
            "Copy the model again, or upgrade flowshards."
        ) from None


def weights_file(location: str | Path, cache: Cache | None = None) -> Path:
    """Returns the local file of a checkpoint: a run's, the file itself, or a published model's, checked.

    One at a URL comes through the cache, and its file lasts as long as this process.
    """
    store = model_store(location, cache or Cache.of())
    if isinstance(store, RemoteStore):
        weights = read_listing(store)[0].weights
        if not (file := Path(_downloads().name, weights.sha256, WEIGHTS)).exists():
            file.parent.mkdir(exist_ok=True)
            store.save(weights, file)  # the cache's own file could make way for shards while it is needed
        return file
    assert isinstance(store, LocalStore)
    if (store.path / MODEL_LISTING).exists():
        with store.whole(read_listing(store)[0].weights) as file:
            return file
    if not (file := store.path / WEIGHTS if store.path.is_dir() else store.path).is_file():
        raise UserError(
            f"There is no checkpoint {file}. Give the folder that `fit` wrote, a published model's URL, "
            "or a .pth file."
        )
    return file


@cache
def _downloads() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="flowshards-")
