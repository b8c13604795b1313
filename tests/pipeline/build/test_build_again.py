"""What a build does with an output folder that is not empty."""

import shutil
from pathlib import Path

import pytest

import commands
from commands import SMALL_NETWORK, build_stills, build_videos, pipeline, running, wait_for
from datasets_on_disk import (
    box,
    flip_a_byte,
    hashes_under,
    save,
    texture,
    truncate,
    write_still,
    write_stills,
    write_videos,
)
from pipeline.build import plan

FOUR_SHARDS = ("--shard-size", 2)


def test_the_same_files_anywhere_give_the_same_bytes(stills, tmp_path):
    build_stills(stills, out="here").succeeded()
    build_stills(
        shutil.copytree(stills, tmp_path / "moved", copy_function=shutil.copy), out="there"
    ).succeeded()
    assert hashes_under("here") == hashes_under("there")


def test_a_second_run_writes_nothing(stills):
    def written():
        return {path: path.stat().st_mtime_ns for path in Path("set").rglob("[!.]*") if path.is_file()}

    build_stills(stills, *FOUR_SHARDS).succeeded("4 of 4 shards to build")
    before = written()
    build_stills(stills, *FOUR_SHARDS).succeeded("0 of 4 shards to build")
    assert written() == before


@pytest.mark.parametrize("file", ["images/003.jpg", "masks/003.png", "depth/003.png"])
def test_a_changed_file_rebuilds_its_shard_alone(file, stills):
    build_stills(stills, *FOUR_SHARDS).succeeded()
    save(box(40), stills / file)
    build_stills(stills, *FOUR_SHARDS).succeeded("1 of 4 shards to build")
    build_stills(stills, *FOUR_SHARDS, out="clean").succeeded()
    assert hashes_under("set") == hashes_under("clean")


def test_a_changed_frame_also_rebuilds_the_shard_whose_flow_ends_in_it(tmp_path):
    write_videos(tmp_path, {"clip": 8})
    build_videos(tmp_path, *FOUR_SHARDS).succeeded()
    save(texture(0), tmp_path / "images/clip/00004.jpg")
    build_videos(tmp_path, *FOUR_SHARDS).succeeded("2 of 4 shards to build")


def test_a_repaired_file_rebuilds_its_shard_alone(stills):
    build_stills(stills, *FOUR_SHARDS, out="clean").succeeded()
    whole = (stills / "images/003.jpg").read_bytes()
    truncate(stills / "images/003.jpg")
    build_stills(stills, *FOUR_SHARDS).refused("003.jpg")
    (stills / "images/003.jpg").write_bytes(whole)
    build_stills(stills, *FOUR_SHARDS).succeeded("1 of 4 shards to build")
    assert hashes_under("set") == hashes_under("clean")


def test_a_failed_rebuild_leaves_the_complete_set_whole(stills):
    build_stills(stills, *FOUR_SHARDS).succeeded()
    before = hashes_under("set")
    truncate(stills / "images/003.jpg")
    build_stills(stills, *FOUR_SHARDS).refused("003.jpg")
    assert before.items() <= hashes_under("set").items()


def test_damaged_and_missing_shards_are_built_again(stills):
    build_stills(stills, *FOUR_SHARDS).succeeded()
    before = hashes_under("set")
    flip_a_byte(next(Path("set").glob("*/00000-*.tar")), 600)
    next(Path("set").glob("*/00002-*.json")).unlink()
    build_stills(stills, *FOUR_SHARDS).succeeded("2 of 4 shards to build")
    assert hashes_under("set") == before


def test_another_set_is_never_replaced(stills, videos, tmp_path):
    build_stills(stills).succeeded()
    before = hashes_under("set")
    build_stills(stills, "--seed", 1).refused("seed 0, not 1", "--out")
    build_stills(stills, *FOUR_SHARDS).refused("shard_size 256, not 2")
    build_videos(videos).refused("a set of stills, not videos")
    build_stills(write_stills(tmp_path / "others", 7, seed=20)).refused("a set of other images")
    assert hashes_under("set") == before


@pytest.mark.parametrize("name", ["README.md", "results/table.csv"])
def test_a_folder_with_other_files_is_refused(name, stills):
    Path("set", name).parent.mkdir(parents=True)
    Path("set", name).write_text("mine")
    build_stills(stills).refused("not part of a shard set", "--out")
    assert list(hashes_under("set")) == [name]


def test_another_dataset_that_shares_one_image_does_not_replace_a_set(stills, tmp_path):
    build_stills(stills).succeeded()
    before, others = hashes_under("set"), write_stills(tmp_path / "others", 9, seed=20)
    shutil.copy(stills / "images/000.jpg", others / "images")
    build_stills(others).refused("a set of other images", "--prune")
    assert hashes_under("set") == before


@pytest.mark.parametrize("loss", ["removed", "damaged", "unlabelled"])
def test_no_sample_leaves_a_complete_set_or_its_mix_without_prune(loss, videos, sets):
    def mix(*options):
        return pipeline("mix", "set", sets / "stills", "--out", "mix", *options)

    build_videos(videos).succeeded()
    mix().succeeded()
    before = hashes_under("set")
    if loss == "damaged":
        truncate(videos / "images/walk/00000.jpg")
    else:
        for file in videos.glob(f"{'*' if loss == 'removed' else 'masks'}/walk/00000.*"):
            file.unlink()
    build_videos(videos, "--skip-bad").refused("would be dropped (1, such as walk_00000", "--prune")
    assert before.items() <= hashes_under("set").items()
    build_videos(videos, "--skip-bad", "--prune").succeeded("(6 labelled)")
    mix().refused("would be dropped", "--prune")
    mix("--prune").succeeded("(6 labelled)")


def test_added_and_renamed_stills_need_no_prune(stills):
    build_stills(stills).succeeded()
    write_still(stills, "new", 30)
    for file in list(stills.glob("*/001.*")):
        file.rename(file.with_stem("renamed"))
    build_stills(stills).succeeded("8 stills")


def test_a_file_that_changes_during_a_build_is_never_stored_under_its_old_hash(stills, monkeypatch):
    build_stills(stills, out="clean").succeeded()
    mask, fill = stills / "masks/003.png", commands.fill_shard

    def meddle(job, *rest, **options):
        save(box(40), mask)
        return fill(job, *rest, **options)

    original = mask.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(commands, "fill_shard", meddle)
        build_stills(stills).refused("changed during the build", "003.png")
    mask.write_bytes(original)
    build_stills(stills).succeeded()
    assert hashes_under("set") == hashes_under("clean")


def test_a_new_version_of_the_build_reaches_an_existing_set(stills, monkeypatch):
    build_stills(stills, *FOUR_SHARDS).succeeded()
    monkeypatch.setattr(plan, "BUILD_VERSION", plan.BUILD_VERSION + 1)
    build_stills(stills, *FOUR_SHARDS).succeeded("4 of 4 shards to build")


@pytest.mark.slow
def test_a_set_that_a_run_is_reading_is_not_changed_until_the_run_ends(stills):
    build_stills(stills).succeeded()
    options = ["--shards", "set", *SMALL_NETWORK, "--steps", 10**5, "--device", "cpu", "--out", "run"]
    with running("trainer.fit", *options) as process:
        wait_for(process, "run/log.jsonl")
        build_stills(stills).succeeded("0 of 1 shards")
        write_still(stills, "new", 30)
        build_stills(stills).refused("A run is reading set")
        assert process.poll() is None
    build_stills(stills).succeeded("8 stills")
