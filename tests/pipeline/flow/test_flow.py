"""Flow for unlabelled pictures: the command, the Python calls, and ptlflow's other models."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from commands import build_videos, own_folders, pipeline
from datasets_on_disk import SPEED, box, depth_of, distance, pixels, samples_of, save, sliding, truncate
from pipeline.estimators import flow_model
from pipeline.estimators.protocols import FramePair
from pipeline.flow import FlowMaker, flow_from_depth
from trainer.data import ShardDataset
from video_files import write_video

DIS = ("--flow-model", "dis")


def flows_in(folder):
    return {source: sample["flow.jpg"] for source, sample in samples_of(folder).items()}


def test_a_folder_of_videos_gives_the_builds_flow_and_flow_from_reads_it(videos):
    write_video(videos / "images/file.mp4", sliding(0, 4))
    for number in (1, 4):  # from 1, while the flow counts from 0
        save(box(), videos / f"masks/file/{number}.png")
    pipeline("flow", videos / "images", "--out", "flow", *DIS).succeeded("11 flow pictures")
    pipeline(*own_folders("videos", videos), "--flow-from", "flow", "--out", "given").succeeded()
    build_videos(videos).succeeded()
    given, own = flows_in("given"), flows_in("set")
    assert given.keys() == own.keys()
    for source, flow in own.items():
        assert (
            distance(pixels(flow), pixels(given[source])).mean() < 8
            if "mp4" in source
            else flow == given[source]
        )


def test_raw_vectors_are_what_opencv_reads_and_one_bad_input_stops_no_other():
    write_video(Path("good.mp4"), sliding(0, 3))
    truncate(write_video(Path("bad.mp4"), sliding(0, 3)))
    pipeline("flow", "bad.mp4", "good.mp4", "--out", "out", "--raw", *DIS).refused("bad.mp4 is damaged")
    medians = [np.median(cv2.readOpticalFlow(f"out/good/{n:05d}.flo"), axis=(0, 1)) for n in range(3)]
    assert distance(medians, [[SPEED, 0], [SPEED, 0], [-SPEED, 0]]).max() < 0.3
    pipeline("flow", "good.mp4", "--out", "out", *DIS).refused("not empty")


def test_stills_give_the_builds_depth_and_flow(stills, onnx_depth):
    model = ["--depth-model", onnx_depth, "--seed", 3]
    pipeline("flow", stills / "images", "--stills", "--raw", "--out", "out", *model).succeeded("7 flow")
    pipeline(*own_folders("stills", stills), *model, "--out", "set").succeeded()
    for source, sample in samples_of("set").items():
        assert Path("out", source).read_bytes() == sample["flow.jpg"]
        assert Path("out/depth", source).with_suffix(".png").read_bytes() == sample["depth.png"]
    pipeline(*own_folders("stills", stills), "--flow-from", "out", "--out", "given").succeeded()
    for source, flow in flows_in("given").items():
        assert distance(pixels(flow), pixels(flows_in("set")[source])).mean() < 1


def test_the_python_calls_repeat_with_a_seed_and_vary_without(onnx_depth):
    depth = depth_of(box()) / 7
    assert np.array_equal(flow_from_depth(depth, 1), flow_from_depth(depth, 1))
    assert not np.array_equal(flow_from_depth(depth), flow_from_depth(depth))
    maker = FlowMaker(device="cpu", flow_model="dis", raw=True)
    flows = list(maker.video(map(Image.fromarray, sliding(0, 3))))
    assert [round(float(np.median(flow.vectors[..., 0]))) for flow in flows] == [SPEED, SPEED, -SPEED]
    still = FlowMaker(device="cpu", depth_model=str(onnx_depth)).still(sliding(0, 1)[0], 5)
    assert np.array_equal(still.rgb(), flow_from_depth(still.depth, 5))


def test_shard_dataset_offers_depth_fresh_flow_and_a_transform(sets):
    stored = ShardDataset(sets / "mixed", depth=True)
    fresh = ShardDataset(sets / "mixed", still_flow="fresh", transform=lambda sample: sample["flow"])
    samples = samples_of(sets / "mixed")
    for index, sample in enumerate(stored):
        if sample["video"]:
            assert fresh[index].equal(sample["flow"]) and not sample["depth"].any()
        else:
            assert np.array_equal(sample["depth"], pixels(samples[sample["source"]]["depth.png"]))
            assert not fresh[index].equal(fresh[index])
    assert ShardDataset(sets / "stills", size=32, depth=True)[0]["depth"].shape == (32, 32)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sea-raft-s", "neuflow"])
def test_any_model_of_ptlflows_gives_its_own_flow(name, videos):
    torch.manual_seed(0)
    oracle = pytest.importorskip("ptlflow").get_model(name.replace("-", "_")).eval()
    first, second = sliding(0, 2, 272, 256)
    torch.save({"state_dict": oracle.state_dict()}, "weights.ckpt")
    (ours,) = flow_model(name, "weights.ckpt").load("cpu")([FramePair(first, second, (256, 272))])
    bgr = torch.tensor(np.stack([first, second])[..., ::-1].copy()).permute(0, 3, 1, 2).contiguous() / 255
    with torch.no_grad():
        assert distance(ours, oracle({"images": bgr[None]})["flows"][0, 0].permute(1, 2, 0)).max() < 1e-3
    model = ["--flow-model", name.replace("-", "_"), "--flow-weights", "weights.ckpt"]
    pipeline("flow", videos / "images/swim", "--out", "out", *model).succeeded("3 flow pictures")
    pipeline("flow", videos / "images/swim", "--out", "other", "--flow-model", "searaft").refused("sea-raft")
