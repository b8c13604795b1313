"""`python -m trainer.compare`: the same frames side by side, features, and the distance between sets."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from scipy.spatial.distance import cdist, pdist

from commands import build_learnable_videos, build_videos, in_process
from datasets_on_disk import texture, write_videos
from pipeline.motion import MotionParams, colour_wheel, synthetic_picture
from pipeline.shardset.reader import ShardSet
from trainer.experiments.comparison.distance import Cloud, energy_distance
from trainer.experiments.comparison.features import Encoders
from trainer.experiments.comparison.samples import choose, same_frames
from trainer.experiments.comparison.traits import traits_of
from trainer.runtime.hardware import Hardware


def compare(*arguments):
    return in_process("trainer.compare", *arguments, "--out", "out", "--device", "cpu")


def findings():
    return json.loads(Path("out/comparison.json").read_text())


@pytest.fixture
def twins(tmp_path):
    """The same frames with real and with synthetic flow. The second name would be bad TeX to matplotlib."""
    root = write_videos(tmp_path / "videos", {"a": 6, "b": 3, "c": 3})
    build_videos(root, out="real").succeeded()
    build_learnable_videos(root, out=r"_$\x$").succeeded()
    return "real", r"_$\x$"


def test_the_same_frames_differ_in_their_flow_alone(twins, learnt):
    compare(*twins, "--checkpoint", learnt, "--samples", 10).succeeded("Image distance 0.000", "10 samples")
    found = findings()
    assert found["same_frames"] and abs(found["distance"]["image"]) < 1e-6 < found["distance"]["flow"]
    assert found["sets"][1]["flow"]["contrast"] > found["sets"][1]["flow"]["object_spread"]
    assert [Image.open(f"out/{name}.png").width for name in ("flows", "features")] == [960, 1000]
    compare(*twins, "--checkpoint", learnt).refused("out")


def test_a_file_that_appears_meanwhile_is_kept(sets, run, monkeypatch):
    def plot(*_):
        Path("out/features.png").write_text("mine")
        return b"ours"

    monkeypatch.setattr("trainer.experiments.comparison.findings.t_sne", plot)
    compare(sets / "stills", sets / "videos", "--checkpoint", run).refused("features.png", "in the way")
    assert [file.read_text() for file in Path("out").glob("[!.]*")] == ["mine"]


def test_frames_are_matched_by_content_and_spread_over_videos(twins):
    real, synthetic = map(ShardSet, twins)
    pairs = [[sample.stored.entry for sample in pair] for pair in same_frames(real, synthetic, 6, seed=1)]
    assert all((a.video, a.frame) == (b.video, b.frame) and a.members != b.members for a, b in pairs)
    assert sorted(a.video for a, _ in pairs) == list("aabbcc")
    one, same, other = (
        [s.content for s in choose(*how)] for how in ((real, 5, 0), (synthetic, 5, 0), (real, 5, 1))
    )
    assert one == same != other


def test_sets_with_no_frame_in_common_and_a_set_of_one_frame(sets, run, tmp_path):
    build_videos(write_videos(tmp_path / "videos", {"only": 1}, seed=90)).succeeded()
    compare(sets / "mixed", "set", "--checkpoint", run).succeeded("share no frame", "needs two videos")
    assert findings()["distance"] == {"image": None, "flow": None}
    assert [each["samples"] for each in findings()["sets"]] == [22, 1]


def test_encoders_that_cannot_be_had_are_never_random(sets, run):
    outcome = compare(sets / "stills", sets / "videos").refused("nvidia/mit-b2", "--checkpoint")
    assert "--no-pretrained" not in outcome.text and not Path("out").exists()
    compare(sets / "stills", sets / "videos", "--checkpoint", run, "--size", 64).refused("its own encoders")


def test_features_are_timms_own_pooled_ones():
    torch.manual_seed(0)
    model = timm.create_model("resnet10t").eval()
    save_file(model.state_dict(), "weights.safetensors")
    pictures = torch.tensor(np.stack([texture(seed)[:, :64] for seed in range(10)])).permute(0, 3, 1, 2)
    encoders = Encoders.pretrained("resnet10t", Path("weights.safetensors"), 64)
    ours = encoders.encode(pictures.unflatten(0, (5, 2)), Hardware.choose("cpu", 0))
    mean, std = (torch.tensor(model.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    theirs = model.forward_head(
        model.forward_features((pictures / 255 - mean) / std), pre_logits=True
    ).detach()
    np.testing.assert_allclose(
        ours.swapaxes(0, 1).reshape(10, -1), theirs / theirs.norm(dim=1)[:, None], atol=1e-5
    )


def cloud(points, name, each=1):
    return Cloud(np.repeat(points, each, axis=0), np.repeat([f"{name}{n}" for n in range(len(points))], each))


def test_the_distance_is_the_normalised_energy_distance_whatever_a_videos_length():
    rng = np.random.default_rng(0)
    a, b, same = rng.normal(size=(20, 8)), rng.normal(1, size=(300, 8)), rng.normal(1, size=(200, 8))
    expected = 1 - (pdist(a).mean() + pdist(b).mean()) / (2 * cdist(a, b).mean())
    assert 0.1 < expected == pytest.approx(energy_distance(cloud(a, "a"), cloud(b, "b")))
    assert energy_distance(cloud(a, "a", each=10), cloud(b, "b")) == pytest.approx(expected)
    assert energy_distance(cloud(same, "a"), cloud(b, "b")) == pytest.approx(0, abs=0.005)
    assert energy_distance(cloud(0 * a, "a"), cloud(0 * b, "b")) == 0
    assert energy_distance(cloud(0 * a + 1, "a"), cloud(0 * b, "b")) == 1


def test_traits_of_known_flows():
    y, x = np.mgrid[-1:1:96j, -1:1:96j]
    mask = Image.fromarray(np.uint8(255) * (x > 0))

    def traits(picture, mask=mask):
        return traits_of(Image.fromarray(picture), mask)

    sliding = colour_wheel(np.stack([np.where(x > 0, 2.0, -1.0), 0 * y], axis=-1))
    expected = {"contrast": 1.5, "object_spread": 0, "background_spread": 0, "off_line": 0}
    assert traits(sliding) == pytest.approx(expected, abs=0.02)
    assert traits(colour_wheel(np.stack([x, y], axis=-1)))["off_line"] == pytest.approx(6**-0.5, abs=0.02)
    depth = texture(0)[..., 0]
    assert traits(synthetic_picture(depth, MotionParams.for_source(0, "any")))["off_line"] < 0.02
    assert traits(sliding, Image.new("L", (96, 96))) == {}
