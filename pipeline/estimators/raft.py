"""RAFT and RAFT-small, through ptlflow."""

import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any, Self

from pipeline.common.errors import UserError, first_line
from pipeline.common.files import sha256_of
from pipeline.common.opencv import import_opencv
from pipeline.common.weights import load_strictly, read_tensors
from pipeline.estimators.protocols import GB, FlowModel
from pipeline.shardset.schema import Estimator

ITERATIONS = 12


@dataclass(frozen=True)
class Raft:
    """A `ModelSource` of flow: a RAFT architecture with one file of weights."""

    name: str
    file: Path
    sha256: str
    released_as: str | None  # the name of ptlflow's checkpoint, where the file is one
    uses_gpu: bool = True

    @classmethod
    def locate(cls, name: str, default_weights: str, weights: str | None) -> Self:
        """Finds the weights: a file, or one of ptlflow's checkpoints by name."""
        import_opencv()
        weights = weights or default_weights
        if (file := Path(weights).expanduser()).is_file():
            return cls(name, file.absolute(), sha256_of(file), released_as=None)
        released = architecture_of(name).pretrained_checkpoints
        if weights not in released:
            raise UserError(
                f"There is no file {weights}. Give --flow-weights a file or one of: {', '.join(released)}."
            )
        file = _download(released[weights])
        return cls(name, file, sha256_of(file), released_as=weights)

    def record(self) -> Estimator:
        return Estimator(
            kind="flow",
            name=self.name,
            weights=self.released_as,
            sha256=self.sha256,
            settings={"iterations": ITERATIONS},
        )

    def memory(self, pixels: int) -> int:
        correlation = 4 * (pixels // 64) ** 2
        return GB + 1000 * pixels + 4 * correlation // 3  # the volume and its pyramid

    def load(self, device: str) -> FlowModel:
        from pipeline.estimators.raft_inference import RaftInference

        model = architecture_of(self.name)(iters=ITERATIONS)
        tensors = {name.removeprefix("module."): tensor for name, tensor in read_tensors(self.file).items()}
        load_strictly(model, tensors, f"{self.file} does not hold {self.name}: check --flow-model")
        return RaftInference(model, device)


def architecture_of(name: str) -> Any:
    """Returns ptlflow's class for a model's name."""
    import_opencv()
    # Its import reports and warns about models that we do not use.
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        import ptlflow
    return ptlflow.get_model_reference(name.replace("-", "_"))


def _download(url: str) -> Path:
    """Into torch's cache, where ptlflow keeps it too."""
    import torch

    file = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2]).absolute()
    if not file.exists():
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
