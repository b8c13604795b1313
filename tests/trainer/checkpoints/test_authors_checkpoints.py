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
from trainer.checkpoints.architecture import Architecture
from trainer.checkpoints.networks import random_network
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


def named_as_released(network):
    layers = {"predictor": network.decoder.predict}
    for n, stage in enumerate(network.decoder.stages, start=1):
        layers |= {f"conv{n}": stage.project, f"blend{n}": stage.blend, f"cbam{n}.conv1": stage.cbam.conv}
        for name, gate in (("conv2", stage.cbam.channel_gate), ("conv3", stage.cbam.spatial_gate)):
            layers |= {f"cbam{n}.{name}.0": gate[0], f"cbam{n}.{name}.1": gate[2]}
    modules = {f"decoder.{name}.conv": layer for name, layer in layers.items()}
    modules |= {"app_encoder": network.image_encoder, "mo_encoder": network.flow_encoder}
    return {f"vos.{name}.{key}": x for name, each in modules.items() for key, x in each.state_dict().items()}


@pytest.mark.slow
def test_every_command_takes_the_file_and_loads_it_strictly(sets, videos):
    network = random_network(Architecture(model="depthflow", backbone="mit-b0", size=512, width=256))
    torch.save(tensors := named_as_released(network), file := Path("DepthFlow_mitb0.pth"))
    evaluate("--checkpoint", file, "--shards", sets / "held-out").succeeded("J&F", "overlap is not checked")
    clip = [videos / "images/swim", "--flow-model", "dis", "--out", "out"]
    in_process("trainer.predict", "--checkpoint", file, *clip).succeeded("3/3")
    small = ["--size", 64, "--batch-size", 1, "--steps", 1, "--out", "run"]
    in_process("trainer.fit", "--shards", sets / "mixed", "--init", file, *small).succeeded()
    assert config_of("run")["architecture"]["backbone"] == "mit-b0"
    torch.testing.assert_close(weights_of("run"), dict(network.state_dict()), rtol=0, atol=2e-5)
    del tensors["vos.decoder.blend2.conv.weight"]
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
