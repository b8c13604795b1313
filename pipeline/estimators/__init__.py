"""Depth and flow models. A new one is a file that follows `protocols`, and a line in a table here.

Heavy libraries are imported when a model loads, so that planning a build and `--help` stay quick.
"""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, TypeVar, cast

from pipeline.estimators.depth_folder import DepthFolder, locate_depth_model
from pipeline.estimators.dis import Dis
from pipeline.estimators.onnx_depth import OnnxDepth
from pipeline.estimators.protocols import DepthModel, FlowModel, Loadable, ModelSource
from pipeline.estimators.ptlflow_model import PtlflowModel
from pipeline.estimators.raft import Raft
from pipeline.estimators.transformers_depth import TransformersDepth

DEFAULT_DEPTH_MODEL = "Intel/dpt-hybrid-midas"
DEFAULT_FLOW_MODEL = "raft"
_LOADING = threading.Lock()  # a worker that someone else started may have several threads

Model = TypeVar("Model")

# By the extension of the folder's weights, in order of preference.
DEPTH_RUNTIMES: dict[str, type[DepthFolder]] = {
    ".safetensors": TransformersDepth,
    ".bin": TransformersDepth,
    ".onnx": OnnxDepth,
}

# Each takes the value of `--flow-weights`. Any other name is one of ptlflow's.
FLOW_MODELS: dict[str, Callable[[str | None], ModelSource[FlowModel]]] = {
    "raft": partial(Raft.locate, "raft"),
    "raft-small": partial(Raft.locate, "raft-small"),
    "dis": Dis.locate,
}


def depth_model(name_or_folder: str | None, kind: str | None = None) -> ModelSource[DepthModel]:
    """Finds a depth model's files, and downloads them if need be. None is the default model."""
    return locate_depth_model(name_or_folder or DEFAULT_DEPTH_MODEL, DEPTH_RUNTIMES, kind)


def flow_model(name: str | None, weights: str | None) -> ModelSource[FlowModel]:
    """Finds a flow model's weights, and downloads them if need be. None is the default."""
    name = (name or DEFAULT_FLOW_MODEL).lower().replace("_", "-")
    return FLOW_MODELS[name](weights) if name in FLOW_MODELS else PtlflowModel.locate(name, weights)


def load_once(source: Loadable[Model], device: str) -> Model:
    """Returns the loaded model. A worker keeps the last one from task to task."""
    with _LOADING, without_collecting():
        return cast("Model", _load(source, device))


@contextmanager
def without_collecting() -> Iterator[None]:
    """Pauses the garbage collector, which would take a fifth of the time of importing torch and a model."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@lru_cache(maxsize=1)
def _load(source: Loadable[Any], device: str) -> Any:
    return source.load(device)
