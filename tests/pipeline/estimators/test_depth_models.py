import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from benchmarks.networks import dpt_hybrid
from commands import own_folders, pipeline, spawn
from datasets_on_disk import distance, listing_of, pixels, samples_of, texture, truncate, write_stills
from model_files import write_onnx, write_tiny_dpt
from pipeline.estimators import depth_model
from pipeline.estimators.dpt_processor import DptProcessor
from pipeline.motion import normalise_depth
from servers import as_repository, hub_environment, serve

IMAGES = [texture(0, 120, 80), texture(1, 64, 100), texture(2, 120, 80)]


@pytest.fixture(scope="module")
def original_dpt(tmp_path_factory):
    return write_tiny_dpt(tmp_path_factory.mktemp("dpt"))


@pytest.fixture
def dpt(original_dpt, tmp_path):
    return shutil.copytree(original_dpt, tmp_path / "dpt")


def estimate(folder, images=IMAGES):
    return [depth.numpy() for depth in depth_model(str(folder)).load("cpu")(images)]


def edit_preprocessor(folder, **changes):
    path = folder / "preprocessor_config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if value is not None}))


def test_a_batch_gives_what_transformers_own_pipeline_gives_for_each_image(dpt):
    import transformers

    oracle = transformers.pipeline("depth-estimation", model=str(dpt), device="cpu")
    for image, ours in zip(IMAGES, estimate(dpt), strict=True):
        theirs = oracle(Image.fromarray(image))["predicted_depth"]
        assert ours.shape == image.shape[:2]
        assert np.ptp(ours) > 0
        assert distance(normalise_depth(ours), normalise_depth(theirs)).max() < 0.01


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"size": 80, "resample": 2, "do_normalize": False},
        {"size": {"height": 70, "width": 98}, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.1]},
        {"size": 70, "keep_aspect_ratio": True, "ensure_multiple_of": 14},
    ],
)
def test_our_processor_gives_the_pixels_of_transformers_own(settings):
    from transformers import DPTImageProcessor

    for image in IMAGES:
        ours = DptProcessor(**settings)(torch.tensor(image[None]).permute(0, 3, 1, 2))
        theirs = DPTImageProcessor(**settings)(Image.fromarray(image), return_tensors="pt")
        torch.testing.assert_close(ours.pixel_values, theirs.pixel_values)


def test_settings_that_our_processor_lacks_are_left_to_transformers(tmp_path):
    image = np.full((70, 70, 3), 200, np.uint8)
    assert np.ptp(estimate(write_onnx(tmp_path), [image])[0]) < 1e-5
    edit_preprocessor(tmp_path, do_pad=True, size_divisor=100)
    assert np.ptp(estimate(tmp_path, [image])[0]) > 0.5


def test_a_model_that_keeps_the_aspect_ratio_takes_mixed_shapes(tmp_path):
    from transformers import (
        DepthAnythingConfig,
        DepthAnythingForDepthEstimation,
        Dinov2Config,
        DPTImageProcessor,
    )

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
    backbone = Dinov2Config(**sizes, out_indices=[1, 2, 3, 4], reshape_hidden_states=False)
    config = DepthAnythingConfig(
        backbone_config=backbone, reassemble_hidden_size=16, neck_hidden_sizes=[8] * 4, initializer_range=0.2
    )
    DepthAnythingForDepthEstimation(config).save_pretrained(tmp_path)
    size = {"height": 70, "width": 70}
    DPTImageProcessor(size=size, keep_aspect_ratio=True, ensure_multiple_of=14).save_pretrained(tmp_path)
    for image, depth in zip(IMAGES, estimate(tmp_path), strict=True):
        (alone,) = estimate(tmp_path, [image])
        assert np.ptp(depth) > 0
        assert distance(normalise_depth(depth), normalise_depth(alone)).max() < 0.001


def test_an_onnx_model_gives_what_onnxruntime_gives_on_a_real_photo(shared):
    photo = Image.open(min((shared / "data/DAVIS/JPEGImages/480p/bear").iterdir()))
    session = onnxruntime.InferenceSession(shared / "models/depth-small/model.onnx")
    rgb = np.asarray(photo.resize((384, 384), Image.Resampling.BILINEAR), np.float32) / 255
    direct = session.run(None, {session.get_inputs()[0].name: rgb.transpose(2, 0, 1)[None]})[0].squeeze()
    (ours,) = estimate(shared / "models/depth-small", [np.asarray(photo)])
    theirs = Image.fromarray(direct).resize(photo.size, Image.Resampling.BICUBIC)
    assert distance(normalise_depth(ours), normalise_depth(theirs)).mean() < 0.005


@pytest.mark.parametrize(
    ("kind", "shape"), [("float", "B, 3, h, w"), ("float", "1, 3, 70, 70"), ("float16", "B, 3, h, w")]
)
def test_an_onnx_model_gets_the_size_and_precision_that_it_was_exported_with(kind, shape, tmp_path):
    for image, depth in zip(IMAGES, estimate(write_onnx(tmp_path, kind, shape)), strict=True):
        assert distance(normalise_depth(depth), normalise_depth(image.mean(2))).mean() < 0.03


@pytest.mark.parametrize("shape", ["B, h, w, 3", "B, N, 3, h, w"])
def test_an_onnx_model_of_another_layout_is_explained(shape, stills, tmp_path):
    model = write_onnx(tmp_path, shape=shape)
    pipeline(*own_folders("stills", stills), "--depth-model", model).refused("does not run", "[B, 3, h, w]")


def test_the_legacy_processor_name_is_read(dpt):
    before = estimate(dpt)
    edit_preprocessor(dpt, image_processor_type=None, feature_extractor_type="DPTFeatureExtractor", size=96)
    assert all(map(np.array_equal, estimate(dpt), before))


def test_missing_tensors_are_refused_and_not_left_random(dpt, stills):
    tensors = load_file(dpt / "model.safetensors")
    save_file(
        {name: tensors[name] for name in tensors if not name.startswith("head.")}, dpt / "model.safetensors"
    )
    pipeline(*own_folders("stills", stills), "--depth-model", dpt).refused("lack head.", "--depth-model")


def test_damaged_weights_are_explained(dpt, stills):
    truncate(dpt / "model.safetensors")
    pipeline(*own_folders("stills", stills), "--depth-model", dpt).refused("Cannot load the depth model")


def test_a_model_that_cannot_be_had_stops_the_build_before_any_work(stills):
    command = own_folders("stills", stills)
    pipeline(*command, "--depth-model", "./nowhere").refused("no folder nowhere", "--depth-from")
    pipeline(*command, "--depth-model", stills).refused("needs preprocessor_config.json")
    pipeline(*command, "--depth-model", "nobody/nothing").refused("nobody/nothing", "--depth-model")
    assert not Path("shards").exists()


def test_other_weights_are_other_settings(dpt, stills):
    command = [*own_folders("stills", stills), "--depth-model", dpt]
    pipeline(*command).succeeded("depth by dpt")
    edit_preprocessor(dpt, image_std=[0.2] * 3)
    pipeline(*command).refused("other settings (weights ")


@pytest.mark.slow
def test_the_default_is_dpt_hybrid_and_two_workers_download_it_once(dpt, stills, tmp_path):
    command = [*own_folders("stills", stills), "--shard-size", 4, "--workers", 2, "--device", "cpu"]
    with serve({}) as (address, _):
        refusal = spawn("pipeline", *command, env=hub_environment(address, tmp_path / "empty cache"))
    refusal.refused("Intel/dpt-hybrid-midas", "--depth-model", "--depth-from")

    files = as_repository("Intel/dpt-hybrid-midas", dpt)
    with serve(files) as (address, downloaded):
        spawn("pipeline", *command, env=hub_environment(address, tmp_path / "cache")).succeeded()
    assert sorted(downloaded) == sorted(files)
    assert listing_of("shards/stills")["parts"][0]["origin"]["estimator"]["name"] == "Intel/dpt-hybrid-midas"
    assert pixels(samples_of("shards/stills")["000.jpg"]["depth.png"]).max() == 255


@pytest.mark.slow
def test_the_full_dpt_hybrid_architecture_builds_a_set(tmp_path):
    dpt_hybrid(tmp_path / "full")
    command = own_folders("stills", write_stills(tmp_path, 1))
    pipeline(*command, "--depth-model", tmp_path / "full").succeeded("1 still")
    shutil.rmtree(tmp_path / "full")
