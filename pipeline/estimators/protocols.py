"""What we ask of a model."""

from collections.abc import Iterable, Iterator, Sequence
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


Features = Sequence["Tensor"]  # one encoded picture, on the model's device
Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the width and height
ABSENT = -32.0  # the logit everywhere in a frame that does not show the object


class Masks(NamedTuple):
    """K masks of one picture, each a square that is stretched over all of it. They stay on the device."""

    logits: "Tensor"  # float32 [K, size / 4, size / 4]; resize them bilinearly, and the object is above 0
    quality: "Tensor"  # [K], the IoU that the model expects of each


class Tracker(Protocol):
    """Follows one object, in memory that does not grow."""

    def __call__(self, features: Features, /) -> Masks:
        """Returns the object's one mask in the next frame. Frames may run forwards or backwards."""


class PromptedModel(Protocol):
    """A loaded model that turns a box into masks, and anchors into a track."""

    size: int

    def encode(self, images: Iterable[Rgb], size: int | None = None) -> Iterator[Features]:
        """Encodes a stream of pictures in batches, at the model's own size or another."""

    def from_box(self, features: Features, box: Box) -> Masks:
        """Returns a few readings of what a box holds."""

    def track(self, anchors: Sequence[tuple[Features, "Tensor"]]) -> Tracker:
        """Starts a track from frames with the object's mask, bool [H, W] of any size. Each costs time."""


Model_co = TypeVar("Model_co", covariant=True)


class Loadable(Protocol[Model_co]):
    """A model whose files are on disk. Tasks carry this, never the weights.

    Workers keep the loaded model while its source compares equal, so a source holds its files' hash.
    """

    def load(self, device: str) -> Model_co:
        """Loads the weights onto a device."""

    def __hash__(self) -> int: ...


class ModelSource(Loadable[Model_co], Protocol[Model_co]):
    """A depth or flow model whose files are on disk."""

    @property
    def uses_gpu(self) -> bool:
        """Whether the model can run on a GPU."""

    def record(self) -> Estimator:
        """Describes the model for a set's listing."""

    def memory(self, pixels: int) -> int:
        """Estimates the bytes that it needs for pictures of this size."""
