"""The protocols beside DAVIS's, against their definitions written out."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from commands import build_learnable_videos, build_videos, evaluate, fit, pipeline
from datasets_on_disk import box, edit_listing, hashes_under, save, texture, write_davis, write_videos
from trainer.scores.saliency import saliency_measures

EMPTY = np.zeros_like(box())


def score(protocol, *options, phrases=()):
    folders = ["--predictions", "guess", "--truth", "truth"]
    evaluate(*folders, "--protocol", protocol, "--json", "scores.json", *options).succeeded(*phrases)
    return json.loads(Path("scores.json").read_text())


def write(video, *pairs):
    for frame, (guess, truth) in enumerate(pairs):
        save(truth, Path(f"truth/{video}/{frame}.png"))
        if guess is not None:
            save(guess, Path(f"guess/{video}/{frame}.png"))


@pytest.mark.parametrize("protocol", ["fbms", "long-videos", "youtube-objects"])
def test_j_counts_every_frame_with_an_object_and_says_how_many_have_none(protocol):
    write("a", (box(), box()), (None, EMPTY), (np.roll(box(), 16, axis=1), box()))
    write("b", (EMPTY, box()))
    write("c", (box(), EMPTY))
    scores = score(protocol, phrases=["no object left out: 2", "Nothing to score in: c"])
    assert scores["J_mean"] == pytest.approx(((1 + 1 / 3) / 2 + 0) / 2)
    assert (scores["frames"], scores["empty_frames"]) == (3, 2) and "F_mean" not in scores
    Path("guess/a/0.png").unlink()
    evaluate("--predictions", "guess", "--truth", "truth", "--protocol", protocol).refused("for a/0.")


def test_youtube_objects_gives_each_class_and_the_mean_over_videos():
    for video, guess in (("cat/1", box()), ("cat/2", box()), ("cat/3", EMPTY), ("dog/1", EMPTY)):
        write(video, (guess, box()))
    scores = score("youtube-objects", phrases=["class cat"])
    assert {name: row["J_mean"] for name, row in scores["classes"].items()} == pytest.approx(
        {"cat": 2 / 3, "dog": 0}
    )
    assert scores["J_mean"] == 0.5


def frames_scored(*arguments):
    evaluate(*arguments, "--json", "scores.json").succeeded()
    scores = json.loads(Path("scores.json").read_text())
    return scores["protocol"], scores["frames"]


def test_own_videos_are_scored_on_every_mask_in_a_selection_and_a_mix_too(run, sets):
    videos = write_videos(Path("own"), {"walk": 4, "swim": 3}, seed=20)
    for name in ("walk/00001", "swim/00000", "swim/00002"):
        (videos / f"masks/{name}.png").unlink()
    build_videos(videos).succeeded()
    assert frames_scored("--checkpoint", run, "--shards", "set") == ("all", 4)
    assert frames_scored("--checkpoint", run, "--shards", "set", "--protocol", "davis") == ("davis", 1)
    pipeline("select", "set", "--match", "swim*", "--out", "one").succeeded()
    assert "benchmark" not in evaluate("--checkpoint", run, "--shards", "one").succeeded("frames: 1;").text
    pipeline("mix", "set", sets / "stills", "--out", "both").succeeded()
    assert frames_scored("--checkpoint", run, "--shards", "both", "--allow-overlap") == ("all", 4 + 12)


def test_a_set_with_no_protocol_keeps_davis_rule_when_it_is_built_again(run):
    videos = write_videos(Path("own"), {"walk": 4, "swim": 3}, seed=20)
    build_videos(videos).succeeded()
    edit_listing("set", lambda listing: listing["parts"][0]["origin"].update(protocol=None))
    before = hashes_under("set")
    build_videos(videos).succeeded()
    assert hashes_under("set") == before
    build_videos(write_videos(videos, {"new": 3}, seed=7)).succeeded()
    assert frames_scored("--checkpoint", run, "--shards", "set") == ("davis", 2 + 1 + 1)


def test_a_folder_is_scored_on_every_mask_though_a_video_has_a_davis_name():
    write("dog", *[(box(), box())] * 3)
    assert frames_scored("--predictions", "guess", "--truth", "truth") == ("all", 3)


def test_davis_own_folder_is_known_and_scored_by_its_protocol(shared):
    truth = shared / "data/DAVIS/Annotations/480p"
    Path("one.txt").write_text("bear\n")
    assert frames_scored("--predictions", truth, "--truth", truth, "--videos", "one.txt") == ("davis", 8)


def s_measure(soft, truth):
    """Fan et al., ICCV 2017."""

    def objectness(values):
        return 2 * values.mean() / (values.mean() ** 2 + 1 + values.std(ddof=1))

    def structure(x, y):
        (xx, xy), (_, yy) = np.cov(x.ravel(), y.ravel())
        return 4 * x.mean() * y.mean() * xy / ((x.mean() ** 2 + y.mean() ** 2) * (xx + yy))

    objects = truth.mean() * objectness(soft[truth]) + (~truth).mean() * objectness(1 - soft[~truth])
    row, column = np.argwhere(truth).mean(0).round().astype(int) + 1
    quarters = [(y, x) for y in (slice(row), slice(row, None)) for x in (slice(column), slice(column, None))]
    return (
        objects + sum(structure(soft[at], truth[at]) * truth[at].size for at in quarters) / truth.size
    ) / 2


def f_curve(levels, truth):
    above = levels >= np.arange(256)[:, None, None]
    hits = (above & truth).sum((1, 2))
    precision, recall = hits / np.maximum(above.sum((1, 2)), 1), hits / truth.sum()
    return 1.3 * precision * recall / np.maximum(0.3 * precision + recall, 1e-12)


def test_saliency_stretches_each_map_and_takes_the_greatest_f_last():
    expected = {"S": [], "MAE": [], "F": []}
    # One video's best threshold is low and the other's high, so that the order of maximum and mean matters.
    for video, frames, power in (("low", 3, 3), ("high", 6, 0.3)):
        truths = [box(frame) for frame in range(frames)]
        noisy = [(texture(n)[..., 0] / 255 + 0.8 * truth) ** power for n, truth in enumerate(truths)]
        maps = [np.rint(85 * (x - x.min()) / np.ptp(x)).astype(np.uint8) for x in noisy]
        write(video, *((levels + 40, truth) for levels, truth in zip(maps, truths, strict=True)))
        scored = list(zip(maps, truths, strict=True))[1:-1]
        expected["S"].append(np.mean([s_measure(levels / 85, truth) for levels, truth in scored]))
        expected["MAE"].append(np.mean([np.abs(levels / 85 - truth) for levels, truth in scored]))
        expected["F"].append(np.mean([f_curve(3 * levels, truth) for levels, truth in scored], axis=0))
    scores = score("vsod")
    assert [scores["S"], scores["MAE"]] == pytest.approx([np.mean(expected["S"]), np.mean(expected["MAE"])])
    assert scores["F_max"] == pytest.approx(np.mean(expected["F"], axis=0).max(), abs=0.003)
    assert scores["F_max"] < np.mean([row["F_max"] for row in scores["videos"].values()]) - 0.05


def one_pixel(row, column):
    mask = EMPTY.copy()
    mask[row, column] = True
    return mask


EXTREMES = [EMPTY, ~EMPTY, one_pixel(0, 0), one_pixel(-1, -1), one_pixel(5, -1)]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("truth", EXTREMES)
def test_saliency_of_extreme_masks_is_finite(truth):
    for guess in EXTREMES:
        assert all(
            np.isfinite(value).all()
            for value in saliency_measures(255 * guess.astype("uint8"), truth).values()
        )
    assert saliency_measures(255 * truth.astype("uint8"), truth)["MAE"] == 0


@pytest.mark.parametrize("form", ["0/1", "1-bit", "palette"])
def test_any_form_of_mask_gives_the_same_saliency(form):
    guesses = [box(1), ~EMPTY, EMPTY]
    write("a", *((255 * guess.astype("uint8"), box()) for guess in guesses))
    before = score("vsod", "--all-frames")
    for frame, guess in enumerate(guesses):
        image = Image.fromarray(guess if form == "1-bit" else guess.astype("uint8"))
        if form == "palette":
            image.putpalette([0, 0, 0, 128, 0, 0])
        image.save(f"guess/a/{frame}.png")
    assert score("vsod", "--all-frames") == before


def test_several_sets_get_their_own_protocols_one_table_and_masks_that_score_the_same(learnt, videos):
    for name, protocol in (("dense", "davis"), ("sparse", "fbms"), ("other/sparse", "vsod")):
        build_learnable_videos(videos, out=name).succeeded()
        edit_listing(
            name, lambda listing, protocol=protocol: listing["parts"][0]["origin"].update(protocol=protocol)
        )
    options = ["--shards", "dense", "--shards", "sparse", "--shards", "other/sparse", "--out", "saved"]
    text = evaluate("--checkpoint", learnt, *options, "--json", "all.json").succeeded("walk").text
    sets = json.loads(Path("all.json").read_text())["sets"]
    header, *rows = (line.split() for line in text.splitlines()[-4:])
    assert header == ["set", "fps", "J&F", "J", "F", "S", "max", "F", "MAE", "precision", "recall"]
    assert [row[0] for row in rows] == list(sets) == ["dense", "sparse", "sparse-2"]
    assert rows[1][2:5] == ["-", f"{100 * sets['sparse']['J_mean']:.1f}", "-"]
    assert len(np.unique(Image.open("saved/sparse-2/walk/00001.png"))) > 2
    for name, direct in sets.items():
        assert direct.pop("frames_per_second") > 0
        folders = [
            "--predictions",
            f"saved/{name}",
            "--truth",
            videos / "masks",
            "--protocol",
            direct["protocol"],
        ]
        evaluate(*folders, "--json", "one.json").succeeded()
        assert json.loads(Path("one.json").read_text()) == direct
    evaluate("--checkpoint", learnt, "--shards", "dense", "--protocol", "vsod").succeeded("max F")
    pipeline("mix", "dense", "sparse", "--out", "both").succeeded()
    evaluate("--checkpoint", learnt, "--shards", "both").refused("davis and fbms", "--protocol")
    fit("dense", "--val-shards", "other/sparse", "--allow-overlap").succeeded("val_S")


def test_table_9_scores_flow_from_depth_and_a_partial_set_says_so(learnt, shared):
    write_davis(Path("data/davis"))
    pipeline(
        "build", "davis-val", "--motion", "depth", "--depth-model", shared / "models/depth-small"
    ).succeeded("depth by")
    outcome = evaluate("--checkpoint", learnt, "--shards", "shards/davis-val", "--json", "scores.json")
    outcome.succeeded("partial, with 1 of 20 videos and 3 of 1,376")
    assert json.loads(Path("scores.json").read_text())["partial"]
