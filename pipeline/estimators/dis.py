"""OpenCV's Dense Inverse Search: rough, quick, and in need of no weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from pipeline.common.errors import UserError
from pipeline.common.opencv import import_opencv
from pipeline.common.threads import in_threads
from pipeline.estimators.protocols import GB, FlowModel, FramePair
from pipeline.estimators.sizes import at_least
from pipeline.shardset.schema import Estimator

if TYPE_CHECKING:
    from torch import Tensor

_LEAST_SIDE = 64  # on a thinner picture DIS runs out of pyramid levels


@dataclass(frozen=True)
class Dis:
    """A `ModelSource` of flow that runs on the CPU."""

    uses_gpu: bool = False

    @classmethod
    def locate(cls, weights: str | None) -> Self:
        """Checks that OpenCV loads, and that no weights are given."""
        if weights is not None:
            raise UserError("DIS has no weights. Leave out --flow-weights, or choose another --flow-model.")
        import_opencv()
        return cls()

    def record(self) -> Estimator:
        return Estimator(kind="flow", name="dis", settings={"preset": "medium"})

    def memory(self, pixels: int) -> int:
        return GB // 2

    def load(self, device: str) -> FlowModel:
        return _Threaded()


class _Threaded:
    """DIS on one thread for each pair, because its result would depend on the number of its own."""

    uses_one_core = True

    def __call__(self, pairs: Sequence[FramePair], /) -> list["Tensor"]:
        import torch

        return list(
            map(torch.from_numpy, in_threads(_flow, pairs, len(pairs)) if pairs[1:] else map(_flow, pairs))
        )


def _flow(pair: FramePair) -> NDArray[np.float32]:
    cv2, (height, width, _) = import_opencv(), pair.first.shape
    # A new one each time: it retunes itself to each frame size, and would remember.
    dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    greys = (
        cv2.cvtColor(at_least(_LEAST_SIDE, rgb), cv2.COLOR_RGB2GRAY) for rgb in (pair.first, pair.second)
    )
    return np.asarray(dis.calc(*greys, None))[:height, :width]
