"""Training on several real processes, under torchrun."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from commands import (
    EVERY_SETTING,
    build_learnable_videos,
    build_stills,
    evaluate,
    finish,
    fit,
    wait_for,
)
from datasets_on_disk import flip_a_byte, write_videos
from runs import assert_close_weights, log_of, same_weights, step_of
from vits import save_vit

pytestmark = pytest.mark.slow


def to_the_end(launched):
    with launched as process:
        return finish(process)


@pytest.mark.parametrize("more", [[], EVERY_SETTING], ids=["the paper's recipe", "every setting"])
def test_two_ranks_of_two_workers_on_one_shard_reach_the_weights_of_one_process(more, torchrun, stills):
    build_stills(stills).succeeded("7 stills")
    options = ["--model", "tsanet", "--batch-size", 5, "--steps", 6]  # shares of 2 and 3
    save_vit("vit")
    options += more
    fit("set", *options, out="alone").succeeded()
    text = (
        to_the_end(torchrun("set", *options, "--workers", 2, "--micro-batch", 2))
        .succeeded("2 processes")
        .text
    )
    assert text.count("Recipe:") == 1
    assert_close_weights("run", "alone")
    for curve in ("step", "loss", "iou"):
        assert log_of("run")[-1][curve] == pytest.approx(log_of("alone")[-1][curve], rel=1e-3)


def test_a_run_moves_from_one_process_to_two_machines_that_share_no_folder(torchrun, sets, mixed):
    options = ["--freeze-batch-norm", "--batch-size", 4]
    fit(sets / "mixed", *options, "--steps", 8, out="alone").succeeded()
    fit(sets / "mixed", *options, "--steps", 3).succeeded()
    Path("far").mkdir()
    nodes = ["--nnodes", 2, "--nproc-per-node", 1, "--node-rank"]
    with (
        torchrun(sets / "mixed", *options, "--steps", 6, layout=[*nodes, 0]) as first,
        torchrun(mixed, *options, "--steps", 6, layout=[*nodes, 1], cwd="far") as second,
    ):
        # Only the status: torchrun prints a traceback if the first machine closes its store too soon.
        status, text = finish(second)
        assert status == 0, text
        finish(first).succeeded("resumed at step 3")
    assert not any(Path("far").iterdir())
    fit(sets / "mixed", *options, "--steps", 8).succeeded("resumed at step 6")
    assert_close_weights("run", "alone")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_thread_of_gloo_is_left_to_abort_a_finished_process(torchrun, sets):
    Path("watched.py").write_text(
        "import pathlib, trainer.fit\n"
        "trainer.fit.main(standalone_mode=False)\n"
        "print('threads:', *(f.read_text().strip() for f in pathlib.Path('/proc/self/task').glob('*/comm')))"
    )
    text = to_the_end(torchrun(sets / "mixed", "--steps", 2, module="watched")).succeeded().text
    assert text.count("threads:") == 2
    assert "gloo_runloop" not in text


def test_sigterm_saves_and_two_processes_resume_exactly(torchrun, sets):
    options = ["--steps", 60, "--batch-size", 4]
    to_the_end(torchrun(sets / "mixed", *options)).succeeded()
    shutil.move("run", "unbroken")
    with torchrun(sets / "mixed", *options) as process:
        wait_for(process, "run/log.jsonl", lambda log: log.stat().st_size)
        process.terminate()
        assert "Run the same command again" in finish(process).text
    assert 10 <= step_of("run") < 60
    to_the_end(torchrun(sets / "mixed", *options)).succeeded("resumed")
    assert same_weights("run", "unbroken")


@pytest.mark.parametrize("videos", [{"only": 4}, {"a": 3, "b": 5, "c": 4}], ids=["one video", "three videos"])
def test_validation_gives_the_scores_of_one_process(videos, torchrun, sets, tmp_path):
    build_learnable_videos(write_videos(tmp_path / "new", videos, seed=70)).succeeded()
    options = ["--steps", 80, "--batch-size", 8, "--lr", 3e-3, "--val-shards", "set"]
    to_the_end(torchrun(sets / "stills", *options)).succeeded()
    evaluate("--checkpoint", "run", "--shards", "set", "--json", "scores.json").succeeded()
    scores = json.loads(Path("scores.json").read_text())
    assert 0.2 < scores["J_mean"] < 1
    expected = {
        f"val_{name}": scores[name] for name in ("J_mean", "F_mean", "JF_mean", "precision", "recall")
    }
    assert log_of("run")[-1] == pytest.approx({"step": 80, **expected}, abs=1e-4)


def test_damage_that_one_process_meets_stops_both_and_is_named(torchrun, mixed):
    shard = next(mixed.glob("stills/00001-*.tar"))
    (entry, *_) = json.loads(next(mixed.glob("stills/00001-*.json")).read_text())["samples"]
    flip_a_byte(shard, entry["members"]["image.jpg"][0] + 900)
    outcome = to_the_end(torchrun(mixed, "--steps", 20))
    assert outcome.code and f"{shard.name} is damaged" in outcome.text
    assert "[rank" not in outcome.text  # the mark of our processes' tracebacks; torchrun prints its own
