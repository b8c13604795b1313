"""A run goes on where it stopped, and never into another run's folder."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from commands import SMALL_NETWORK, build_stills, evaluate, finish, fit, running, spawn, wait_for
from datasets_on_disk import hashes_under, truncate
from runs import assert_close_weights, log_of, same_weights, step_of
from trainer.training.learner import Learner

slow = pytest.mark.slow

NETWORKS = {
    "batch norm": [],
    "drop path": ["--backbone", "mit-b0", "--still-flow", "fresh"],
    "tsanet": ["--model", "tsanet"],
    "no average": ["--no-average"],
}


@pytest.mark.parametrize("network", NETWORKS)
def test_more_steps_continue_a_finished_run_to_the_bytes_of_an_unbroken_one(network, sets):
    fit(sets / "mixed", *NETWORKS[network], "--steps", 5, out="unbroken").succeeded()
    fit(sets / "mixed", *NETWORKS[network], "--steps", 2).succeeded()
    fit(sets / "mixed", *NETWORKS[network], "--steps", 5).succeeded("resumed at step 2")
    for name in ("model.safetensors", "resume.safetensors", "config.json", "recipe.toml"):
        assert hashes_under("run")[name] == hashes_under("unbroken")[name]
    assert [line["step"] for line in log_of("run")] == [2, 5]


def test_a_finished_run_stays_as_it_is(sets, run):
    before = hashes_under(shutil.copytree(run, "run"))
    fit(sets / "mixed", "--steps", 12).succeeded("step 12 of 12")
    assert hashes_under("run").items() >= before.items()


def test_a_run_resumes_with_other_workers_and_micro_batch_from_another_address(sets, mixed):
    frozen = ["--model", "tsanet", "--batch-size", 4]
    fit(sets / "mixed", *frozen, "--steps", 6, out="unbroken").succeeded()
    fit(sets / "mixed", *frozen, "--steps", 2, out="here").succeeded()
    shutil.move("here", "run")
    fit(mixed, *frozen, "--steps", 4, "--workers", 2, "--micro-batch", 3, "--save-every", 1).succeeded(
        "resumed"
    )
    parts = ["--shards", sets / "stills", "--weights", "1:3"]
    fit(sets / "videos", *parts, *frozen, "--steps", 6, "--micro-batch", 1).succeeded("resumed at step 4")
    assert_close_weights("run", "unbroken")


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        (["--lr", 0.5, "--seed", 3], "lr 1e-05, not 0.5; seed 0, not 3"),
        (["--batch-size", 4], "batch_size 2, not 4"),
        (["--model", "tsanet"], "model depthflow, not tsanet"),
        (["--size", 96], "size 64, not 96"),
        (["--no-average"], "average True, not False"),
        (["--init", "run"], "other starting weights"),
        (["--steps", 11], "at step 12, past --steps 11"),
    ],
)
def test_another_configuration_is_refused_by_name(options, difference, sets, run):
    before = hashes_under(shutil.copytree(run, "run"))
    fit(sets / "mixed", "--steps", 20, *options).refused(difference, "--out")
    assert hashes_under("run") == before


def test_other_data_is_refused_by_name(sets, run, stills):
    before = hashes_under(shutil.copytree(run, "run"))
    build_stills(stills).succeeded()
    for second, weights, difference in (
        ("set", "1:3", "other data"),
        (sets / "stills", "1:2", "1:3, not 1:2"),
    ):
        fit(sets / "videos", "--shards", second, "--weights", weights, "--steps", 20).refused(difference)
    assert hashes_under("run") == before


@pytest.mark.parametrize(("harm", "message"), [(Path.unlink, "--init run"), (truncate, "is damaged")])
def test_a_checkpoint_that_cannot_be_resumed_is_kept(harm, message, sets, run):
    harm(Path(shutil.copytree(run, "run"), "resume.safetensors"))
    before = hashes_under("run")
    fit(sets / "mixed", "--steps", 20).refused("resume.safetensors", message)
    assert hashes_under("run") == before


def test_a_loss_that_is_not_finite_leaves_the_last_good_checkpoint(sets, monkeypatch):
    fit(sets / "mixed", "--steps", 4, out="good").succeeded()
    learn = Learner.train_step

    def overflow_at_step_6(learner, batch):
        if learner.step == 5:
            learner.network.decoder.predict.weight.data.fill_(1e38)
        return learn(learner, batch)

    monkeypatch.setattr(Learner, "train_step", overflow_at_step_6)
    fit(sets / "mixed", "--steps", 20, "--save-every", 4).refused("not finite by step 8")
    assert same_weights("run", "good")
    evaluate("--checkpoint", "run", "--shards", sets / "held-out").succeeded()


def test_finite_weights_that_overflow_are_not_saved(sets):
    fit(sets / "mixed", "--lr", 1e30, "--save-every", 1).refused("not finite by step 1")
    assert not list(Path("run").glob("*.safetensors"))


STEPS = 90


@pytest.fixture(scope="module")
def command(sets):
    return [
        "--shards",
        sets / "mixed",
        *SMALL_NETWORK,
        "--device",
        "cpu",
        "--steps",
        STEPS,
        "--save-every",
        15,
    ]


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    spawn("trainer.fit", *command, "--out", out).succeeded()
    return out


def assert_whole(run, unbroken):
    assert same_weights(run, unbroken)
    assert not list(Path(run).rglob(".*.draft"))
    steps = [line["step"] for line in log_of(run)]
    assert steps == sorted({*steps, *range(10, STEPS + 1, 10)})
    assert [point.step for point in EventAccumulator(str(run)).Reload().Scalars("train/loss")] == steps


def wait_for_step(process, step):
    wait_for(process, "run/log.jsonl", lambda _: any(line["step"] >= step for line in log_of("run")))


@slow
def test_sigkill_before_between_and_during_saves_changes_no_weight(command, unbroken):
    for step in (10, 20, 45):  # a step is logged just before it is saved
        # The loader's workers outlive this kill by seconds, and must not keep the folder locked.
        with running("trainer.fit", *command, "--workers", 1, "--out", "run") as process:
            wait_for_step(process, step)
            process.kill()
            process.wait()
            with FileLock("run/.lock", timeout=0):
                assert log_of("run")[-1]["step"] < STEPS
    spawn("trainer.fit", *command, "--out", "run").succeeded("resumed")
    assert_whole("run", unbroken)


KILL_AT_RENAME = """
import runpy, signal, sys
def watch(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith({name!r}):
        signal.raise_signal(signal.SIGKILL)
sys.addaudithook(watch)
runpy.run_module("trainer.fit", run_name="__main__")
"""


@slow
@pytest.mark.parametrize("name", ["resume.safetensors", "model.safetensors"])
def test_sigkill_inside_the_last_save_changes_no_weight(name, command, unbroken):
    if name == "resume.safetensors":
        fit(command[1], "--steps", 45).succeeded()
    killed = [
        sys.executable,
        "-c",
        KILL_AT_RENAME.format(name=name),
        *map(str, command),
        "--save-every",
        "99",
    ]
    assert subprocess.run([*killed, "--out", "run"]).returncode == -signal.SIGKILL
    if name == "resume.safetensors":
        fit(command[1], "--steps", 45).succeeded("step 45 of 45")  # saves again, with no step
    fit(command[1], "--steps", STEPS).succeeded("resumed")
    assert same_weights("run", unbroken)
    assert json.loads(Path("run/config.json").read_text())["step"] == STEPS
    assert not list(Path("run").rglob(".*.draft"))


@slow
def test_sigterm_and_ctrl_c_save_first_and_a_second_run_is_kept_out(command, unbroken):
    for blow, step in ((signal.SIGTERM, 10), (signal.SIGINT, 30)):
        with running("trainer.fit", *command, "--save-every", 999, "--workers", 2, "--out", "run") as process:
            wait_for_step(process, step)
            os.killpg(process.pid, signal.SIGSTOP)
            fit(command[1], "--steps", STEPS).refused("Another command is writing")
            os.killpg(process.pid, blow)  # to the loader's workers too, as a terminal or a scheduler sends it
            os.killpg(process.pid, signal.SIGCONT)
            assert finish(process).refused("Saved", "same command").code == 128 + blow
        assert step <= step_of("run") == log_of("run")[-1]["step"] < STEPS
    spawn("trainer.fit", *command, "--out", "run").succeeded("resumed")
    assert_whole("run", unbroken)


def test_a_setting_that_only_one_side_has_is_a_difference(sets):
    Path("mine.toml").write_text("stills_steps = 1")
    for saved, resumed in (([], ["--recipe", "mine.toml"]), (["--recipe", "mine.toml"], [])):
        fit(sets / "mixed", *saved).succeeded()
        fit(sets / "mixed", "--steps", 3, *resumed).refused("stills_steps", "None")
        shutil.rmtree("run")
