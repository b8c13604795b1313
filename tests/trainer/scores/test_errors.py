"""Precision, recall and false alarms, and the files that show errors: `--csv` and `--html`."""

import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.metrics import confusion_matrix, jaccard_score, precision_score, recall_score

from commands import evaluate, pipeline
from datasets_on_disk import box, hashes_under, save
from score_files import Page, results
from trainer.scores import worst
from trainer.scores.frames import compare
from trainer.scores.page import error_page
from trainer.scores.protocols import find_protocol
from trainer.scores.report import Report

EMPTY = np.zeros_like(box())
FOLDERS = ["--predictions", "guess", "--truth", "truth"]


def write(video, pairs):
    for frame, (guess, truth) in pairs.items() if isinstance(pairs, dict) else enumerate(pairs):
        save(truth, Path(f"truth/{video}/{frame}.png"))
        save(guess, Path(f"guess/{video}/{frame}.png"))


def shifted(columns):
    return np.roll(box(), columns, axis=1), box()


def blue_and_orange(picture):
    warmth = picture[..., 0].astype(int) - picture[..., 2]
    return warmth < -70, warmth > 100


@pytest.mark.parametrize("protocol", ["all", "vsod"])
def test_precision_recall_and_false_alarms_are_scikit_learns(protocol):
    noise = np.random.default_rng(0).normal(size=(3, 6, 2, 64, 96))
    videos = gaussian_filter(noise + noise[:, :, :1], 4, axes=(3, 4)) > 0.05
    videos[0, 1:4, 1] = videos[1, 2, 1] = videos[0, 1, 0] = videos[2, 3, 0] = False
    for number, frames in enumerate(videos):
        write(number, frames)
    text, scores, rows, page = results(*FOLDERS, "--protocol", protocol, "--all-frames")

    for name, oracle in (("precision", precision_score), ("recall", recall_score)):
        each = [oracle(frames[:, 1].ravel(), frames[:, 0].ravel()) for frames in videos]
        assert [row[name] for row in scores["videos"].values()] == pytest.approx(each)
        assert scores[name] == pytest.approx(np.mean(each))
        assert f"{np.mean(each):.4f}" in text and f"{name}{np.mean(each):.3f}" in page.text
    guesses, truths = videos.reshape(18, 2, -1).swapaxes(0, 1)
    (quiet, alarms), _ = confusion_matrix(truths.any(1), guesses.any(1))
    assert (scores["false_alarms"], scores["object_free_frames"]) == (alarms, alarms + quiet) == (3, 4)
    assert [row["false_alarm_rate"] for row in (scores, *scores["videos"].values())] == [
        3 / 4,
        2 / 3,
        1,
        None,
    ]
    assert "False alarms in 3 of 4" in text and "False alarms in 3 of 4" in page.text

    assert [(row["video"], row["frame"]) for row in rows] == [(str(v), str(f)) for v, f in np.ndindex(3, 6)]
    for row, guess, truth in zip(rows, guesses, truths, strict=True):
        _, false, missed, found = confusion_matrix(truth, guess, labels=[False, True]).ravel()
        assert [int(row[f"{kind}_pixels"]) for kind in ("false", "missed", "found")] == [false, missed, found]
        expected = [oracle(truth, guess, zero_division=np.nan) for oracle in (precision_score, recall_score)]
        expected.append(jaccard_score(truth, guess, zero_division=1))
        ours = [float(row[name] or "nan") for name in ("precision", "recall", "J")]
        assert ours == pytest.approx(expected, abs=1e-6, nan_ok=True)
        assert row["false_alarm"] == ("" if truth.any() else str(int(guess.any())))
    measure = {"all": "F", "vsod": "S"}[protocol]
    mean = scores.get(measure) or scores[f"{measure}_mean"]
    assert np.mean([float(row[measure]) for row in rows]) == pytest.approx(mean, abs=1e-6)


def test_negatives_alone_give_false_alarms_and_no_recall():
    write("quiet", [(EMPTY, EMPTY)] * 3)
    text, scores, _, page = results(*FOLDERS)
    assert [scores[name] for name in ("precision", "recall", "false_alarm_rate")] == [None, None, 0]
    assert "nan" not in text and "No pixel is wrong" in page.text
    write("noisy", [(box(), EMPTY)])
    text, scores, _, page = results(*FOLDERS)
    assert [scores[name] for name in ("precision", "recall", "false_alarm_rate")] == [0, None, 1 / 4]
    assert "false alarms0.250" in page.text
    assert [line.split()[-2:] for line in text.splitlines() if line.startswith("quiet")] == [["-", "0.0000"]]


def test_a_set_of_negatives_counts_the_masks_that_are_not_empty(learnt, stills):
    given = ["--images", stills / "images", "--depth-from", stills / "depth"]
    pipeline("build", "stills", *given, "--keep-empty", "--out", "set").succeeded()
    _, scores, rows, page = results(
        "--checkpoint", learnt, "--shards", "set", "--allow-overlap", "--out", "out"
    )
    alarms = [np.any(Image.open(file)) for file in Path("out").glob("*.png")]
    assert scores["false_alarm_rate"] == np.mean(alarms) > 0 and scores["recall"] is None
    assert len(rows) == len(page.videos) == len(alarms) == 7


def test_the_page_goes_from_worst_to_best_with_j_over_time():
    write("fair", {0: shifted(0), 1: shifted(8), 10: shifted(16)})
    write("good", [shifted(0)] * 2)
    write("poor", [shifted(columns) for columns in (16, 32, 8, 0, 24)])
    *_, page = results(*FOLDERS)
    poor, fair, good = page.videos
    assert [video["name"] for video in page.videos] == ["poor", "fair", "good"]
    assert [*fair["time"], *fair["J"]] == pytest.approx([0, 0.1, 1, 1, 24 / 40, 16 / 48], abs=0.001)
    assert [len(video["pictures"]) for video in page.videos] == [3, 2, 0]
    for picture, columns in zip(poor["pictures"], (32, 24, 16), strict=True):
        guess, truth = (np.kron(mask, np.ones((5, 5), bool)) for mask in shifted(columns))
        blue, orange = blue_and_orange(picture)
        assert (blue != truth & ~guess).mean() < 0.002 and (orange != guess & ~truth).mean() < 0.002
    assert good["J"].tolist() == [1, 1] and "refined" not in page.text


def test_one_false_pixel_of_a_large_frame_shows():
    truth, guess = np.zeros((2, 1080, 1920), bool)
    guess[501, 1001] = True
    write("a", [(guess, truth)])
    ((picture,),) = (video["pictures"] for video in results(*FOLDERS)[-1].videos)
    assert np.argwhere(blue_and_orange(picture)[1]).mean(0) == pytest.approx((125, 250), abs=1)


def test_a_checkpoints_page_shows_the_scored_frames_of_each_set(run, sets):
    given = ["--shards", sets / "held-out", "--shards", sets / "stills", "--allow-overlap"]
    _, scores, rows, page = results("--checkpoint", run, *given, "--protocol", "davis")
    by_set = [
        sorted((row["J_mean"], name) for name, row in own["videos"].items())
        for own in scores["sets"].values()
    ]
    j_of = [{name: j for j, name in videos} for videos in by_set]
    shown = [j_of[number >= 2][video["name"]] for number, video in enumerate(page.videos)]
    assert shown == pytest.approx([j for videos in by_set for j, _ in videos])
    held_out = [(row["video"], row["frame"]) for row in rows if row["set"] == "held-out"]
    assert held_out == [("one", "00001"), ("one", "00002"), ("two", "00001")] and len(rows) == 3 + 12
    assert f"Errors of {run.name} on held-out" in page.text and str(run.parent) not in page.text

    # Under the colours lies the frame itself.
    (picture,) = next(video["pictures"] for video in page.videos if video["name"] == "two")
    frame = Image.open(sets / "other/images/two/00001.jpg").convert("L").resize(picture.shape[1::-1])
    blue, orange = blue_and_orange(picture)
    area = max(blue, orange, ~(blue | orange), key=np.sum)
    assert np.corrcoef(picture.mean(2)[area], np.asarray(frame)[area])[0, 1] > 0.3


def test_names_stay_text_in_the_page_and_the_spreadsheet():
    names = ['<img src=x onerror="alert(1)">', "=1+1", "{{ 7 * 7 }} & é,\"'"]
    for number, name in enumerate(names):
        write(name, {"@<script>": shifted(30 - number), "b": shifted(1)})
    *_, rows, page = results(*FOLDERS)
    assert [video["name"] for video in page.videos] == names
    assert "script" not in page.tags and "@<script>" in page.text
    assert {row["video"] for row in rows} == {names[0], "'=1+1", names[2]}
    assert {row["frame"] for row in rows} == {"'@<script>", "b"}


def page_of(videos):
    report = Report(find_protocol("fbms"), worst=worst.Worst())
    for name, shifts in videos.items():
        frames = (
            compare(report.protocol, f"{name}/{frame}", *shifted(columns), refined=False)
            for frame, columns in enumerate(shifts)
        )
        report.add(name, report.worst.add(name, frames))
    return error_page("many", {"set": report}).decode()


def test_of_many_videos_the_page_keeps_the_worst(monkeypatch):
    monkeypatch.setattr(worst, "MOST_VIDEOS", 4)
    page = Page(page_of({str(shift): [shift] for shift in np.random.default_rng(0).permutation(20)}))
    assert [video["name"] for video in page.videos] == ["19", "18", "17", "16"]
    assert "Not shown: 16 more, each with a J of at least 0.333" in page.text


def test_a_long_video_needs_little_memory_and_its_curve_keeps_a_lone_failure():
    page_of({"warm": [1]})
    tracemalloc.start()
    html = page_of({"long": [32 if frame == 1234 else 1 for frame in range(3000)]})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    (video,) = Page(html).videos
    assert peak < 3000 * box().size and len(html) < 40_000  # half of what its masks would take
    assert video["time"][video["J"] == 0] == pytest.approx([1234 / 2999], abs=0.001)


@pytest.mark.parametrize("flag", ["--json", "--csv", "--html"])
def test_no_file_of_scores_replaces_an_input_or_a_users_file(flag, run, sets):
    shutil.copytree(run, "run")
    write("a", [shifted(1)])
    Path("notes.txt").write_text("mine")
    before = hashes_under(".")
    on_set = ["--shards", sets / "held-out", flag, "run/model.safetensors"]
    evaluate("--checkpoint", "run/model.safetensors", *on_set).refused("is the input")
    evaluate("--checkpoint", "run", *on_set).refused("in the way")
    evaluate(*FOLDERS, flag, "truth/a/0.png").refused("in the way")
    evaluate(*FOLDERS, flag, "notes.txt").refused("in the way")
    evaluate(*FOLDERS, flag, "one", "--json" if flag == "--csv" else "--csv", "./one").refused("a file each")
    assert hashes_under(".") == before
