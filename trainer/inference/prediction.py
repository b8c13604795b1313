"""One frame's result, from any source of masks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.common.opencv import import_opencv
from pipeline.flow.frames import InputFrame

Logits = NDArray[np.float32]
Mask = NDArray[np.bool_]
_SURE = np.float32(8)


@dataclass(frozen=True)
class Prediction:
    """Where the object is in one frame. `margin`, `mask`, `soft` and `grey` are [H, W], as the frame is."""

    low_res_logits: Logits  # `margin`, at the size at which it was made
    shape: tuple[int, ...]
    refined: bool = False  # whether it has been through the refining stage

    @cached_property
    def margin(self) -> Logits:
        """The object's logit minus the background's. It is resized on first use, so in the user's thread."""
        return resized(self.low_res_logits, self.shape)

    @cached_property
    def mask(self) -> Mask:
        """Where the object is."""
        return self.margin > 0

    @cached_property
    def soft(self) -> NDArray[np.float32]:
        """The object's probability."""
        return np.asarray(0.5 + 0.5 * np.tanh(0.5 * self.margin))  # the sigmoid, which cannot overflow so

    @property  # not cached: on Python 3.11 that would make threads take turns
    def grey(self) -> NDArray[np.uint8]:
        """`soft` in 8 bits, above 127 exactly where `mask` is set."""
        levels: NDArray[np.uint8] = (128 + 127.5 * np.tanh(0.5 * self.margin)).astype(np.uint8)
        levels[(levels == 128) & ~self.mask] = 127  # a half rounds up
        return levels


Result = tuple[InputFrame, Prediction]


def logits_of(mask: NDArray[Any]) -> Logits:
    """Returns logits that are sure of a mask."""
    return np.where(mask, _SURE, -_SURE)


def resized(logits: Logits, shape: tuple[int, ...]) -> Logits:
    """Resizes logits [h, w] bicubically to (height, width)."""
    if logits.shape == shape:
        return logits
    cv2 = import_opencv()
    return np.asarray(cv2.resize(logits, shape[::-1], interpolation=cv2.INTER_CUBIC))
