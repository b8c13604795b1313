"""A run that fills its disk ends in one message."""

import resource
from pathlib import Path

import pytest

from commands import SMALL_NETWORK, spawn

# Python's exit may cut short another thread's traceback, and so hide it.
LINGERING_FIT = """
import atexit, runpy, time
atexit.register(time.sleep, 0.5)
runpy.run_module("trainer.fit", run_name="__main__")
"""


@pytest.mark.slow
def test_a_picture_for_tensorboard_that_does_not_fit_ends_in_one_message(sets):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    Path("lingering_fit.py").write_text(LINGERING_FIT)
    options = ["--shards", sets / "mixed", *SMALL_NETWORK, "--steps", 12, "--device", "cpu"]
    outcome = spawn("lingering_fit", *options, preexec_fn=fill).refused("Free some space")
    assert outcome.text.count("error:") == 1
