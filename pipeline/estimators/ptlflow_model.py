"""Any flow model of ptlflow's, through its own forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.estimators.failures import reported_as
from pipeline.estimators.protocols import GB, FlowModel, FramePair
from pipeline.estimators.ptlflow_weights import PtlflowWeights, architecture_of
from pipeline.estimators.sizes import at_least

if TYPE_CHECKING:
    from torch import Tensor

_LEAST_SIDE = 256  # on less, correlation pyramids run out of levels and give NaN
_REMEDY = "Choose another --flow-model."


@dataclass(frozen=True)
class PtlflowModel(PtlflowWeights):
    """A `ModelSource` of flow that runs at the model's default settings, in float32."""

    def memory(self, pixels: int) -> int:
        return 2 * (super().memory(pixels) + GB // 2)

    def load(self, device: str) -> FlowModel:
        import torch

        from pipeline.common.transfer import to_device

        architecture = architecture_of(self.name)
        import ptlflow  # after `architecture_of`, which silences this import

        # Some fetch a backbone, or need an extension.
        with reported_as(f"ptlflow cannot set up {self.name}", _REMEDY):
            # Some classes cannot take their own defaults until `get_model` has parsed them.
            model = self.load_into(ptlflow.get_model(architecture.__name__)).eval().to(device)
        tile = model.train_size if getattr(model, "use_tile_input", False) else None
        least = [max(side, _LEAST_SIDE) for side in tile or (0, 0)]

        @torch.inference_mode()
        def flow(pair: FramePair) -> "Tensor":
            rgb = to_device([torch.tensor(at_least(least, frame)) for frame in pair[:2]], device)
            bgr = rgb.permute(0, 3, 1, 2).flip(1).contiguous()[None] / 255
            with torch.autocast(rgb.device.type, enabled=False):
                # MemFlow would remember the pairs before, which may be of another video.
                flows: Tensor = model({"images": bgr, "meta": {"is_seq_start": True}})["flows"]
            return flows[0, 0].permute(1, 2, 0)[: len(pair.first), : pair.first.shape[1]]

        def flows(pairs: Sequence[FramePair], /) -> list["Tensor"]:
            with reported_as(f"ptlflow cannot run {self.name} on a pair of frames", _REMEDY):
                return list(map(flow, pairs))

        return flows
