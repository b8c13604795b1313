import hashlib
import io
import os
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from commands import own_folders, pipeline
from datasets_on_disk import SPEED, distance, listing_of, sliding
from model_files import write_raft_small
from pipeline.estimators import flow_model, raft
from pipeline.estimators.protocols import FramePair
from pipeline.estimators.ptlflow_weights import architecture_of
from pipeline.motion import colour_wheel
from servers import serve

# Importing ptlflow alone takes ten seconds.
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_raft_small(tmp_path_factory.mktemp("raft") / "random.safetensors")


@pytest.fixture(scope="module")
def raft_small(shared):
    return flow_of(flow_model("raft-small", str(shared / "models/raft-small/model.safetensors")))


def pairs_along(frames):
    return [FramePair(first, second, first.shape[:2]) for first, second in pairwise(frames)]


def flow_of(source):
    model = source.load("cpu")
    return lambda *frames: model(pairs_along(frames))[0].numpy()


@slow
@pytest.mark.parametrize(("width", "height"), [(200, 136), (120, 120), (64, 64), (203, 77)])
def test_raft_finds_a_known_shift_at_any_size(width, height, raft_small):
    flow = raft_small(*sliding(0, 2, width, height))
    assert flow.shape == (height, width, 2)
    assert np.isfinite(flow).all()
    assert np.median(flow, axis=(0, 1)) == pytest.approx([SPEED, 0], abs=0.3)


@slow
def test_raft_reproduces_a_reference_picture_of_real_frames(shared, raft_small):
    first, second = sorted((shared / "data/DAVIS/JPEGImages/480p/bear").iterdir())[:2]
    flow = raft_small(np.asarray(Image.open(first)), np.asarray(Image.open(second)))
    reference = Image.open(shared / "data/DAVIS/JPEGFlows/480p/bear" / first.name)
    assert distance(colour_wheel(flow), reference).mean() < 1.5


@slow
@pytest.mark.parametrize("name", ["raft", "raft-small"])
def test_a_video_gives_ptlflows_own_flow_and_each_frame_is_encoded_once(name):
    torch.manual_seed(0)
    oracle = architecture_of(name)(iters=12).eval()
    assert raft.Raft.released(name) == oracle.pretrained_checkpoints
    torch.save(oracle.state_dict(), "weights.pth")
    frames = sliding(0, 4, 203, 133)
    pairs = [*pairs_along([*frames, frames[-2]]), *pairs_along(sliding(1, 2, 136, 150))]
    model, encoded = flow_model(name, "weights.pth").load("cpu"), []
    model._model.fnet.register_forward_hook(lambda _, inputs, maps: encoded.append(len(maps)))
    for (first, second, _), flow in zip(pairs, model(pairs[:1]) + model(pairs[1:]), strict=True):
        bgr = torch.tensor(np.stack([first, second])).permute(0, 3, 1, 2).flip(1).contiguous() / 255
        with torch.no_grad():
            theirs = oracle({"images": bgr[None]})["flows"][0, 0].permute(1, 2, 0)
        assert distance(flow, theirs).max() < 0.002
    assert sum(encoded) == 6


def test_the_weights_of_another_model_are_refused(weights, videos):
    pipeline(*own_folders("videos", videos), "--flow-weights", weights).refused(
        "does not hold raft", "--flow-model"
    )


class _Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_weights_file_runs_no_code(videos):
    torch.save({"state_dict": _Payload()}, "weights.ckpt")
    pipeline(*own_folders("videos", videos), "--flow-weights", "weights.ckpt").refused("plain tensors")
    assert not Path("ran").exists()


@slow
def test_the_default_is_full_raft_with_sintel_weights_downloaded_once(videos, tmp_path, monkeypatch):
    torch.manual_seed(0)
    torch.save({"state_dict": raft._layers(small=False).state_dict()}, stream := io.BytesIO())
    digest = hashlib.sha256(stream.getvalue()).hexdigest()[:8]
    path = f"/raft-sintel-{digest}.ckpt"
    monkeypatch.setitem(raft.CHECKPOINTS["raft"], "sintel", digest)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    command, files = own_folders("videos", videos), {}

    with serve(files) as (address, downloaded):
        monkeypatch.setattr(raft, "RELEASES", address)
        pipeline(*command).refused("Cannot download", "404", "--flow-weights", "--flow-model dis")
        files[path] = stream.getvalue()[:1000]
        pipeline(*command).refused("Cannot download", "hash")
        assert not Path("shards").exists()
        files[path] = stream.getvalue()
        pipeline(*command).succeeded("flow by raft (sintel)")
        pipeline(*command).succeeded()
    assert len(downloaded) == 2  # the cut file and the whole one


def test_a_torch_file_of_the_same_tensors_gives_the_same_flow(weights):
    torch.save({f"module.{name}": tensor for name, tensor in load_file(weights).items()}, "weights.pth")
    flows = [
        flow_of(flow_model("raft-small", str(file)))(*sliding(0, 2)) for file in ("weights.pth", weights)
    ]
    assert flows[0].any() and np.array_equal(*flows)


@slow
@pytest.mark.parametrize(
    ("name", "cause"),
    [("splatflow", "cupy"), ("scv4", "torch_scatter"), ("separableflow", "GANet"), ("streamflow", "a pair")],
)
def test_a_model_that_ptlflow_cannot_run_here_is_explained(name, cause, videos):
    tensors = architecture_of(name)().state_dict() if name == "streamflow" else {}
    torch.save(tensors, "weights.pth")
    options = ["--flow-model", name, "--flow-weights", "weights.pth"]
    pipeline(*own_folders("videos", videos), *options).refused(name, cause, "another --flow-model")


@slow
def test_a_checkpoints_hyper_parameters_count_as_they_do_in_ptlflow():
    torch.manual_seed(0)
    tensors = architecture_of("vcn-small")().state_dict()
    saved = {"extra_params": {"mean_bgr_L": [0.9, 0.1, 0.5]}}
    torch.save({"state_dict": tensors, "hyper_parameters": saved}, "weights.ckpt")
    torch.save(tensors, "bare.pth")
    frames = sliding(0, 2, 256, 256)
    bgr = torch.tensor(np.stack(frames)).permute(0, 3, 1, 2).flip(1).contiguous() / 255
    with torch.no_grad():
        oracle = sys.modules["ptlflow"].get_model("vcn_small", "weights.ckpt").eval()
        theirs = oracle({"images": bgr[None]})["flows"][0, 0].permute(1, 2, 0)
    ours, bare = (flow_of(flow_model("vcn-small", file))(*frames) for file in ("weights.ckpt", "bare.pth"))
    assert distance(ours, theirs).max() < distance(bare, theirs).max() / 100


def test_unknown_weights_list_the_known_ones(videos):
    pipeline(*own_folders("videos", videos), "--flow-weights", "sintell").refused("no file sintell", "things")


def test_a_users_video_is_bounded_unless_they_ask_for_its_native_size(videos):
    for out, options, side in (("bounded", [], 960), ("native", ["--flow-max-side", 0], None)):
        pipeline(*own_folders("videos", videos), "--flow-model", "dis", *options, "--out", out).succeeded()
        assert listing_of(out)["parts"][0]["origin"]["estimator"]["settings"]["flow_max_side"] == side


@pytest.mark.parametrize("model", ["dis", "raft"])
def test_a_server_without_libgl_is_told_the_remedy(model, videos, tmp_path, monkeypatch):
    (tmp_path / "cv2.py").write_text('raise ImportError("libGL.so.1: cannot open shared object file")')
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cv2", raising=False)
    pipeline(*own_folders("videos", videos), "--flow-model", model).refused("libGL", "opencv-python-headless")
