"""A set with other motion, from its own pictures. A build from the source files is the oracle."""

import shutil
from pathlib import Path

import pytest

from commands import build_stills, build_videos, in_process, own_folders, pipeline, spawn
from damage import repack, with_comment
from datasets_on_disk import (
    SPEED,
    box,
    flip_a_byte,
    hashes_under,
    listing_of,
    samples_of,
    save,
    write_depth_of_masks,
    write_videos,
)
from pipeline.build import reflow as reflowing
from pipeline.shardset.reader import ShardSet

DIS = ("--flow-model", "dis")


@pytest.fixture(autouse=True)
def ran(monkeypatch):
    """Runs tasks in this process, and lists them."""
    tasks_run = []

    def run_here(tasks, needs, options):
        return [tasks_run.append(task) or task.run("cpu", lambda samples: None) for task in tasks]

    monkeypatch.setattr(reflowing, "run_tasks", run_here)
    return tasks_run


def reflow(source, *options, out="new"):
    return in_process("pipeline.__main__", "reflow", source, "--out", out, *options)


def with_depth(videos, *options):
    depth = write_depth_of_masks(videos)
    pipeline(*own_folders("videos", videos), "--depth-from", depth, "--out", "set", *options).succeeded()


def motions(folder):
    return {source: sample["json"]["motion"] for source, sample in samples_of(folder).items()}


def test_another_seed_needs_no_model_and_gives_a_builds_samples(stills):
    save(box() & False, stills / "masks/002.png")
    build_stills(stills, "--shard-size", 3).succeeded()
    build_stills(stills, "--shard-size", 3, "--seed", 5, out="built").succeeded()
    before = hashes_under("set")
    reflow("set", "--seed", 5).succeeded("7 stills")
    assert samples_of("new") == samples_of("built") != samples_of("set")
    assert hashes_under("set") == before
    assert sum(shard.empty_masks for shard in ShardSet("new").parts[0].shards) == 1
    pipeline("verify", "new").succeeded()


def test_another_depth_model_gives_a_builds_samples_and_the_card_names_the_source(stills, onnx_depth):
    build_stills(stills, "--seed", 2, "--credit", "Our lab").succeeded()
    model = ["--depth-model", onnx_depth]
    pipeline(*own_folders("stills", stills), *model, "--seed", 2, "--out", "built").succeeded()
    shutil.rmtree(stills)
    reflow("set", *model).succeeded("depth by brightness")
    assert samples_of("new") == samples_of("built")
    assert list(ShardSet("new").located[0].image_hashes()) == list(ShardSet("set").located[0].image_hashes())
    card = Path("new/README.md").read_text()
    assert f"from: stills (identity {ShardSet('set').identity}), which had given depth maps" in card
    assert "Our lab" in card


def test_flow_reaches_across_shards_and_gives_a_builds_samples(videos):
    with_depth(videos, "--shard-size", 3)
    build_videos(videos, "--shard-size", 3, out="built").succeeded()
    reflow("set", *DIS).succeeded("flow by dis")
    assert samples_of("new") == samples_of("built")
    reflow("new", "--depth-from", videos / "depth", out="back").succeeded()
    assert samples_of("back") == samples_of("set")


def test_given_flow_replaces_the_sets_own(videos):
    with_depth(videos)
    pipeline("flow", videos / "images", "--out", "flow", *DIS).succeeded()
    reflow("set", "--flow-from", "flow").succeeded("given flow")
    for source, sample in samples_of("new").items():
        assert sample["flow.jpg"] == Path("flow", source).read_bytes() and "depth.png" not in sample


def test_a_mix_keeps_its_weights_and_the_part_that_the_options_do_not_concern(sets):
    reflow(sets / "mixed", "--seed", 1).succeeded("videos: kept as it is")
    old, new = (listing_of(folder)["parts"] for folder in (sets / "mixed", "new"))
    assert new[0] == old[0] and new[1]["weight"] == 3 and new[1]["shards"] != old[1]["shards"]
    reflow(sets / "videos", "--seed", 1, out="same").refused("change nothing")
    assert not Path("same").exists()


def test_a_sparsely_labelled_video_never_gets_flow_across_a_gap(tmp_path):
    write_videos(tmp_path, {"clip": 22})
    for mask in tmp_path.glob("masks/clip/*"):
        if int(mask.stem) % 10:
            mask.unlink()
    build_videos(tmp_path).succeeded()
    reflow("set", *DIS, "--flow-max-side", 0).succeeded()
    steps = {int(Path(source).stem): motion["step"] for source, motion in motions("new").items()}
    assert steps == {0: 1, 1: -1, 9: 1, 10: 1, 11: -1, 19: 1, 20: 1, 21: -1}
    assert max(motion["peak"] for motion in motions("new").values()) < 2 * SPEED


@pytest.mark.parametrize("kept", [{0, 1, 2, 3, 20}, {0, 10, 20}], ids=["one alone", "every tenth"])
def test_a_frame_with_no_true_neighbour_is_refused_or_left_out(kept, tmp_path, ran):
    write_videos(tmp_path, {"clip": 21, "whole": 2})
    for file in tmp_path.glob("*/clip/*"):
        if int(file.stem) not in kept:
            file.unlink()
    with_depth(tmp_path)
    reflow("set", *DIS).refused("of clip has neither", "--skip-bad")
    assert not ran and not Path("new").exists()
    reflow("set", *DIS, "--skip-bad").succeeded("partial")
    assert len(motions("new")) == 2 + 4 * (1 in kept)
    assert max(motion["peak"] for motion in motions("new").values()) < 2 * SPEED
    pipeline("verify", "new").succeeded()


def test_it_resumes_and_mends_a_damaged_shard(sets, ran, monkeypatch):
    def stop_at_the_second(job, *rest, refill=reflowing.refill_shard):
        if job.slot.number:
            raise KeyboardInterrupt
        return refill(job, *rest)

    reflow(sets / "stills", "--seed", 1, out="clean").succeeded()
    with monkeypatch.context() as patch:
        patch.setattr(reflowing, "refill_shard", stop_at_the_second)
        reflow(sets / "stills", "--seed", 1).refused("Interrupted")
    reflow(sets / "stills", "--seed", 2).refused("another, unfinished set")
    reflow(sets / "stills", "--seed", 1).succeeded("2 of 3 shards")
    flip_a_byte(next(Path("new").glob("*/00001-*.tar")), 600)
    reflow(sets / "stills", "--seed", 1).succeeded("1 of 3 shards")
    reflow(sets / "stills", "--seed", 1).succeeded("0 of 3 shards")
    assert hashes_under("new") == hashes_under("clean")


def test_it_replaces_no_other_set_and_no_build_replaces_it(stills):
    build_stills(stills).succeeded()
    reflow("set", "--seed", 1).succeeded()
    before = hashes_under(".")
    reflow("set", "--seed", 2).refused("another set")
    reflow("new", "--seed", 0, out="set").refused("another set")
    for out in ("set", "set/inside"):
        reflow("set", "--seed", 1, out=out).refused("outside set")
    build_stills(stills, "--seed", 1, out="new").refused("other settings")
    assert hashes_under(".") == before


def test_a_damaged_source_is_reported(mixed):
    entry = next(ShardSet(mixed).located[1].shards()).entries[0]
    flip_a_byte(next(mixed.glob("stills/00000-*.tar")), entry.members["image.jpg"][0] + 99)
    reflow(mixed, "--seed", 1).refused("does not match its checksum")
    assert not Path("new/shardset.json").exists()


@pytest.mark.parametrize("where", ["folder", "url"])
@pytest.mark.parametrize("options", [("--seed", 1), DIS], ids=["stills", "videos"])
def test_metadata_is_not_passed_on(where, options, site):
    repack(
        site.folder,
        lambda members: members.update({"image.jpg": with_comment(members["image.jpg"], b"Jo O")}),
    )
    reflow(site.url if where == "url" else site.folder, *options).refused("metadata", "--strip-metadata")
    assert not any(b"Jo O" in file.read_bytes() for file in Path("new").rglob("*") if file.is_file())


def test_a_set_of_the_first_release_is_read():
    source = Path(__file__).parents[2] / "released/set-1"
    reflow(source, "--seed", 9, *DIS).succeeded()
    for old, new in zip(samples_of(source).values(), samples_of("new").values(), strict=True):
        assert (old["image.jpg"], old.get("mask.png")) == (new["image.jpg"], new.get("mask.png"))


@pytest.mark.slow
def test_workers_read_a_url_and_give_the_bytes_of_a_folder(site):
    options = ["--seed", 1, *DIS]
    reflow(site.folder, *options, out="local").succeeded()
    spawn("pipeline", "reflow", site.url, "--out", "new", *options, "--workers", 2).succeeded("Workers: 2")
    assert hashes_under("new") == hashes_under("local")
    assert site.bytes_asked() < 1.1 * sum(file.stat().st_size for file in site.folder.rglob("*.*"))
