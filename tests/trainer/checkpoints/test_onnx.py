"""`trainer.export`."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from commands import fit, in_process
from datasets_on_disk import box, texture
from trainer.checkpoints import onnx_file
from trainer.checkpoints.checkpoint import load_checkpoint
from trainer.inference import Segmenter, read_video
from video_files import write_video
from vits import save_vit

CHECKOUT = Path(__file__).resolve().parents[3]
pytestmark = pytest.mark.slow


def export(checkpoint, out="model.onnx"):
    return in_process("trainer.export", "--checkpoint", checkpoint, "--out", out)


@pytest.mark.parametrize(
    ("options", "frames"), [(["--model", "tsanet", "--vit", "vit"], 3), (["--backbone", "mit-b0"], 1)]
)
def test_the_file_gives_pytorchs_probabilities_for_any_batch_and_names_no_path(options, frames, sets):
    save_vit("vit", "Dinov2WithRegistersModel", image_size=140)
    fit(sets / "mixed", *options, "--steps", 10, "--lr", 3e-3, "--no-freeze-batch-norm").succeeded()
    export("run").succeeded(f"[batch, {frames}, 3, 64, 64]")
    session = onnxruntime.InferenceSession("model.onnx")
    assert [(each.name, each.shape) for each in session.get_inputs() + session.get_outputs()] == [
        ("image", ["batch", frames, 3, 64, 64]),
        ("flow", ["batch", frames, 3, 64, 64]),
        ("probability", ["batch", 64, 64]),
    ]
    image, flow = torch.rand(2, 5, frames, 3, 64, 64)
    (ours,) = session.run(None, {"image": image.numpy(), "flow": flow.numpy()})
    theirs = load_checkpoint("run")[0](image, flow).softmax(1)[:, 1].detach().numpy()
    assert np.abs(ours - theirs).max() < 1e-4 < 0.01 * np.ptp(theirs)
    assert str(CHECKOUT).encode() not in Path("model.onnx").read_bytes()
    assert [file.name for file in Path().glob("[!.]*") if file.is_file()] == ["model.onnx"]
    export("run").refused("model.onnx exists")


def test_a_file_that_disagrees_is_not_written(learnt, monkeypatch):
    forward = onnx_file._Probability.forward

    def faulty(model, image, flow):
        return forward(model, *((flow, image) if torch.compiler.is_exporting() else (image, flow)))

    monkeypatch.setattr(onnx_file._Probability, "forward", faulty)
    export(learnt).refused("differ from PyTorch's")
    assert not [file for file in Path().iterdir() if file.is_file()]


def test_neither_the_checkpoint_nor_a_file_that_appears_meanwhile_is_overwritten(run, monkeypatch):
    export(run, out=run / "model.safetensors").refused("is the input")

    def slow_export(*_):
        export(run).refused("Another command is writing")
        Path("model.onnx").write_text("mine")
        return b"graph", 0.0

    monkeypatch.setattr(onnx_file, "export_onnx", slow_export)
    export(run).refused("model.onnx", "in the way")
    assert Path("model.onnx").read_text() == "mine"


def test_the_manuals_example_gives_predicts_masks_without_torch(learnt):
    frames = []
    for number in range(4):
        frames.append(texture(1))
        frames[-1][np.roll(box(4), 3 * number, axis=1)] = texture(2)[box(4)]
    write_video(Path("clip.mp4"), frames)
    export(learnt).succeeded()
    (example,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/onnx.md").read_text(), re.DOTALL)
    subprocess.check_call([sys.executable, "-c", f"import sys\nsys.modules['torch'] = None\n{example}"])
    theirs = np.array([Image.open(f"{number:05d}.png") for number in range(4)]) > 0
    ours = np.array([each.mask for each in Segmenter(learnt, flow_model="dis").video(read_video("clip.mp4"))])
    assert (ours & theirs).sum() > 0.9 * (ours | theirs).sum() > 0
