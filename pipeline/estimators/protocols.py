"""What a build asks of a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from pipeline.shardset.schema import Estimator

if TYPE_CHECKING:
    from torch import Tensor

Rgb = NDArray[np.uint8]  # [H, W, 3]

GB = 10**9


class FramePair(NamedTuple):
    """Two frames of one size, whose flow is wanted."""

    first: Rgb
    second: Rgb
    size: tuple[int, ...]  # (height, width) of the picture to make; the frames may have been shrunk


class DepthModel(Protocol):
    """A loaded depth model."""

    def __call__(self, images: Sequence[Rgb], /) -> list["Tensor"]:
        """Returns one map [H, W] for each image, at that image's size. It stays on the model's device."""


class FlowModel(Protocol):
    """A loaded optical flow model. With a true `uses_one_core`, it gets a pair for each core at once."""

    def __call__(self, pairs: Sequence[FramePair], /) -> list["Tensor"]:
        """Returns each pair's flow [H, W, 2] from `first` to `second`, as (dx, dy) in their pixels."""


Model_co = TypeVar("Model_co", covariant=True)


class ModelSource(Protocol[Model_co]):
    """A model whose files are on disk. Tasks carry this, never the weights.

    Workers keep the loaded model while its source compares equal, so a source holds its files' hash.
    """

    @property
    def uses_gpu(self) -> bool:
        """Whether the model can run on a GPU."""

    def record(self) -> Estimator:
        """Describes the model for a set's listing."""

    def memory(self, pixels: int) -> int:
        """Estimates the bytes that it needs for pictures of this size."""

    def load(self, device: str) -> Model_co:
        """Loads the weights onto a device."""

    def __hash__(self) -> int: ...
