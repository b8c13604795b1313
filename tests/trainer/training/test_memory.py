"""Memory in training: flat over a long run, bounded by `--micro-batch`, and explained when it runs out."""

import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from commands import SMALL_NETWORK, finish, fit, running, wait_for
from runs import assert_close_weights, log_of


def test_micro_batches_add_up_to_the_whole_batch(sets):
    options = ["--freeze-batch-norm", "--batch-size", 5, "--steps", 3]
    fit(sets / "mixed", *options, out="whole").succeeded()
    fit(sets / "mixed", *options, "--micro-batch", 2).succeeded()
    assert_close_weights("run", "whole")
    assert log_of("run")[0]["loss"] == pytest.approx(log_of("whole")[0]["loss"])


@pytest.mark.slow
@pytest.mark.skipif(not psutil.LINUX, reason="the limit is Linux's")
def test_out_of_memory_names_the_setting_whose_lowering_helps(sets, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=800 * 10**6))
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=0))
    large = ["--size", 512, "--batch-size", 16, "--steps", 1]
    fit(sets / "mixed", *large).refused("Out of memory", "--micro-batch from 16")
    fit(sets / "mixed", *large, "--micro-batch", 1).succeeded()
    fit(sets / "mixed", "--size", 4096, "--micro-batch", 1, out="huge").refused("Out of memory", "--size")


@pytest.mark.slow
def test_memory_stays_flat_through_passes_saves_and_validations(sets):
    options = ["--steps", 500, "--save-every", 20, "--val-shards", sets / "held-out", "--device", "cpu"]
    resident = {}
    with running(
        "trainer.fit", "--shards", sets / "mixed", *SMALL_NETWORK, *options, "--out", "run"
    ) as process:
        wait_for(process, "run/log.jsonl", lambda log: log.stat().st_size)
        while (step := log_of("run")[-1]["step"]) < 500 and process.poll() is None:
            resident.setdefault(step // 100, []).append(psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.05)
        finish(process).succeeded()
    assert Path("run/model.safetensors").stat().st_size > 3 * 10**6  # a copy leaked at each save would show
    assert min(resident[4]) < max(resident[1]) + 20 * 10**6
