"""ptlflow's architectures and weights."""

import difflib
import io
import os
from collections.abc import Mapping
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any, Self

from pipeline.common.errors import UserError, first_line
from pipeline.common.files import sha256_of
from pipeline.common.opencv import import_opencv
from pipeline.common.weights import load_strictly, read_weights
from pipeline.estimators.protocols import GB
from pipeline.shardset.schema import Estimator

# The `hyper_parameters` that ptlflow restores: FlowFormer's tiles, MemFlow's scale and VCN's mean colour.
_SAVED_SETTINGS = {"train_size", "train_avg_length", "extra_params"}


@dataclass(frozen=True)
class PtlflowWeights:
    """One of ptlflow's architectures, with a file of its weights."""

    name: str
    file: Path
    sha256: str
    released_as: str | None  # the name of ptlflow's checkpoint, where the file is one
    uses_gpu: bool = True

    @staticmethod
    def released(name: str) -> Mapping[str, str]:
        """Returns the addresses of an architecture's checkpoints, by their names."""
        return getattr(architecture_of(name), "pretrained_checkpoints", {})

    @classmethod
    def locate(cls, name: str, weights: str | None) -> Self:
        """Finds the weights: a file, or one of ptlflow's checkpoints by name."""
        import_opencv()
        released = cls.released(name)
        weights = weights or next((each for each in ("sintel", "things", *released) if each in released), "")
        if (file := Path(weights).expanduser()).is_file():
            return cls(name, file.absolute(), sha256_of(file), released_as=None)
        if weights not in released:
            raise UserError(
                f"There is no file {weights}. Give --flow-weights a file or one of: {', '.join(released)}."
            )
        file = _download(released[weights])
        return cls(name, file, sha256_of(file), released_as=weights)

    def record(self) -> Estimator:
        return Estimator(kind="flow", name=self.name, weights=self.released_as, sha256=self.sha256)

    def memory(self, pixels: int) -> int:
        correlation = 4 * (pixels // 64) ** 2
        return GB + 1000 * pixels + 4 * correlation // 3  # the volume and its pyramid

    def load_into(self, model: Any) -> Any:
        """Gives a new model of this architecture its weights and the settings saved with them."""
        tensors, saved = read_weights(self.file)
        tensors = {name.removeprefix("module."): tensor for name, tensor in tensors.items()}
        load_strictly(model, tensors, f"{self.file} does not hold {self.name}: check --flow-model")
        for name in _SAVED_SETTINGS & saved.keys():
            setattr(model, name, saved[name])
        return model


def architecture_of(name: str) -> Any:
    """Returns ptlflow's class for a model's name."""
    import_opencv()
    # Its import reports and warns about models that we do not use.
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        import ptlflow
    known = {each.replace("_", "-"): each for each in ptlflow.get_model_names()}
    if name not in known:
        close = difflib.get_close_matches(name, known, 5, 0.5) or ["sea-raft-s", "neuflow2"]
        raise UserError(
            f"There is no flow model {name}. Give --flow-model dis, or one such as {', '.join(close)}."
        )
    return ptlflow.get_model_reference(known[name])


def _download(url: str) -> Path:
    """Into torch's cache, where ptlflow keeps it too. Finding it there needs no import of torch."""
    home = os.environ.get("TORCH_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch")
    file = Path(home, "hub", "checkpoints", url.rpartition("/")[2]).expanduser().absolute()
    if not file.exists():
        import torch

        file.parent.mkdir(parents=True, exist_ok=True)
        hash_prefix = file.stem.rpartition("-")[2]
        try:
            torch.hub.download_url_to_file(url, str(file), hash_prefix)
        except (OSError, HTTPException, RuntimeError) as error:
            raise UserError(
                f"Cannot download {url}: {first_line(error)}.\n"
                "Give --flow-weights a copy of that file, or use --flow-model dis or --flow-from."
            ) from None
    return file
