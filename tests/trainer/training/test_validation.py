"""`--val-shards`."""

import json
from pathlib import Path

import pytest
from PIL import Image, ImageOps
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from commands import build_learnable_videos, build_videos, evaluate, fit
from datasets_on_disk import edit_listing, write_videos
from runs import log_of, same_weights, weights_of
from trainer.inference.runner import Runner
from trainer.training.validation import Validation


def scores_in(run):
    return {line["step"]: line["val_J_mean"] for line in log_of(run) if "val_J_mean" in line}


@pytest.mark.parametrize("model", ["depthflow", "tsanet"])
def test_each_checkpoint_gets_evaluates_score_and_training_is_unchanged(model, sets, videos):
    build_learnable_videos(videos).succeeded()
    options = ["--model", model, "--no-freeze-batch-norm", "--steps", 120, "--save-every", 90, "--lr", 5e-3]
    fit(sets / "stills", *options, "--val-shards", "set").succeeded()
    evaluate("--checkpoint", "run", "--shards", "set", "--json", "scores.json").succeeded()
    assert (
        scores_in("run")[90] != scores_in("run")[120] == json.loads(Path("scores.json").read_text())["J_mean"]
    )
    assert [point.step for point in EventAccumulator("run").Reload().Scalars("val/J_mean")] == [90, 120]
    fit(sets / "stills", *options, out="plain").succeeded()
    assert same_weights("run", "plain")


def test_a_checkpoint_that_was_left_unscored_is_scored_once(sets):
    fit(sets / "mixed").succeeded()
    for _ in range(2):
        fit(sets / "mixed", "--val-shards", sets / "held-out").succeeded()
    assert ["val_J_mean" in line for line in log_of("run")] == [False, True]


def test_a_set_that_would_mislead_or_fail_is_refused_before_training(sets, tmp_path):
    build_videos(write_videos(tmp_path / "brief", {"pair": 2}, seed=9)).succeeded()
    edit_listing("set", lambda listing: listing["parts"][0]["origin"].update(protocol=None))
    fit(sets / "mixed", "--val-shards", "set").refused("nothing to score", "davis", "new folder")
    fit(sets / "mixed", "--val-shards", sets / "videos").refused("trained on", "--allow-overlap")
    assert not Path("run").exists()
    fit(sets / "mixed", "--val-shards", sets / "videos", "--allow-overlap").succeeded("trained on")


def test_one_mask_is_enough_to_validate_on(sets, tmp_path):
    own = write_videos(tmp_path / "own", {"clip": 3}, seed=9)
    for frame in (1, 2):
        (own / f"masks/clip/0000{frame}.png").unlink()
    build_videos(own).succeeded()
    fit(sets / "mixed", "--val-shards", "set").succeeded("best.safetensors")
    evaluate("--checkpoint", "run", "--shards", "set", "--json", "scores.json").succeeded("frames: 1;")
    scores = json.loads(Path("scores.json").read_text())
    assert [log_of("run")[-1][f"val_{name}"] for name in ("J_mean", "recall")] == [
        scores["J_mean"],
        scores["recall"],
    ]


@pytest.mark.parametrize(("still_flow", "gets_the_image"), [("image", True), ("stored", False)])
def test_a_network_that_saw_images_for_flow_is_scored_on_them(still_flow, gets_the_image, sets, monkeypatch):
    alike, encode = [], Runner.encode

    def watched(runner, images, flows):
        alike.append(images.equal(flows))
        return encode(runner, images, flows)

    monkeypatch.setattr(Runner, "encode", watched)
    stills = [sets / "stills", "--allow-overlap"]
    fit(sets / "stills", "--still-flow", still_flow, "--val-shards", *stills).succeeded()
    assert set(alike) == {gets_the_image}
    alike.clear()
    evaluate("--checkpoint", "run", "--shards", *stills).succeeded()
    assert set(alike) == {gets_the_image}
    alike.clear()
    evaluate("--checkpoint", "run", "--shards", sets / "held-out").succeeded()
    assert set(alike) == {False}  # videos have real flow


def test_the_best_checkpoint_is_kept_across_a_resume_and_says_where_it_was_chosen(sets, videos, monkeypatch):
    def train(steps, *scores, on=sets / "held-out"):
        with monkeypatch.context() as patch:
            coming = iter(scores)
            patch.setattr(Validation, "score", lambda *_: {"val_JF_mean": next(coming)})
            return fit(sets / "mixed", "--steps", steps, "--save-every", 1, "--val-shards", on)

    train(2, 0.3, 0.6).succeeded("best.safetensors, at step 2")
    at_its_step = weights_of("run")
    train(4, 0.5, 0.6).succeeded("at step 2: JF_mean 0.6000")
    best = load_file("run/best.safetensors")
    assert all(best[name].equal(tensor) for name, tensor in at_its_step.items())
    evaluate("--checkpoint", "run/best.safetensors", "--shards", sets / "held-out").succeeded("optimistic")
    assert "optimistic" not in evaluate("--checkpoint", "run", "--shards", sets / "held-out").text
    build_videos(write_videos(videos / "new", {"other": 3}, seed=7)).succeeded()
    train(5, 0.1, on="set").succeeded("at step 5")  # scores on two sets do not compare


def test_a_finished_run_is_scored_on_another_set_and_keeps_its_earlier_best(sets, videos):
    options = ["--steps", 1, "--lr", 1e-6, "--val-shards"]
    new = write_videos(videos / "new", {"other": 3}, seed=7)
    for file in new.glob("masks/other/*"):
        ImageOps.invert(Image.open(file).convert("L")).save(file)
    build_videos(new, "--mask-encoding", "threshold").succeeded()
    printed, bests = [], []
    for number, held_out in enumerate([sets / "held-out", "set"]):
        evaluated = Path(f"{number}.json")
        outcome = fit(sets / "mixed", *options, held_out)
        evaluate("--checkpoint", "run", "--shards", held_out, "--json", evaluated).succeeded()
        printed.append(f"JF_mean {json.loads(evaluated.read_text())['JF_mean']:.4f}")
        outcome.succeeded(printed[-1])
        bests.append(Path("run/best.safetensors").read_bytes())
    assert printed[0] != printed[1]
    assert Path("run/best-step-1.safetensors").read_bytes() == bests[0] != bests[1]
