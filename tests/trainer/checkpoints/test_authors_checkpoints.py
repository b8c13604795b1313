"""Files with the tensor names of DepthFlow's release."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from commands import evaluate, in_process
from datasets_on_disk import distance, save
from runs import config_of, weights_of
from trainer.inference import Segmenter


@pytest.fixture
def release(shared):
    return shared / "reference/depthflow-release"


def filled(release, backbone):
    file = Path(f"DepthFlow_{backbone.replace('-', '')}.pth")
    subprocess.run(
        [sys.executable, release / "fill.py", release / f"tensors-{backbone}.tsv", file], check=True
    )
    return file


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["mit-b0", "mit-b1", "mit-b2"])
def test_the_margins_are_the_authors_networks(backbone, release):
    save(Image.open(release / "flow.png"), Path("flows/image.png"))
    segmenter = Segmenter(filled(release, backbone), device="cpu", flow_from="flows")
    margin = segmenter.image(Image.open(release / "image.png")).margin
    assert distance(margin[::4, ::4], np.load(release / f"margin-{backbone}.npy")).max() < 0.001


@pytest.mark.slow
def test_every_command_takes_the_file_and_loads_it_strictly(release, sets, videos):
    file = filled(release, "mit-b0")
    tensors = torch.load(file)
    evaluate("--checkpoint", file, "--shards", sets / "held-out").succeeded("J&F", "overlap is not checked")
    clip = [videos / "images/swim", "--flow-model", "dis", "--out", "out"]
    in_process("trainer.predict", "--checkpoint", file, *clip).succeeded("3/3")
    small = ["--size", 64, "--batch-size", 1, "--steps", 1, "--out", "run"]
    in_process("trainer.fit", "--shards", sets / "mixed", "--init", file, *small).succeeded()
    assert config_of("run")["architecture"]["backbone"] == "mit-b0"
    theirs = tensors.pop("vos.decoder.blend2.conv.weight")
    torch.testing.assert_close(weights_of("run")["decoder.stages.1.blend.weight"], theirs, rtol=0, atol=2e-5)
    torch.save(tensors, file)
    evaluate("--checkpoint", file, "--shards", sets / "held-out").refused("decoder.stages.1.blend.weight")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(
    ("content", "message"),
    [({"vos.x": Trap()}, "plain tensors"), ({"fc.weight": torch.ones(1)}, "not a released")],
)
def test_another_kind_of_file_is_refused_and_runs_nothing(content, message, sets):
    torch.save(content, "other.pth")
    evaluate("--checkpoint", "other.pth", "--shards", sets / "held-out").refused(message)
    assert not Path("ran").exists()
