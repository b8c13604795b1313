import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from commands import build_stills, build_videos, evaluate, fit, pipeline
from damage import DAMAGE, repack
from datasets_on_disk import (
    HEIGHT,
    WIDTH,
    edit_listing,
    hashes_under,
    listing_of,
    samples_of,
    save,
    truncate,
    write_videos,
)
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.repack import _header

RELEASED = Path(__file__).parents[2] / "released" / "set-1"


def select(source, *options, out="out"):
    return pipeline("select", source, "--out", out, *options)


def members_of(folder):
    return {
        (located.part.name, entry.key, name): shard.read(entry, name)
        for located in ShardSet(folder).located
        for shard in located.shards()
        for entry in shard.entries
        for name in entry.members
    }


def sizes_of(folder):
    return {part.name: len(part.videos) or part.samples for part in ShardSet(folder).parts}


def test_a_share_and_its_rest_hold_every_byte_once_and_split_no_video(mixed):
    def edit(members):
        members["json"] = json.dumps(json.loads(members["json"]), indent=3).encode()
        members["notes.txt"] = b"from a later release"

    repack(mixed, edit)
    select(mixed, "--fraction", 0.25, "--rest", "rest").succeeded("3 stills", "9 stills")
    out, rest = members_of("out"), members_of("rest")
    assert out | rest == members_of(mixed) and not out.keys() & rest.keys()
    assert (sizes_of("out"), sizes_of("rest")) == ({"videos": 1, "stills": 3}, {"videos": 1, "stills": 9})
    for folder in ("out", "rest"):
        pipeline("verify", folder).succeeded()
        videos, stills = ShardSet(folder).parts
        assert (videos.weight, stills.weight) == (1, 3)
        assert videos.samples == videos.videos[0].frames
        assert max(shard.samples for shard in videos.shards + stills.shards) <= 5


def test_one_side_trains_and_the_other_scores(sets):
    select(sets / "videos", "--count", 1, "--rest", "rest").succeeded()
    fit("rest").succeeded()
    assert "partial" not in evaluate("--checkpoint", "run", "--shards", "out").succeeded("J&F").text
    evaluate("--checkpoint", "run", "--shards", sets / "videos").refused("trained on")


def test_the_seed_decides_and_a_smaller_count_lies_within_a_larger(sets):
    for name, count, seed in [("few", 3, 0), ("more", 6, 0), ("other", 6, 1)]:
        select(sets / "stills", "--count", count, "--seed", seed, out=name).succeeded(f"{count} stills")
    assert set(samples_of("few")) < set(samples_of("more")) != set(samples_of("other"))


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        (["--count", 1], {"stills": 1}),
        (["--count", 2], {"videos": 1, "stills": 1}),
        (["--count", 14], {"videos": 2, "stills": 12}),
        (["--fraction", 0.001], {"videos": 1, "stills": 1}),
        (["--fraction", 0.999], {"videos": 1, "stills": 11}),
        (["--match", "sh*"], {"videos": 1}),
        (["--match", "stills/*"], {"stills": 12}),
        (["--match", "long", "--match", "00[0-3].jpg"], {"videos": 1, "stills": 4}),
        (["--match", "00[0-3].jpg", "--fraction", 0.5], {"stills": 2}),
    ],
)
def test_what_the_options_take_of_a_mix(sets, options, sizes):
    select(sets / "mixed", *options).succeeded()
    assert sizes_of("out") == sizes
    assert [part.weight for part in ShardSet("out").parts] == ([1, 3] if len(sizes) == 2 else [1])


def test_separation_drops_flat_depth_and_keeps_what_it_cannot_measure(stills, sets):
    blank = np.zeros((HEIGHT, WIDTH), np.uint8)
    save(blank + 9, stills / "depth/002.png")
    save(blank, stills / "masks/003.png")
    save(blank + 255, stills / "masks/004.png")
    build_stills(stills).succeeded()
    pipeline("mix", sets / "videos", "set", "--out", "mix").succeeded()
    select("mix", "--min-separation", 0.5, "--rest", "bad").succeeded("not videos", "videos: left out")
    assert list(samples_of("bad")) == ["002.jpg"]
    videos, kept = ShardSet("out").parts
    assert videos.shards == ShardSet("mix").parts[0].shards and not videos.origin.partial
    assert [(shard.samples, shard.empty_masks, shard.full_masks) for shard in kept.shards] == [(6, 1, 1)]
    select("bad", "--min-separation", 0.5, out="none").refused("Lower --min-separation")
    select(sets / "videos", "--min-separation", 0.5, out="none").refused("no stills with depth")


def test_a_video_keeps_its_unlabelled_frames(tmp_path):
    root = write_videos(tmp_path / "footage", {"a": 3, "b": 3})
    (root / "masks/a/00000.png").unlink()
    build_videos(root).succeeded()
    select("set", "--match", "a").succeeded("3 frames (2 labelled)")
    pipeline("verify", "out").succeeded()


def test_a_url_gives_the_same_set_and_the_card_names_no_address(site):
    site.login, site.query = "me:secret", "sig=secret"
    select(site.url.replace("://", "://me:secret@") + "?sig=secret", "--count", 6).succeeded()
    select(site.folder, "--count", 6, out="local").succeeded()
    assert hashes_under("out") == hashes_under("local")
    assert "partial" not in select("out", "--match", "*", out="twice").succeeded().text
    card = Path("twice/README.md").read_text()
    assert f"Selected from: videos + stills (identity {ShardSet(site.folder).identity}): count 6" in card
    assert f"(identity {ShardSet('out').identity}): match \\*" in card
    assert "selections" not in listing_of(site.folder)["parts"][0]["origin"]


def test_a_selection_of_a_benchmark_is_noted_once_and_a_short_dataset_stays_partial(mixed, run):
    def as_published(listing):
        listing["parts"][0]["origin"].update(protocol="davis", partial="4 labelled samples selected from 9")
        listing["parts"][1]["origin"].update(partial="5 labelled samples selected from 12 of 20 stills")

    edit_listing(mixed, as_published)
    select(mixed, "--fraction", 0.5).succeeded()
    select("out", "--fraction", 0.5, out="twice").succeeded()
    assert [part.origin.partial for part in ShardSet("twice").parts] == [None, "12 of 20 stills"]
    select("twice", "--match", "videos/*", out="videos").succeeded()
    scored = evaluate("--checkpoint", run, "--shards", "videos", "--allow-overlap").succeeded()
    assert scored.text.count("a selection of") == 1 and "partial" not in scored.text


def test_a_released_set_can_be_selected_from():
    select(RELEASED, "--fraction", 0.5).succeeded()
    pipeline("verify", "out").succeeded()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ([], "Give --fraction"),
        (["--fraction", 0.5, "--count", 2], "not allowed with"),
        (["--fraction", 0], "above 0"),
        (["--fraction", "nan"], "between 0 and 1"),
        (["--min-separation", 2], "between 0 and 1"),
        (["--count", 1, "--group", "("], "not a regular expression"),
        (["--count", 1, "--group", "cam[0-9]"], "No name matches --group"),
        (["--count", 15], "more than the 14"),
        (["--match", "long", "--match", "/photos/*"], "'/photos/*'. Names look like 'long'"),
        (["--fraction", 1, "--rest", "rest"], "--rest would be empty"),
        (["--count", 1, "--rest", "out"], "two folders"),
        (["--count", 1, "--rest", "out/rest"], "two folders"),
    ],
)
def test_a_mistake_is_refused_and_leaves_nothing(sets, options, phrase):
    select(sets / "mixed", *options).refused(phrase)
    assert not list(Path().iterdir())


def test_it_replaces_no_other_set(mixed, stills):
    select(mixed, "--count", 4).succeeded()
    truncate(stills / "images/003.jpg")
    build_stills(stills, out="stopped").refused("003.jpg")
    before = hashes_under(".")
    select(mixed, "--count", 4, out=mixed).refused("the set to select from")
    select(mixed, "--count", 4, out=mixed / "few").refused("inside the set")
    select(mixed, "--count", 5).refused("another set")
    select(mixed, "--count", 4, "--rest", "out", out="new").refused("another --rest")
    select("out", "--count", 1, out=mixed).refused("another set")
    select(mixed, "--count", 4, out="stopped").refused("unfinished set")
    assert hashes_under(".") == before


def test_neither_a_build_nor_a_mix_replaces_a_selection(stills, sets):
    build_stills(stills).succeeded()
    select("set", "--count", 3).succeeded()
    select(sets / "mixed", "--count", 4, out="few").succeeded()
    before = hashes_under(".")
    build_stills(stills, out="out").refused("selected from")
    build_stills(stills, "--prune", out="out").refused("selected from")
    pipeline("mix", sets / "videos", sets / "stills", "--weights", "1:3", "--out", "few").refused("selection")
    assert hashes_under(".") == before
    for _ in range(2):
        pipeline("mix", sets / "videos", "out", "--out", "mix").succeeded()


def test_damage_stops_it_and_running_again_finishes_or_repairs(mixed, sets):
    options = ["--fraction", 0.7, "--rest", "rest"]
    path = DAMAGE["flipped byte"](mixed)
    select(mixed, *options).refused(path.name)
    assert not Path("out/shardset.json").exists() and not Path("rest/shardset.json").exists()
    select(sets / "mixed", *options).succeeded()
    whole = hashes_under("out")
    DAMAGE["missing"](Path("out"))
    select(sets / "mixed", *options).succeeded()
    assert hashes_under("out") == whole


@pytest.mark.parametrize("name", ["a.json", "é.txt", "k" * 100, "k" * 101])
def test_a_header_is_the_one_that_tarfile_writes(name):
    header = tarfile.TarInfo(name)
    header.size = 512_000_000
    assert _header(name, header.size) == header.tobuf(tarfile.GNU_FORMAT, "utf-8")


def test_it_waits_for_no_torch(sets):
    command = ["-X", "importtime", "-m", "pipeline", "select", sets / "mixed", "--count", "3", "--out", "out"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert "torch" not in done.stderr
