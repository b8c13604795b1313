"""Scoring what `predict` wrote, and the mark on refined scores."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

from commands import evaluate, in_process
from datasets_on_disk import write_depth_of_masks
from sams import save_tiny_sam
from score_files import results


@pytest.fixture(scope="module")
def refining(tmp_path_factory):
    return ["--refine", "--sam-model", save_tiny_sam(tmp_path_factory.mktemp("sam")), "--sam-size", 64]


def predict(*arguments, out="out"):
    in_process("trainer.predict", *arguments, "--device", "cpu", "--out", out).succeeded()


def j_of(mask, truth):
    return jaccard_score(*(np.ravel(Image.open(file)) > 0 for file in (truth, mask)))


@pytest.mark.parametrize(
    ("given", "truth", "masks", "frames"),
    [
        ("", "", "out/{video}/masks/{frame}.png", 7),
        ("walk", "walk", "out/masks/{frame}.png", 4),
    ],
    ids=["several", "one"],
)
def test_predicts_folder_of_videos_is_scored_as_it_is(given, truth, masks, frames, learnt, videos):
    predict(
        "--checkpoint",
        learnt,
        videos / "images" / given,
        "--depth-from",
        write_depth_of_masks(videos) / given,
        "--soft",
        "--cutout",
    )
    _, scores, rows, _ = results("--predictions", "out", "--truth", videos / "masks" / truth)
    expected = [
        j_of(masks.format_map(row), videos / "masks/{video}/{frame}.png".format_map(row)) for row in rows
    ]
    assert [float(row["J"]) for row in rows] == pytest.approx(expected, abs=1e-6)
    assert len(set(expected)) == frames and not scores["refined"]


def test_a_lone_video_is_scored_against_its_folder_of_the_truth_and_by_its_soft_maps(learnt, videos):
    shutil.rmtree(videos / "masks/swim")
    predict(
        "--checkpoint",
        learnt,
        videos / "images/walk",
        "--depth-from",
        write_depth_of_masks(videos) / "walk",
        "--soft",
    )
    truth = ["--truth", videos / "masks", "--protocol", "vsod"]
    whole, soft, masks = (results("--predictions", at, *truth)[1] for at in ("out", "out/soft", "out/masks"))
    assert whole == soft != masks and list(whole["videos"]) == ["walk"]


@pytest.mark.parametrize("one_by_one", [False, True])
def test_predicts_folder_of_photos_is_scored_as_it_is(one_by_one, learnt, stills):
    photos = sorted(stills.glob("images/*")) if one_by_one else [stills / "images"]
    predict("--checkpoint", learnt, *photos, "--stills", "--depth-from", stills / "depth", "--cutout")
    _, scores, rows, _ = results("--predictions", "out", "--truth", stills / "masks")
    written = sorted(Path("out").rglob("masks/*.png"))
    expected = [j_of(mask, stills / "masks" / mask.name) for mask in written]
    assert [float(row["J"]) for row in rows] == pytest.approx(expected, abs=1e-6)
    assert scores["frames"] == len(set(expected)) == 7


@pytest.mark.slow
def test_refined_masks_are_marked_frame_by_frame_wherever_they_are_copied(refining, videos):
    predict("--masks-from", videos / "masks", videos / "images", *refining)
    text, scores, rows, page = results("--predictions", "out", "--truth", videos / "masks")
    assert scores["refined"] and "refined by SAM 2" in text and "mark" in page.tags
    assert {row["refined"] for row in rows} == {"1"}
    shutil.copytree(videos / "masks", "some")
    shutil.copy("out/walk/masks/00002.png", "some/walk")
    _, scores, rows, _ = results("--predictions", "some", "--truth", videos / "masks")
    assert scores["refined"]
    assert [(row["video"], row["frame"]) for row in rows if row["refined"] == "1"] == [("walk", "00002")]


@pytest.mark.slow
def test_a_refined_checkpoint_is_marked_everywhere_and_so_are_its_saved_masks(refining, run, sets):
    given = ["--checkpoint", run, "--shards", sets / "held-out"]
    text, scores, rows, page = results(*given)
    assert "refined" not in text + page.text and not scores["refined"]
    assert {row["refined"] for row in rows} == {"0"}

    text, scores, rows, page = results(*given, *refining, "--out", "saved")
    assert scores["refined"] and {row["refined"] for row in rows} == {"1"}
    for said in (text, page.text):
        assert "refined by SAM 2" in said and "not comparable" in said
    saved = results(
        "--predictions", "saved", "--truth", sets / "other/masks", "--protocol", scores["protocol"]
    )[1]
    assert saved["refined"] and saved["videos"] == scores["videos"]
    evaluate(*given, "--shards", sets / "held-out", *refining).succeeded("held-out-2 (refined)")
