"""Any flow model of ptlflow's, through its own forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.common.errors import UserError, first_line, is_out_of_memory
from pipeline.estimators.protocols import GB, FlowModel, FramePair
from pipeline.estimators.raft import PtlflowWeights, architecture_of
from pipeline.estimators.sizes import at_least

if TYPE_CHECKING:
    from torch import Tensor

_LEAST_SIDE = 256  # on less, correlation pyramids run out of levels and give NaN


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

        try:
            # Some classes cannot take their own defaults until `get_model` has parsed them.
            model = self.load_into(ptlflow.get_model(architecture.__name__)).eval().to(device)
        except (OSError, ImportError, RuntimeError) as error:  # some fetch a backbone, or need an extension
            if is_out_of_memory(error):
                raise
            raise UserError(
                f"ptlflow cannot set up {self.name}: {first_line(error)}. Choose another --flow-model."
            ) from None

        @torch.inference_mode()
        def flow(pair: FramePair) -> "Tensor":
            rgb = to_device([torch.tensor(at_least(_LEAST_SIDE, frame)) for frame in pair[:2]], device)
            with torch.autocast(rgb.device.type, enabled=False):
                flows: Tensor = model({"images": rgb.permute(0, 3, 1, 2).flip(1).contiguous()[None] / 255})[
                    "flows"
                ]
            return flows[0, 0].permute(1, 2, 0)[: len(pair.first), : pair.first.shape[1]]

        def flows(pairs: Sequence[FramePair], /) -> list["Tensor"]:
            return list(map(flow, pairs))

        return flows
