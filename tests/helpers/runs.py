"""Reads what a training run leaves in its folder."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file

from trainer.training.logger import read_log


def weights_of(run):
    return load_file(Path(run, "model.safetensors"))


def config_of(run):
    return json.loads(Path(run, "config.json").read_text())


def step_of(run):
    return config_of(run)["step"]


def log_of(run):
    return read_log(Path(run))


def same_weights(one, other):
    ours, theirs = weights_of(one), weights_of(other)
    return ours.keys() == theirs.keys() and all(ours[name].equal(theirs[name]) for name in ours)


def assert_close_weights(one, other):
    """Adam's steps hide a gradient's scale, so this compares its running means of the gradients too."""
    torch.testing.assert_close(weights_of(one), weights_of(other), rtol=0, atol=5e-6)
    ours, theirs = (
        torch.cat(
            [
                x.flatten()
                for name, x in load_file(Path(run, "resume.safetensors")).items()
                if "exp_avg/" in name
            ]
        )
        for run in (one, other)
    )
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()
