"""Warm-up, cosine decay, the ViT's learning rate, weight decay and the soft IoU loss."""

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from commands import EVERY_SETTING, fit
from runs import assert_close_weights, log_of, same_weights, step_of, weights_of
from trainer.training import loop
from trainer.training.losses import segmentation_loss
from trainer.training.recipe import resolve_recipe
from vits import save_vit


@pytest.fixture(autouse=True)
def _a_vit(_in_an_empty_folder):
    save_vit("vit")


def test_the_rate_warms_up_and_then_follows_torchs_cosine():
    recipe = resolve_recipe("quick", {"steps": 1000})
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1)
    oracle = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 1000)
    for step in range(1000):
        assert recipe.lr_factor(step) == pytest.approx(
            (step + 1) / 50 if step < 49 else oracle.get_last_lr()[0]
        )
        optimiser.step()
        oracle.step()
    assert {
        resolve_recipe(name, {}).lr_factor(step) for name in ("depthflow", "tsanet") for step in (0, 999)
    } == {1}


def test_each_rate_and_the_decay_reach_their_own_weights(sets):
    def after_a_step(name, *options):
        fit(sets / "mixed", "--vit", "vit", "--steps", 1, "--no-average", *options, out=name).succeeded()
        return weights_of(name)

    start = after_a_step("start", "--lr", 1e-20, "--vit-lr", 0)
    rates = ["--lr", 0.04, "--vit-lr", 0.004, "--warmup-steps", 4]
    moved, decayed = after_a_step("moved", *rates), after_a_step("decayed", *rates, "--weight-decay", 10)
    assert log_of("moved")[0]["lr"] == 0.01
    # Adam's first step moves each weight by the learning rate.
    for name, rate, decays in (
        ("decoder.predict.weight", 0.01, True),
        ("decoder.predict.bias", 0.01, False),
        ("vit.to_maps.0.weight", 0.01, True),
        ("vit.backbone.blocks.0.mlp.fc1.weight", 0.001, True),
        ("vit.backbone.positions", 0.001, False),
    ):
        assert (moved[name] - start[name]).abs().max() == pytest.approx(rate, rel=0.05)
        torch.testing.assert_close(moved[name] - decayed[name], decays * 10 * rate * start[name])


def test_the_loss_is_cross_entropy_plus_one_minus_each_samples_iou():
    mask, guess = torch.zeros(2, 3, 40, 40, dtype=torch.bool)
    mask[0, :20], guess[0, 10:30], mask[1], guess[1] = True, True, True, True  # the third is empty in both
    margin = 60.0 * guess - 30
    logits, entropy = (
        torch.stack([0 * margin, margin], 1),
        binary_cross_entropy_with_logits(margin, 1.0 * mask),
    )
    assert segmentation_loss(logits, mask, 0) == pytest.approx(entropy)
    assert segmentation_loss(logits, mask, 3) - entropy == pytest.approx(1 - 1 / 3, abs=1e-3)


def test_micro_batches_and_loader_workers_change_nothing(sets):
    options = [*EVERY_SETTING, "--freeze-batch-norm", "--batch-size", 5, "--steps", 4]
    fit(sets / "mixed", *options).succeeded()
    fit(sets / "mixed", *options, "--micro-batch", 2, "--workers", 1, out="pieces").succeeded()
    assert_close_weights("run", "pieces")


@pytest.mark.parametrize("frozen", [[], ["--vit-lr", 0]], ids=["learning", "frozen"])
def test_a_resume_is_exact_and_its_steps_cannot_change(frozen, sets, monkeypatch):
    options = [*EVERY_SETTING, *frozen, "--lr", 1e-3, "--steps", 8, "--save-every", 3]
    fit(sets / "mixed", *options, out="unbroken").succeeded()
    with monkeypatch.context() as patch:
        patch.setattr(loop.Learner, "is_finite", lambda learner, _: learner.step < 6)
        fit(sets / "mixed", *options).refused()
    assert step_of("run") == 3
    fit(sets / "mixed", *options, "--steps", 3).refused("decays over 8 steps")
    fit(sets / "mixed", *options, "--zoom", 2).refused("augment.zoom 1.5, not 2.0")
    fit(sets / "mixed", "--recipe", "run/recipe.toml", "--steps", 8).succeeded("resumed at step 3")
    assert same_weights("run", "unbroken")
    fit(sets / "mixed", *options, "--steps", 12).refused("--init run")
    fit(sets / "mixed", *options, "--init", "run", out="further").succeeded()
