"""Exports a network as one ONNX file, and checks it against PyTorch with onnxruntime."""

import logging
import warnings

import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from pipeline.common.errors import UserError, first_line, is_out_of_memory
from trainer.models.two_stream import TwoStream

_OPSET = 18
_MOST_BYTES = 2 * 10**9  # protobuf's limit, less room for the graph
_TOLERANCE = 1e-3  # in probability
_EXAMPLE_BATCH, _CHECKED_BATCHES = 2, (1, 3)  # the exporter would take a batch of 1 for a constant


class _Probability(nn.Module):
    """A network with the exported file's inputs and output."""

    def __init__(self, network: TwoStream) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, flow: Tensor) -> Tensor:
        logits: Tensor = self.network(image, flow)
        return (logits[:, 1] - logits[:, 0]).sigmoid()


def export_onnx(network: TwoStream, size: int) -> tuple[bytes, float]:
    """Returns the file, for any batch size, and the largest difference that the check found."""
    if (weights := sum(tensor.nbytes for tensor in network.state_dict().values())) > _MOST_BYTES:
        raise UserError(f"This network has {weights / 1e9:.1f} GB of weights, and an ONNX file holds 2.")
    model = _Probability(network).eval()
    data = _exported(model, _pictures(_EXAMPLE_BATCH, len(network.clip), size))
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    differences = []
    for batch in _CHECKED_BATCHES:
        inputs = _pictures(batch, len(network.clip), size)
        (theirs,) = session.run(None, {name: x.numpy() for name, x in inputs.items()})
        with torch.no_grad():
            differences.append((torch.from_numpy(theirs) - model(**inputs)).abs().max())
    if not (difference := float(torch.stack(differences).max())) <= _TOLERANCE:
        raise UserError(
            f"onnxruntime's probabilities differ from PyTorch's by {difference:.2g}, so no file is "
            "written. Upgrade torch, onnxscript and onnxruntime."
        )
    return data, difference


def _exported(model: _Probability, example: dict[str, Tensor]) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    batch = torch.export.Dim("batch")
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                model,
                kwargs=example,
                output_names=["probability"],
                dynamic_shapes={name: {0: batch} for name in example},
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        if is_out_of_memory(cause := error.__cause__ or error):
            raise MemoryError from None
        raise UserError(f"torch cannot export this network: {first_line(cause)}.") from None
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    data: bytes = program.model_proto.SerializeToString()
    return data


def _pictures(batch: int, frames: int, size: int) -> dict[str, Tensor]:
    """Returns smooth random pictures. On plain noise a trained network would find nothing to compare."""
    coarse = torch.rand(2 * batch * frames, 3, 6, 6, generator=torch.Generator().manual_seed(batch))
    image, flow = interpolate(coarse, size, mode="bilinear").view(2, batch, frames, 3, size, size)
    return {"image": image.clone(), "flow": flow.clone()}
