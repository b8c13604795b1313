"""A depth model as a folder: weights beside a transformers `preprocessor_config.json`."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from pipeline.common.errors import UserError
from pipeline.common.files import is_system_file, sha256_of
from pipeline.common.weights import WEIGHT_FILES, fetch_from_hub
from pipeline.estimators.failures import reported_as
from pipeline.estimators.protocols import GB, DepthModel, Rgb
from pipeline.shardset.schema import Estimator

if TYPE_CHECKING:
    from torch import Tensor

_PREPROCESSOR = "preprocessor_config.json"
_EXTERNAL_WEIGHTS = ("[!.]*.data", "[!.]*.onnx_data*")  # as torch and Optimum name those of an ONNX file
_METRIC_MODELS = ("depth_pro", "glpn", "zoedepth")
_REMEDY = (
    "Give --depth-model a hub name or a folder that holds the model, or give --depth-from your own maps."
)


@dataclass(frozen=True)
class DepthFolder(ABC):
    """A `ModelSource` of depth. Each subclass runs one kind of weights file."""

    name: str
    folder: Path
    weights: tuple[Path, ...]
    sha256: str
    metric: bool = False  # whether far is greater in its output, which Eq. 3 needs inverted

    @property
    @abstractmethod
    def uses_gpu(self) -> bool: ...

    @abstractmethod
    def network(self, device: str) -> Callable[["Tensor"], Any]:
        """Loads a function from preprocessed images [B, 3, h, w] to an output with `predicted_depth`."""

    def record(self) -> Estimator:
        return Estimator(
            kind="depth",
            name=self.name,
            sha256=self.sha256,
            settings={"depth_kind": "metric"} if self.metric else {},
        )

    def memory(self, pixels: int) -> int:
        return GB + 5 * sum(file.stat().st_size for file in self.weights)

    def load(self, device: str) -> DepthModel:
        with reported_as(f"Cannot load the depth model {self.folder}", _REMEDY):
            model = _Batched(
                self._processor(), self.network(device), device if self.uses_gpu else "cpu", self.metric
            )
        remedy = f"It must take images [B, 3, h, w] as its {_PREPROCESSOR} makes them, and give [B, h, w]."
        return reported_as(f"The depth model {self.folder} does not run", remedy)(model)

    def _processor(self) -> Any:
        from pipeline.estimators.dpt_processor import DptProcessor

        config = json.loads((self.folder / _PREPROCESSOR).read_bytes())
        class_name = config.get("image_processor_type", config.get("feature_extractor_type", ""))
        if is_dpt := class_name.startswith("DPT"):
            with suppress(ValidationError):
                return DptProcessor.model_validate(config)

        from transformers import AutoImageProcessor, DPTImageProcessor

        # AutoImageProcessor rejects the legacy class name in some copies of DPT's configuration.
        if is_dpt:
            return DPTImageProcessor.from_pretrained(self.folder)
        return AutoImageProcessor.from_pretrained(self.folder, trust_remote_code=False)


@dataclass(frozen=True)
class _Batched:
    processor: Any
    network: Callable[["Tensor"], Any]
    device: str
    metric: bool

    def __call__(self, images: Sequence[Rgb], /) -> list["Tensor"]:
        import torch

        from pipeline.common.batches import by_shape
        from pipeline.common.transfer import to_device

        def preprocess(alike: list["Tensor"]) -> Any:
            on_device = to_device(alike, self.device).permute(0, 3, 1, 2)
            return self.processor(on_device, input_data_format="channels_first").pixel_values

        inputs = by_shape(preprocess, list(map(torch.tensor, images)))
        sizes = {id(pixels): image.shape[:2] for pixels, image in zip(inputs, images, strict=True)}

        def estimate(alike: list["Tensor"]) -> list["Tensor"]:
            output, wanted = self.network(torch.stack(alike)), [sizes[id(pixels)] for pixels in alike]
            # DepthPro's network gives inverse depth, and only its processor makes that metric.
            inverts_last = self.metric and hasattr(output, "field_of_view")
            depth = output.predicted_depth.float()
            # Before the resize, whose overshoot beside a far sky would come out as the nearest point.
            output.predicted_depth = _inverted(depth) if self.metric and not inverts_last else depth
            results = self.processor.post_process_depth_estimation(output, wanted)
            maps = [
                result["predicted_depth"].reshape(size) for result, size in zip(results, wanted, strict=True)
            ]
            return list(map(_inverted, maps)) if inverts_last else maps

        # A processor that keeps the aspect ratio gives several shapes, and padding would change the depth.
        with torch.inference_mode():
            return by_shape(estimate, inputs)


def _inverted(depth: "Tensor") -> "Tensor":
    return depth.reciprocal().where(~(depth <= 0), 0) + 0 * depth  # an overflow stays not finite


def _is_metric(folder: Path) -> bool:
    try:
        config = json.loads((folder / "config.json").read_bytes())
        return config.get("model_type") in _METRIC_MODELS or config.get("depth_estimation_type") == "metric"
    except (OSError, ValueError, AttributeError):  # loading will name a damaged one, and ONNX needs none
        return False


def locate_depth_model(
    name_or_folder: str, runtimes: Mapping[str, type[DepthFolder]], kind: str | None
) -> DepthFolder:
    """Finds a hub name's or a folder's files, and chooses the runtime by the weights' extension."""
    folder = Path(name_or_folder).expanduser()
    if folder.is_dir():
        name = folder.resolve().name
    elif folder.exists() or name_or_folder.startswith((".", "/", "~")) or name_or_folder.count("/") > 1:
        raise UserError(f"There is no folder {folder}. {_REMEDY}")
    else:
        name = name_or_folder
        for alternatives in (["config.json"], [_PREPROCESSOR], WEIGHT_FILES):
            folder = fetch_from_hub(name, alternatives, _REMEDY).parent
    for extension, runtime in runtimes.items():
        weights = sorted(
            file for file in folder.absolute().glob(f"*{extension}") if not is_system_file(file.name)
        )
        if weights and (folder / _PREPROCESSOR).is_file():
            external = sorted(file for pattern in _EXTERNAL_WEIGHTS for file in folder.glob(pattern))
            # The two configurations decide the depth as much as the weights do.
            files = [*weights, *external, *folder.glob("config.json"), folder / _PREPROCESSOR]
            sha256 = hashlib.sha256("".join(map(sha256_of, files)).encode()).hexdigest()
            return runtime(
                name,
                folder.absolute(),
                tuple(weights),
                sha256,
                kind == "metric" if kind else _is_metric(folder),
            )
    raise UserError(f"{folder} needs {_PREPROCESSOR} and a weights file ({', '.join(runtimes)}).\n{_REMEDY}")
