"""A run that fills its disk ends in one message."""

import resource

import pytest

from commands import SMALL_NETWORK, spawn


@pytest.mark.slow
def test_a_picture_for_tensorboard_that_does_not_fit_ends_in_one_message(sets):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    options = ["--shards", sets / "mixed", *SMALL_NETWORK, "--steps", 12, "--device", "cpu"]
    outcome = spawn("trainer.fit", *options, preexec_fn=fill).refused("Free some space")
    assert outcome.text.count("error:") == 1
