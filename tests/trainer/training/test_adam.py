"""Fused Adam on channels-last weights, saved and restored, against torch's plain one."""

import copy

import torch
from torch import nn

from trainer.models.backbones import MitEncoder
from trainer.training.optimiser import Adam


def test_steps_and_moments_are_plain_adams_across_a_restore():
    torch.manual_seed(0)
    plain = nn.Sequential(
        nn.Conv2d(3, 4, (3, 2)), nn.BatchNorm2d(4), nn.Tanh(), nn.Conv2d(4, 5, 1), nn.Linear(5, 2)
    )
    plain[0].bias.requires_grad_(False)
    ours = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    theirs, adam = torch.optim.Adam(plain.parameters(), lr=0.01), Adam(ours, lr=0.01)
    for batch in torch.randn(4, 2, 3, 6, 6):
        for network in (plain, ours):
            network.zero_grad()
            network(batch).square().mean().backward()
        theirs.step()
        adam.step()
        saved, adam = (
            {name: kept.contiguous() for name, kept in adam.named_state().items()},
            Adam(ours, lr=0.01),
        )
        adam.load_named_state(saved)

    torch.testing.assert_close(ours.state_dict(), plain.state_dict())
    expected = {
        f"adam.{key}/{name}": kept
        for name, weight in plain.named_parameters()
        for key, kept in theirs.state[weight].items()
    }
    torch.testing.assert_close(adam.named_state(), expected)


def test_moments_take_the_checkpoints_names_where_a_library_has_others():
    encoder = MitEncoder("mit-b0")
    for weight in encoder.parameters():
        weight.grad = torch.zeros_like(weight)
    encoder.to(memory_format=torch.channels_last)
    adam = Adam(encoder, lr=0.01)
    adam.step()
    assert {name.partition("/")[2] for name in adam.named_state()} == set(encoder.state_dict()) - {
        "mean",
        "std",
    }
