"""A depth model exported to ONNX: images [B, 3, h, w] in, depth [B, h, w] as its first output."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from pipeline.common.errors import UserError, some_of
from pipeline.estimators.depth_folder import DepthFolder

if TYPE_CHECKING:
    from torch import Tensor

_CUDA = "CUDAExecutionProvider"


class OnnxDepth(DepthFolder):
    """Runs an ONNX file through onnxruntime."""

    @property
    def uses_gpu(self) -> bool:
        import onnxruntime

        return _CUDA in onnxruntime.get_available_providers()

    def network(self, device: str) -> Callable[["Tensor"], Any]:
        import onnxruntime
        import torch

        if self.weights[1:]:
            names = some_of([file.name for file in self.weights])
            raise UserError(f"{self.folder} holds several models ({names}). Keep only the one to use.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()  # one in a build's worker
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        provider = (
            "CPUExecutionProvider" if device == "cpu" else (_CUDA, {"device_id": torch.device(device).index})
        )
        session = onnxruntime.InferenceSession(self.weights[0], options, providers=[provider])
        pixel_values = session.get_inputs()[0]
        one_at_a_time = pixel_values.shape[0] == 1  # exported with a fixed batch

        def run(pixels: "Tensor") -> SimpleNamespace:
            batches = pixels.split(1 if one_at_a_time else len(pixels))
            outputs = [session.run(None, {pixel_values.name: batch.cpu().numpy()})[0] for batch in batches]
            depth = torch.cat([torch.from_numpy(output) for output in outputs])
            return SimpleNamespace(predicted_depth=depth.reshape(len(pixels), *depth.shape[-2:]))

        return run
