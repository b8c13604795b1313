"""Loading a checkpoint, and scoring it on a set."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from commands import build_learnable_videos, build_stills, build_videos, evaluate, fit, own_folders, pipeline
from datasets_on_disk import hashes_under, save, truncate, write_videos


def scores(*arguments):
    evaluate(*arguments, "--json", "scores.json").succeeded()
    return json.loads(Path("scores.json").read_text()) | {"frames_per_second": None}


def test_what_stills_teach_carries_to_new_videos_and_saved_masks_score_the_same(learnt, videos):
    build_learnable_videos(videos, out="shards/videos").succeeded()
    direct = scores("--checkpoint", learnt, "--shards", "shards/videos", "--out", "masks")
    assert 0.4 < direct["J_mean"] < 1  # marking every pixel scores 0.11
    assert (direct["frames"], list(direct["videos"])) == (7, ["swim", "walk"])
    assert scores("--predictions", "masks", "--truth", videos / "masks") == direct


def test_the_weights_file_is_a_whole_checkpoint(sets, run):
    shutil.copy(run / "model.safetensors", "alone.safetensors")
    options = ["--shards", sets / "held-out", "--all-frames"]
    assert scores("--checkpoint", "alone.safetensors", *options) == scores("--checkpoint", run, *options)


def test_training_videos_are_known_by_content_and_refused(sets, run, tmp_path):
    for folder in ("images", "masks"):
        shutil.copytree(sets / "training" / folder / "short", tmp_path / folder / "renamed")
    build_videos(tmp_path).succeeded()
    evaluate("--checkpoint", run, "--shards", "set").refused("trained on", "renamed", "--allow-overlap")
    evaluate("--checkpoint", run, "--shards", "set", "--allow-overlap").succeeded("trained on", "renamed")
    evaluate("--checkpoint", run, "--shards", sets / "stills").refused("trained on")


def test_other_videos_under_a_training_name_are_scored(sets, run, tmp_path):
    for folder in ("images", "masks"):
        shutil.copytree(sets / "other" / folder / "one", tmp_path / folder / "short")
    build_videos(tmp_path).succeeded()
    assert scores("--checkpoint", run, "--shards", "set")["notes"] == []


def test_flow_from_another_estimator_is_pointed_out(sets, run):
    pipeline(*own_folders("videos", sets / "other"), "--flow-from", sets / "other/images").succeeded()
    evaluate("--checkpoint", run, "--shards", "shards/videos").succeeded(
        "given flow pictures, but training had"
    )


def test_saving_masks_overwrites_none(sets, run):
    before = hashes_under(shutil.copytree(sets / "other/masks", "truth"))
    evaluate("--checkpoint", run, "--shards", sets / "held-out", "--out", "truth").refused("not empty")
    assert hashes_under("truth") == before


def rewrite(path, drop=None, **changes):
    with safe_open(path, "pt") as stored:
        config = json.loads(stored.metadata()["flowshards"]) | changes
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items() if name != drop}
    save_file(tensors, path, {"flowshards": json.dumps(config)})


ELSEWHERE = {"model": "depthflow", "backbone": "hf-hub:somebody/something", "size": 64, "width": 8}
DAMAGE = {
    "There is no checkpoint": Path.unlink,
    "is damaged": truncate,
    "not written by `trainer.fit`": lambda path: save_file({}, path),
    "format 2": lambda path: rewrite(path, format=2),
    "decoder.predict.bias": lambda path: rewrite(path, drop="decoder.predict.bias"),
    "Unknown backbone": lambda path: rewrite(path, architecture=ELSEWHERE),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_checkpoint_that_is_not_whole_is_refused(message, sets, run):
    DAMAGE[message](Path(shutil.copytree(run, "copy"), "model.safetensors"))
    evaluate("--checkpoint", "copy", "--shards", sets / "held-out").refused(message)


def test_the_two_ways_of_scoring_do_not_mix(run):
    evaluate("--checkpoint", run, "--truth", "masks").refused("--checkpoint with --shards")


def test_training_images_are_known_in_any_build_but_a_shared_blank_one_is_no_overlap(
    stills, videos, tmp_path
):
    others = write_videos(tmp_path / "others", {"new": 4}, seed=300)
    for file in (videos / "images/walk/00000.jpg", others / "images/new/00000.jpg"):
        save(np.zeros((64, 96, 3), np.uint8), file)
    build_stills(stills, out="stills").succeeded()
    build_videos(videos, out="videos").succeeded()
    fit("stills", "--shards", "videos").succeeded()
    fit("videos", "--init", "run", out="later").succeeded()

    build_stills(stills, "--seed", 1, "--shard-size", 2, out="reseeded").succeeded()
    for file in videos.glob("*/walk/00003.*"):
        file.unlink()
    shutil.rmtree(videos / "images/swim")
    build_videos(videos, out="shorter").succeeded()
    build_videos(others, out="unseen").succeeded()
    for run in ("run", "later"):
        evaluate("--checkpoint", run, "--shards", "reseeded").refused("trained on", ".jpg and more")
        evaluate("--checkpoint", run, "--shards", "shorter").refused("trained on", "walk")
        evaluate("--checkpoint", run, "--shards", "unseen").succeeded()
