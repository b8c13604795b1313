"""Finds pretrained weights, on the Hugging Face hub or on disk, and reads them without running code."""

import pickle
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.common.errors import UserError, first_line, some_of

if TYPE_CHECKING:
    from torch import Tensor, nn

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def fetch_from_hub(repository: str, alternatives: Sequence[str], remedy: str) -> Path:
    """Downloads the first of these files that the repository has, by way of the hub's own cache."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, RemoteEntryNotFoundError

    faults: dict[str, Exception] = {}
    for name in alternatives:
        try:
            return Path(hf_hub_download(repository, name))
        except Exception as error:  # each of the hub's HTTP clients has errors of its own
            faults[name] = error
            # Offline, a file that the repository lacks looks like any other that is not cached.
            if not isinstance(error, EntryNotFoundError | HfHubHTTPError):
                break
    # That a file is absent is the cause only if nothing else went wrong.
    name = min(faults, key=lambda name: isinstance(faults[name], RemoteEntryNotFoundError))
    raise UserError(
        f"Cannot get {name} of {repository} from the Hugging Face hub: {_cause(faults[name])}.\n{remedy}"
    )


def _cause(error: BaseException) -> str:
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    if isinstance(error, LocalEntryNotFoundError):  # says only that the cache could not stand in
        error = error.__cause__ or error
    if isinstance(error, HfHubHTTPError):
        status = f"HTTP {error.response.status_code} {error.response.reason_phrase}".rstrip()
        if error.server_message:
            status += f" ({error.server_message[:200]})"
        if error.response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return f"{status}. Check the name and any proxy; a private or gated model needs `hf auth login`"
        return status
    if isinstance(error, OSError) and error.errno:
        return f"{first_line(error)}. HF_HOME can move the hub's cache to another disk"
    if isinstance(error, OSError | ValueError):
        return first_line(error)
    return f"the transfer failed ({first_line(error)}). Check the network, then run the command again"


def read_tensors(path: Path) -> dict[str, "Tensor"]:
    """Reads a safetensors file, or a torch file of plain tensors, perhaps under `state_dict`."""
    return read_weights(path)[0]


def read_weights(path: Path) -> tuple[dict[str, "Tensor"], dict[str, Any]]:
    """Returns a file's tensors, and its `hyper_parameters` if it is a Lightning checkpoint."""
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        if path.suffix == ".safetensors":
            return load_file(path), {}
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError):
        content = None
    tensors = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(tensors, dict) or not all(
        isinstance(value, torch.Tensor) for value in tensors.values()
    ):
        raise UserError(f"{path} is damaged, or is not a file of plain tensors. Download or export it again.")
    return tensors, content.get("hyper_parameters") or {}


def load_strictly(module: "nn.Module", tensors: Mapping[str, "Tensor"], mismatch: str) -> None:
    """Loads every tensor or none, so that no layer is left with random weights."""
    ours = {name: tensor.shape for name, tensor in module.state_dict().items()}
    theirs = {name: tensor.shape for name, tensor in tensors.items()}
    # Batch norm's step counter is no weight, and older files lack it.
    names = [name for name in ours | theirs if not name.endswith("num_batches_tracked")]
    if differing := [name for name in names if ours.get(name) != theirs.get(name)]:
        raise UserError(f"{mismatch} (tensors that differ: {some_of(differing, 2)}).")
    module.load_state_dict(tensors)
