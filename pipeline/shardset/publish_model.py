"""Publishes a run's checkpoint, with nothing else of the run or of its machine. It needs no torch."""

import json
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple

from pipeline.common.errors import UserError
from pipeline.common.files import sha256_of
from pipeline.shardset.limits import MAX_LISTING_BYTES
from pipeline.shardset.models import (
    METADATA_KEY,
    MODEL_LISTING,
    WEIGHTS,
    ModelListing,
    WeightsFile,
    model_store,
    read_listing,
    weights_file,
)
from pipeline.shardset.output import is_signed, signed
from pipeline.shardset.schema import Selection
from pipeline.shardset.storage.stores import LocalStore, Store
from pipeline.shardset.storage.transfer import copy_files, own_card

LOG = "log.jsonl"
_PUBLISHERS = ("facebook/", "google/")  # of ViTs on the hub


class PublishedModel(NamedTuple):
    """A model as `copy` sends it."""

    store: Store  # of its checkpoint, and of any card that it has
    listing: ModelListing
    listing_bytes: bytes


@contextmanager
def open_model(location: str) -> Iterator[PublishedModel]:
    """Opens a published model, or makes one of a run or a checkpoint in a temporary folder."""
    store = model_store(location)
    if not isinstance(store, LocalStore) or (store.path / MODEL_LISTING).exists():
        yield PublishedModel(store, *read_listing(store))
        return
    with TemporaryDirectory(prefix="flowshards-") as folder:
        listing = _prepare(weights_file(location), Path(folder, WEIGHTS))
        yield PublishedModel(
            LocalStore(Path(folder)), listing, f"{listing.model_dump_json(indent=1)}\n".encode()
        )


def copy_model(model: PublishedModel, target: Store, card: str, on_progress: Callable[[int], object]) -> None:
    """Sends the checkpoint, the card and the listing. A card that its makers edited is kept."""
    theirs = own_card(model.store)
    copy_files(
        target,
        {WEIGHTS: model.listing.weights},
        lambda _: model.store.whole(model.listing.weights),
        card=lambda: theirs if theirs and not is_signed(theirs) else signed(card),
        index=(MODEL_LISTING, model.listing_bytes),
        what="model",
        on_progress=on_progress,
    )


def _prepare(checkpoint: Path, public: Path) -> ModelListing:
    """Writes a safetensors file again with only our metadata, made public. Its tensors keep their bytes."""
    with checkpoint.open("rb") as source, public.open("wb") as target:
        try:
            header = _read_header(source, checkpoint)
            config = _made_public(json.loads(header["__metadata__"][METADATA_KEY]))
            header["__metadata__"] = {METADATA_KEY: _compact(config)}
            text = _compact(header).encode()
            text += b" " * (-len(text) % 8)  # so that the tensors stay aligned
            target.write(len(text).to_bytes(8, "little") + text)
            shutil.copyfileobj(source, target)
            target.flush()
            hashes = ("images", "videos")
            return ModelListing.model_validate(
                {
                    "format": 1,
                    "weights": WeightsFile(name=WEIGHTS, size=target.tell(), sha256=sha256_of(public)),
                    "architecture": config["architecture"],
                    "step": config["step"],
                    "still_flow": config["recipe"].get("still_flow", "stored"),
                    "trained_on": [
                        {key: value for key, value in part.items() if key not in hashes}
                        for part in config["trained_on"]
                    ],
                    "scores": _validation_scores(checkpoint.with_name(LOG), config),
                }
            )
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise UserError(
                f"{checkpoint} is damaged, or is neither a shard set nor a checkpoint that `fit` wrote."
            ) from None


def _read_header(stream: BinaryIO, file: Path) -> dict[str, Any]:
    if (length := int.from_bytes(stream.read(8), "little")) > MAX_LISTING_BYTES:  # safetensors' limit too
        raise ValueError
    header: dict[str, Any] = json.loads(stream.read(length))
    ends = {name: tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__"}
    if 8 + length + max(ends.values()) != os.fstat(stream.fileno()).st_size:
        raise ValueError
    if any("/" in name for name in ends):
        raise UserError(f"{file} is a resume file, with the optimiser's state. Give its run's folder.")
    return header


def _made_public(config: dict[str, Any]) -> dict[str, Any]:
    """Cuts a ViT's folder to its last name, and drops the patterns of `select`. Nothing else holds a path."""
    for settings in (config["architecture"], config["recipe"]):
        # `models/dino` has the form of a name on the hub, but a run records `start` if it read local files.
        if (vit := settings.get("vit")) and config.get("start") and not vit.startswith(_PUBLISHERS):
            settings["vit"] = PureWindowsPath(vit).name
    for part in config["trained_on"]:
        if selections := part["origin"].get("selections"):
            part["origin"]["selections"] = [
                Selection.model_validate(each).without_names().model_dump() for each in selections
            ]
    return config


def _validation_scores(log: Path, config: dict[str, Any]) -> dict[str, float]:
    """Returns those that the run logged at the checkpoint's step; of a best one, on the set that chose it."""
    best = config.get("chosen_by")
    known = scores = {best["measure"]: best["score"]} if best else {}
    for line in log.read_bytes().splitlines() if log.is_file() else ():
        with suppress(ValueError):  # a kill can cut a line
            if b'"val_' in line and (row := json.loads(line))["step"] == config["step"]:
                found = {
                    key.removeprefix("val_"): value
                    for key, value in row.items()
                    if key.startswith("val_") and isinstance(value, float) and math.isfinite(value)
                }
                scores = found if known.items() <= found.items() else scores
    return scores


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
