"""The benchmarks run and compare. Nothing here depends on how long they take."""

from pathlib import Path

import pytest
import torch

from benchmarks import scores
from benchmarks.baselines import direct_sad
from commands import in_process, spawn
from trainer.models.sad import Sad


@pytest.mark.slow
def test_composed_scenes_stand_in_for_real_data():
    outcome = spawn("benchmarks", "scores", "--device", "cpu", cwd=Path(__file__).parents[1])
    assert outcome.succeeded("composed scenes").text.count(" times\n") == 2


@pytest.mark.slow
def test_outputs_that_disagree_fail_the_run(monkeypatch):
    monkeypatch.setattr(scores, "contour_accuracy", lambda *masks: 0.5)
    in_process("benchmarks.__main__", "scores", "--device", "cpu").refused("disagree")


def test_the_baselines_decoder_is_the_same_function():
    torch.manual_seed(0)
    ours = Sad(channels=[3, 4], width=8)
    features = [torch.randn(2, 3, 8, 12), torch.randn(2, 4, 4, 6)]
    torch.testing.assert_close(direct_sad(ours, features, (13, 20)), ours(features, (13, 20)))
