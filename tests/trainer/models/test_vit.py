"""`--vit`, against transformers' own models."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch.nn.functional import interpolate

from commands import evaluate, fit
from runs import config_of, weights_of
from trainer.checkpoints import published_vit
from trainer.checkpoints.checkpoint import load_checkpoint
from trainer.checkpoints.published_vit import PublishedVit
from trainer.models.backbones import IMAGENET_MEAN, IMAGENET_STD
from trainer.models.vit import Vit
from vits import save_vit

IMAGENET = (IMAGENET_MEAN, IMAGENET_STD)


def loaded(source):
    published = PublishedVit(source)
    vit = Vit(**published.shape().model_dump())
    published.load_into(vit)
    return vit


@pytest.mark.parametrize(
    ("model", "config", "statistics", "side"),
    [
        ("Dinov2Model", {}, IMAGENET, 84),
        ("Dinov2Model", {"use_swiglu_ffn": True}, IMAGENET, 42),
        ("Dinov2ForImageClassification", {}, IMAGENET, 56),
        ("Dinov2WithRegistersModel", {"num_register_tokens": 3}, IMAGENET, 56),
        ("Dinov2WithRegistersModel", {"image_size": 518}, IMAGENET, 168),
        ("Dinov2WithRegistersModel", {"num_register_tokens": 0}, IMAGENET, 98),
        ("ViTModel", {"intermediate_size": 23, "patch_size": 8}, (0.5, 0.5), 80),
    ],
)
def test_tokens_are_those_of_transformers(model, config, statistics, side):
    oracle, picture = save_vit("vit", model, **config).base_model, torch.rand(2, 3, side, side)
    mean, std = (torch.tensor(each).view(-1, 1, 1) for each in statistics)
    options = {"interpolate_pos_encoding": True} if model == "ViTModel" else {}
    ours = loaded("vit")(picture).flatten(2).mT
    theirs = oracle((picture - mean) / std, **options).last_hidden_state[:, -ours.shape[1] :]
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


def test_a_checkpoint_resizes_position_embeddings_as_it_did_in_training(sets):
    """One that does not record antialiasing was trained without, and so are the runs that start from it."""
    save_vit("vit", "Dinov2WithRegistersModel", image_size=140)
    fit(sets / "mixed", "--vit", "vit", "--vit-lr", 0).succeeded()
    picture = torch.rand(1, 3, 56, 56)
    smooth = loaded("vit")
    torch.testing.assert_close(load_checkpoint("run")[0].vit.backbone(picture), smooth(picture))

    config = config_of("run")
    del config["architecture"]["vit_shape"]["antialias"]
    save_file(weights_of("run"), "earlier.safetensors", {"flowshards": json.dumps(config)})
    fit(sets / "mixed", "--init", "earlier.safetensors", "--vit-lr", 0, out="next").succeeded()
    plain = loaded("vit")
    plain.positions.data = interpolate(plain.positions, 4, mode="bicubic")
    assert torch.dist(plain(picture), smooth(picture)) > 0.1
    for checkpoint in ("earlier.safetensors", "next"):
        torch.testing.assert_close(load_checkpoint(checkpoint)[0].vit.backbone(picture), plain(picture))


def test_the_names_in_a_checkpoint_do_not_drift_with_timm():
    save_vit("vit", num_hidden_layers=1)
    layers = ["norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"]
    layers = ["patches", "norm", *(f"blocks.0.{layer}" for layer in layers)]
    assert set(loaded("vit").state_dict()) == {
        *(f"{layer}.{tensor}" for layer in layers for tensor in ("weight", "bias")),
        *["mean", "std", "tokens", "positions", "blocks.0.ls1.gamma", "blocks.0.ls2.gamma"],
    }


def test_a_models_own_normalisation_is_used():
    save_vit("vit")
    Path("vit/preprocessor_config.json").write_text('{"image_mean": [0, 0.25, 0.5], "image_std": [1, 2, 4]}')
    vit = loaded("vit")
    assert (vit.mean.flatten().tolist(), vit.std.flatten().tolist()) == ([0, 0.25, 0.5], [1, 2, 4])


@pytest.mark.parametrize(("model", "size"), [("depthflow", 72), ("tsanet", 64)])
def test_a_checkpoint_holds_its_vit_and_not_the_path_to_it(model, size, sets, tmp_path):
    save_vit(folder := tmp_path / "private/dino")
    fit(sets / "mixed", "--model", model, "--size", size, "--vit", folder).succeeded()
    assert b"private" not in Path("run/model.safetensors").read_bytes()
    pretrained = loaded(str(folder)).positions
    shutil.rmtree(folder)
    assert 0 < (load_checkpoint("run")[0].vit.backbone.positions - pretrained).abs().max() < 1e-4
    evaluate("--checkpoint", "run", "--shards", sets / "held-out").succeeded()
    fit(sets / "mixed", "--init", "run", out="next").succeeded("vit dino")
    assert weights_of("next").keys() == weights_of("run").keys()
    fit(sets / "mixed", "--init", "run", "--no-vit", out="other").refused("vit dino, not None")


def test_quick_takes_dinov2_from_the_hub_once_and_no_vit_leaves_it_out(sets, monkeypatch):
    fit(sets / "mixed", "--vit", "facebook/absent").refused("facebook/absent", "hub", "--no-vit")
    fit(sets / "mixed", "--recipe", "quick", "--no-vit", out="plain").succeeded("lr_decay cosine")
    assert not [name for name in weights_of("plain") if name.startswith("vit")]
    save_vit("cached")
    asked = []

    def fetch(_, names, __):
        asked.append(names[0])
        return next(filter(Path.exists, (Path("cached", name) for name in names)))

    monkeypatch.setattr(published_vit, "fetch_from_hub", fetch)
    fit(sets / "mixed", "--recipe", "quick").succeeded()
    assert sorted(asked) == ["config.json", "model.safetensors", "preprocessor_config.json"]
    assert config_of("run")["architecture"]["vit"] == "facebook/dinov2-small"
    monkeypatch.delattr(published_vit, "fetch_from_hub")
    fit(sets / "mixed", "--recipe", "quick").succeeded("resumed at step 2")


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "facebook/dinov2-small", "deit_tiny_patch16_224"])
def test_a_plain_vit_as_a_backbone_is_pointed_to_vit(name, sets):
    fit(sets / "mixed", "--backbone", name).refused("plain ViT", "--vit")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"model_type": "resnet"}, "model_type resnet"),
        ({"num_hidden_layers": 3}, "does not hold the ViT"),
        ({"image_size": 70}, "does not hold the ViT"),
        ({"patch_size": [14, 7]}, "square patches"),
        ({"num_hidden_layers": 10**6}, "depth"),
        ({"hidden_size": "wide"}, "not JSON as transformers saves it"),
    ],
)
def test_a_folder_that_does_not_fit_is_named(change, said, sets):
    save_vit("vit")
    config = Path("vit/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    fit(sets / "mixed", "--vit", "vit").refused(said)
    assert not Path("run").exists()


def test_a_missing_folder_and_other_weights_on_resuming_are_named(sets):
    fit(sets / "mixed", "--vit", "./absent").refused("not a folder")
    save_vit("vit")
    fit(sets / "mixed", "--vit", "vit").succeeded()
    save_vit("vit", seed=1)
    fit(sets / "mixed", "--vit", "vit").refused("other starting weights")
