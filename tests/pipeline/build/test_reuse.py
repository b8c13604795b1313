"""Only new or changed samples reach the model, and the set equals a clean build."""

import os
import shutil

import numpy as np
import onnx
import pytest

from commands import build_videos, own_folders, pipeline
from datasets_on_disk import box, flip_a_byte, hashes_under, save, texture, write_still, write_videos
from model_files import write_onnx
from pipeline.flow import batched


@pytest.fixture
def estimated(monkeypatch):
    """The inputs that reach a model."""
    seen, run = [], batched._run

    def counting(estimate, inputs, *rest):
        return run(estimate, (seen.append(each) or each for each in inputs), *rest)

    monkeypatch.setattr(batched, "_run", counting)
    return seen


def test_only_new_stills_reach_the_depth_model(stills, onnx_depth, estimated, tmp_path):
    command = [*own_folders("stills", stills), "--depth-model", onnx_depth, "--shard-size", 3]
    pipeline(*command, "--out", "set").succeeded()
    write_still(stills, "new", 30)
    save(box(9), stills / "masks/002.png")
    for file in list(stills.glob("*/001.*")):
        file.rename(file.with_stem("renamed"))
    estimated.clear()
    pipeline(*command, "--out", "set").succeeded("need the model: 1.")
    assert len(estimated) == 1
    pipeline(*command, "--out", "clean").succeeded()
    assert hashes_under("set") == hashes_under("clean")

    flip_a_byte(next(tmp_path.glob("set/*/00000-*.tar")), 600)  # in its first depth map
    estimated.clear()
    pipeline(*command, "--out", "set").succeeded()
    assert len(estimated) == 1
    assert hashes_under("set") == hashes_under("clean")


def test_what_is_done_rests_on_contents_and_not_on_paths_or_times(stills, onnx_depth, estimated, tmp_path):
    def build(root, model):
        return pipeline(*own_folders("stills", root), "--depth-model", model, "--out", "set")

    build(stills, onnx_depth).succeeded()
    moved = shutil.copytree(stills, tmp_path / "moved", copy_function=shutil.copy)
    renamed = shutil.copytree(onnx_depth, tmp_path / "renamed", copy_function=shutil.copy)
    build(moved, renamed).succeeded("0 of 1 shards")

    image = moved / "images/003.jpg"
    before = image.stat()
    flip_a_byte(image, 30)  # in its quantisation table
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    estimated.clear()
    build(moved, renamed).succeeded("1 of 1 shards")
    assert len(estimated) == 1


def test_an_onnx_models_external_weights_are_part_of_it(stills, tmp_path):
    folder = write_onnx(tmp_path / "model")
    model = onnx.load(folder / "model.onnx")
    model.graph.node[0].input[0] = "scaled"
    model.graph.node.insert(0, onnx.helper.make_node("Mul", ["x", "gain"], ["scaled"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((3, 1, 1), np.float32), "gain"))
    onnx.save(
        model, folder / "model.onnx", save_as_external_data=True, location="model.onnx.data", size_threshold=0
    )
    command = [*own_folders("stills", stills), "--depth-model", folder]
    pipeline(*command).succeeded()
    flip_a_byte(folder / "model.onnx.data", 2)
    pipeline(*command).refused("other settings (weights ")


def test_only_a_changed_frame_its_neighbours_and_a_new_video_reach_the_flow_model(tmp_path, estimated):
    build_videos(write_videos(tmp_path, {"walk": 8})).succeeded()
    save(texture(0), tmp_path / "images/walk/00004.jpg")
    write_videos(tmp_path, {"amble": 2}, seed=7)
    estimated.clear()
    build_videos(tmp_path).succeeded()
    assert len(estimated) == 3 + 2
    build_videos(tmp_path, out="clean").succeeded()
    assert hashes_under("set") == hashes_under("clean")
