"""OpenCV's Dense Inverse Search: rough, quick, and in need of no weights."""

from dataclasses import dataclass
from typing import Self

from pipeline.common.errors import UserError
from pipeline.common.opencv import import_opencv
from pipeline.estimators.protocols import GB, FlowModel, Rgb
from pipeline.estimators.sizes import at_least
from pipeline.shardset.schema import Estimator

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
        import torch

        cv2 = import_opencv()

        def flow(first: Rgb, second: Rgb) -> torch.Tensor:
            # A new one each time: it retunes itself to each frame size, and would remember.
            dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
            greys = (cv2.cvtColor(at_least(_LEAST_SIDE, rgb), cv2.COLOR_RGB2GRAY) for rgb in (first, second))
            return torch.from_numpy(dis.calc(*greys, None))[: first.shape[0], : first.shape[1]]

        return lambda pairs: [flow(pair.first, pair.second) for pair in pairs]
