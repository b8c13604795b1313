"""Any depth model that transformers knows, DPT-Hybrid among them."""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from pipeline.common.errors import UserError, some_of
from pipeline.estimators.depth_folder import DepthFolder

if TYPE_CHECKING:
    import torch
    from torch import Tensor

# DPT's first fusion layer has no skip input. This block of it never runs, and some releases omit it.
_NEVER_RUN = "fusion_stage.layers.0.residual_layer1."


class TransformersDepth(DepthFolder):
    """Runs a model of `AutoModelForDepthEstimation`."""

    @property
    def uses_gpu(self) -> bool:
        return True

    def network(self, device: str) -> Callable[["Tensor"], Any]:
        """Loads the model. Under autocast it runs wholly in that precision, weights too, which is quicker."""
        import torch

        load, kind = cache(partial(self._load, device)), torch.device(device).type
        load(torch.float32 if device == "cpu" else torch.float16)  # so that a bad file is reported now

        def run(pixels: "Tensor") -> Any:
            dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
            with torch.autocast(kind, enabled=False):
                return load(dtype)(pixel_values=pixels.to(dtype))

        return run

    def _load(self, device: str, dtype: "torch.dtype") -> Any:
        import torch
        from transformers import AutoModelForDepthEstimation, logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        model, report = AutoModelForDepthEstimation.from_pretrained(
            self.folder, dtype=dtype, output_loading_info=True, trust_remote_code=False
        )
        if missing := sorted(name for name in report["missing_keys"] if _NEVER_RUN not in name):
            raise UserError(
                f"The weights in {self.folder} lack {some_of(missing, 2)}. "
                "Give --depth-model a model that was trained to estimate depth."
            )
        return model.eval().to(device, memory_format=torch.channels_last)
