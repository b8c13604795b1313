"""Recipes and `--init`."""

import tomllib
from pathlib import Path

import pytest
from torch.testing import assert_close

from commands import evaluate, fit, in_process
from runs import config_of, same_weights, weights_of
from trainer.data.stream import TrainingStream
from trainer.training.recipe import Inherited, resolve_recipe


def test_the_defaults_are_depthflows():
    recipe = resolve_recipe(None, {})
    assert (recipe.backbone, recipe.pretrained, recipe.size, recipe.width) == ("mit-b2", True, [512], 256)
    assert (recipe.steps, recipe.batch_size, recipe.lr, recipe.still_flow) == (64_000, 16, 1e-5, "stored")
    assert resolve_recipe("depthflow-pretrain", {}) == recipe.model_copy(update={"steps": 128_000})


def test_tsanets_defaults_are_its_papers():
    recipe = resolve_recipe(None, {"model": "tsanet"})
    assert recipe == resolve_recipe("tsanet", {})
    assert (recipe.backbone, recipe.taf, recipe.sad) == ("resnet101.tv_in1k", True, True)
    assert (recipe.size, recipe.architecture.size) == ([384, 448, 480, 512], 512)
    assert (recipe.batch_size, recipe.lr, recipe.freeze_batch_norm) == (4, 1e-5, True)
    assert (recipe.schedule, recipe.turn_steps) == ("joint", 128)


def test_a_flag_beats_the_recipe_and_the_recipe_beats_the_default(sets):
    Path("mine.TOML").touch()
    fit(sets / "mixed", "--recipe", "mine.TOML").refused("is empty")
    Path("mine.TOML").write_bytes(b"\xef\xbb\xbflr = 0.5\r\n\r\nseed = 7\r\n")
    fit(sets / "mixed", "--recipe", "mine.TOML", "--lr", 0.002).succeeded("lr 0.002", "seed 7", " 75% stills")
    recipe = config_of("run")["recipe"]
    assert (recipe["lr"], recipe["seed"], recipe["window"], recipe["size"]) == (0.002, 7, 32, 64)


def test_the_saved_recipe_repeats_the_run(sets):
    fit(sets / "mixed", "--model", "tsanet", "--no-sad", "--schedule", "sequential", "--lr", 3e-5).succeeded()
    assert tomllib.loads(Path("run/recipe.toml").read_text()) == config_of("run")["recipe"]
    again = ["--shards", sets / "mixed", "--recipe", "run/recipe.toml", "--device", "cpu", "--out", "again"]
    in_process("trainer.fit", *again).succeeded()
    assert same_weights("run", "again")


@pytest.fixture
def steps_taken(monkeypatch):
    """Each step's size, and how many of its samples are stills."""
    taken, batch = [], TrainingStream.batch

    def record(stream, step, share, **options):
        loaded = batch(stream, step, share, **options)
        parts = [stream.located[stream.order[step * len(share) + row].part].part for row in share]
        taken.append({"size": loaded.image.shape[-1], "stills": sum(part.kind == "stills" for part in parts)})
        return loaded

    monkeypatch.setattr(TrainingStream, "batch", record)
    return taken


def test_joint_training_takes_turns_at_several_sizes_with_frozen_statistics(sets, steps_taken):
    settings = 'backbone = "test_resnet"\npretrained = false\nwidth = 8\nsize = [64, 96]\nturn_steps = 3\n'
    Path("small.toml").write_text(f'model = "tsanet"\n{settings}steps = 10\nbatch_size = 2\n')
    in_process(
        "trainer.fit", "--shards", sets / "mixed", "--recipe", "small.toml", "--out", "run"
    ).succeeded()
    assert [step["stills"] for step in steps_taken] == [0, 0, 0, 2, 2, 2, 0, 0, 0, 2]
    assert {step["size"] for step in steps_taken} == {64, 96}
    assert config_of("run")["architecture"]["size"] == 96
    means = [tensor for name, tensor in weights_of("run").items() if name.endswith("running_mean")]
    assert means and not any(tensor.any() for tensor in means)
    evaluate("--checkpoint", "run", "--shards", sets / "held-out").succeeded("J&F")


def test_sequential_training_switches_halfway_and_more_steps_do_not_move_the_switch(sets, steps_taken):
    for steps in (4, 8):
        fit(sets / "mixed", "--schedule", "sequential", "--steps", steps).succeeded("stills_steps 2")
    assert [step["stills"] for step in steps_taken] == [2, 2, 0, 0, 0, 0, 0, 0]


def test_init_takes_a_checkpoints_network_and_weights_and_remembers_its_data(sets):
    fit(sets / "videos", "--model", "tsanet", "--no-taf", "--lr", 0.01, out="first").succeeded()
    second = ["--shards", sets / "stills", "--init", "first", "--size", 96, "--lr", 1e-7, "--out", "second"]
    for steps in (1, 2):
        in_process("trainer.fit", *second, "--steps", steps).succeeded("model tsanet", "taf False", "width 8")
    assert_close(weights_of("second"), weights_of("first"), rtol=0, atol=1e-6)
    assert not same_weights("second", "first")
    fit(sets / "stills", "--init", "second/model.safetensors", out="third").succeeded()
    evaluate("--checkpoint", "third", "--shards", sets / "videos").refused("trained on", "long")


@pytest.fixture(scope="module")
def tuned(sets, tmp_path_factory):
    """A run whose size, loss and augmentation are not the defaults."""
    folder = tmp_path_factory.mktemp("tuned")
    fit(
        sets / "videos", "--size", 72, "--iou-loss", 2, "--flips", "none", "--zoom", 1.5, out=folder
    ).succeeded()
    return folder


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], (72, 2, "none", 1.5)),
        (["--recipe", "finetune"], (72, 2, "none", 1.5)),
        (["--flips", "vertical", "--iou-loss", 0], (72, 0, "vertical", 1.5)),
        (["--recipe", "quick"], (448, 1, "horizontal", 1)),
        (["--recipe", "tsanet", "--size", 64], (64, 0, "both", 1)),
    ],
)
def test_init_keeps_its_network_over_any_recipe_and_its_settings_under_one(options, expected, tuned, sets):
    command = ["--shards", sets / "stills", "--init", tuned, "--steps", 1, "--batch-size", 2, "--out", "run"]
    for _ in range(2):
        in_process("trainer.fit", *command, *options).succeeded()
    recipe = config_of("run")["recipe"]
    assert (recipe["size"], recipe["iou_loss"], *map(recipe["augment"].get, ("flips", "zoom"))) == expected
    assert config_of("run")["architecture"] == config_of(tuned)["architecture"] | {"size": expected[0]}


def test_a_recipe_changes_only_the_augmentation_that_it_gives_and_the_image_stays_a_stills_flow():
    Path("mine.toml").write_text("augment.zoom = 2")
    for trained, tuned in (("image", "image"), ("fresh", "stored")):
        first = resolve_recipe("quick", {"still_flow": trained})
        recipe = resolve_recipe("mine.toml", {}, Inherited(first, first.model_dump()))
        assert (recipe.augment.flips, recipe.augment.zoom, recipe.still_flow) == ("horizontal", 2, tuned)


def test_the_papers_stages_train_alike_from_any_checkpoint():
    first = resolve_recipe("depthflow-pretrain", {})
    others = {"zoom": 2, "shift": 0.1, "colour_jitter": 0.1, "turn_flow": 9, "still_flow": "image"}
    other = resolve_recipe("quick", others)
    assert resolve_recipe(None, {}, Inherited(first, first.model_dump())) == resolve_recipe(None, {})
    for name in ("depthflow-pretrain", "depthflow", "tsanet"):
        papers = resolve_recipe(name, {})
        assert resolve_recipe(name, {}, Inherited(papers, other.model_dump())) == papers


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--init", "{run}", "--width", 16], "--init has width 8, not 16"),
        (["--init", "{run}", "--model", "tsanet"], "--init has model depthflow, not tsanet. Leave"),
        (["--init", "{run}", "--backbone-weights", "x"], "contradict"),
        (["--init", "nowhere"], "no checkpoint nowhere"),
        (["--no-taf"], "depthflow has no taf"),
        (["--model", "depthflow-pretrain"], "depthflow or tsanet"),
        (["--schedule", "sequential"], "holds only stills"),
    ],
)
def test_settings_that_do_not_go_together_are_explained(options, message, sets, run):
    fit(sets / "stills", *(str(option).format(run=run) for option in options)).refused(message)
    assert not Path("run").exists()


def test_a_backbone_of_one_size_is_refused_for_several(sets):
    options = ["--model", "tsanet", "--backbone", "swin_tiny_patch4_window7_224"]
    in_process("trainer.fit", "--shards", sets / "mixed", *options).refused("one input size", "--size")
