import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import binary_dilation, gaussian_filter

from commands import evaluate
from datasets_on_disk import box, save
from trainer.scores.measures import contour_accuracy, over_video, region_similarity

COLUMNS = ["J_mean", "J_recall", "J_decay", "F_mean", "F_recall", "F_decay"]


def score(predictions, truth, *options):
    folders = ["--predictions", predictions, "--truth", truth]
    evaluate(*folders, "--protocol", "davis", "--json", "scores.json", *options).succeeded()
    return json.loads(Path("scores.json").read_text())


@pytest.mark.slow
def test_the_davis_protocol_gives_the_reference_scores(shared):
    scores = score(shared / "reference/davis-scores/tsanet", shared / "reference/davis-scores/truth")
    expected = [0.8664, 0.9560, 0.0353, 0.8823, 0.9422, 0.0334]
    assert [scores[name] for name in COLUMNS] == pytest.approx(expected, abs=0.0002)


@pytest.mark.slow
def test_all_frames_give_the_scores_that_tsanets_authors_published(shared):
    folder = shared / "reference/davis-scores"
    scores = score(folder / "tsanet", folder / "truth", "--all-frames")
    expected = [0.8659, 0.9569, 0.0332, 0.8825, 0.9433, 0.0326]
    assert [scores[name] for name in COLUMNS] == pytest.approx(expected, abs=0.0002)
    # For single videos the published J is up to 0.004 off the released masks', so plain counting decides.
    overlaps = []
    for file in (folder / "truth/bmx-trees").iterdir():
        truth, ours = (
            np.asarray(Image.open(at)) > 0 for at in (file, folder / "tsanet/bmx-trees" / file.name)
        )
        overlaps.append((truth & ours).sum() / (truth | ours).sum())
    assert scores["videos"]["bmx-trees"]["J_mean"] == pytest.approx(np.mean(overlaps))


def f_by_dilation(predicted, truth):
    def boundary(mask):
        edge = np.zeros_like(mask)
        edge[:, :-1] |= mask[:, :-1] != mask[:, 1:]
        edge[:-1] |= mask[:-1] != mask[1:]
        edge[:-1, :-1] |= mask[:-1, :-1] != mask[1:, 1:]
        return edge

    radius = math.ceil(0.008 * math.hypot(*truth.shape))
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    disc, ours, theirs = x**2 + y**2 <= radius**2, boundary(predicted), boundary(truth)
    precision, recall = binary_dilation(theirs, disc)[ours].mean(), binary_dilation(ours, disc)[theirs].mean()
    return 2 * precision * recall / (precision + recall)


@given(st.integers(0, 10**6), st.integers(40, 200), st.integers(40, 500))
def test_f_equals_dilating_each_boundary_with_a_disc(seed, height, width):
    one, other = (
        gaussian_filter(n, 4) > 0 for n in np.random.default_rng(seed).normal(size=(2, height, width))
    )
    assert contour_accuracy(one, other) == pytest.approx(f_by_dilation(one, other))


@given(st.integers(0, 10**6), st.integers(-12, 12), st.integers(-12, 12))
def test_f_of_a_small_object_that_has_moved_equals_dilating(seed, down, right):
    truth = np.zeros((150, 400), bool)
    top, left = np.random.default_rng(seed).choice([0, 1, 60, 129, 130]), seed % 3 * 190
    truth[top : top + 20, left : left + 20] = True
    predicted = np.roll(truth, (down, right), (0, 1))
    with np.errstate(invalid="ignore"):
        assert contour_accuracy(predicted, truth) == pytest.approx(
            np.nan_to_num(f_by_dilation(predicted, truth))
        )


EMPTY, FULL, DOT = np.zeros((9, 9), bool), np.ones((9, 9), bool), np.arange(81).reshape(9, 9) == 40


@pytest.mark.parametrize(
    ("predicted", "truth", "j", "f"),
    [
        (EMPTY, EMPTY, 1, 1),
        (FULL, FULL, 1, 1),
        (DOT, DOT, 1, 1),
        (EMPTY, DOT, 0, 0),
        (FULL, DOT, 1 / 81, 0),
        (FULL, EMPTY, 0, 1),  # neither has a boundary
    ],
)
def test_extreme_masks(predicted, truth, j, f):
    assert (region_similarity(predicted, truth), contour_accuracy(predicted, truth)) == (j, f)


def test_recall_and_decay():
    # The edges are frames 1, 3, 4, 6 and 7.
    scores = over_video([1.0, 0.8, 0.6, 0.5, 0.4, 0.3, 0.1])
    assert (scores["recall"], scores["decay"]) == pytest.approx((3 / 7, 0.8 - 0.2))
    assert over_video(np.linspace(1, 0, 1001))["decay"] == pytest.approx(0.75)
    assert over_video([0.7]) == {"mean": 0.7, "recall": 1, "decay": 0}


@pytest.fixture
def _folders(tmp_path):
    for video, frames in (("perfect", 3), ("shifted", 6)):
        for frame in range(frames):
            save(box() * np.uint8(255), tmp_path / f"truth/{video}/{frame}.png")
            shift = 0 if video == "perfect" else 16
            save(np.roll(box(), shift, axis=1) * np.uint8(255), tmp_path / f"guess/{video}/{frame}.png")


@pytest.mark.usefixtures("_folders")
class TestFolders:
    def test_videos_count_equally(self):
        scores = score("guess", "truth")
        assert (scores["frames"], scores["J_mean"]) == (5, pytest.approx((1 + 1 / 3) / 2))

    @pytest.mark.parametrize("form", ["0/1", "1-bit", "palette"])
    def test_any_form_of_prediction_scores_the_same(self, form):
        before = score("guess", "truth")
        for path in Path("guess").rglob("*.png"):
            mask = np.asarray(Image.open(path)) > 0
            image = Image.fromarray(mask if form == "1-bit" else mask.astype(np.uint8))
            if form == "palette":
                image.putpalette([0, 0, 0, 128, 0, 0])
            image.save(path)
        assert score("guess", "truth") == before

    def test_only_a_scored_frame_needs_a_prediction(self):
        before = score("guess", "truth")
        Path("guess/shifted/0.png").unlink()
        assert score("guess", "truth") == before
        Path("guess/shifted/2.png").unlink()
        evaluate("--predictions", "guess", "--truth", "truth", "--protocol", "davis").refused(
            "lacks predictions for shifted/2"
        )

    def test_a_prediction_of_another_size_is_named(self):
        save(box(width=50), Path("guess/shifted/2.png"))
        evaluate("--predictions", "guess", "--truth", "truth").refused("shifted/2.png is 50x64")

    def test_a_video_with_nothing_to_score_is_named(self):
        Path("truth/perfect/2.png").unlink()
        command = ["--predictions", "guess", "--truth", "truth", "--protocol", "davis"]
        evaluate(*command).succeeded("Nothing to score in: perfect", "J 0.3333")
        shutil.rmtree("truth/shifted")
        evaluate(*command).refused("perfect", "--all-frames")

    def test_a_split_list_chooses_the_videos(self):
        Path("val.txt").write_text("perfect\n")
        assert score("guess", "truth", "--videos", "val.txt")["J_mean"] == 1
