"""A depth model exported to ONNX: images [B, 3, h, w] in, depth [B, h, w] as its first output."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from pipeline.common.errors import UserError, some_of
from pipeline.estimators.depth_folder import DepthFolder

if TYPE_CHECKING:
    from torch import Tensor

_CUDA = "CUDAExecutionProvider"
_INPUT_TYPES = {"tensor(float16)": "float16", "tensor(double)": "float64"}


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
        one_at_a_time = pixel_values.shape[:1] == [1]  # exported with a fixed batch
        dtype = _INPUT_TYPES.get(pixel_values.type, "float32")

        def run(pixels: "Tensor") -> SimpleNamespace:
            # An export often has a fixed size, though its model's processor keeps the aspect ratio.
            sides = zip(pixel_values.shape[-2:], pixels.shape[2:], strict=True)
            size = tuple(fixed if isinstance(fixed, int) else own for fixed, own in sides)
            if pixel_values.shape[1] == 3 and size != pixels.shape[2:]:
                pixels = torch.nn.functional.interpolate(pixels, size, mode="bilinear", antialias=True)
            batches = (each.cpu().numpy() for each in pixels.split(1 if one_at_a_time else len(pixels)))
            outputs = [
                session.run(None, {pixel_values.name: batch.astype(dtype, copy=False)})[0]
                for batch in batches
            ]
            depth = torch.cat([torch.from_numpy(output) for output in outputs])
            return SimpleNamespace(predicted_depth=depth.reshape(len(pixels), *depth.shape[-2:]))

        return run
