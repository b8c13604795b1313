"""A command that writes a set replaces only what it wrote."""

import shutil
from pathlib import Path

import pytest

from commands import build_stills, pipeline
from datasets_on_disk import box, flip_a_byte, hashes_under, save
from pipeline.report import export


def copied_part(folder):
    shutil.copytree(folder / "stills", folder / "stills.bak")


def linked_part(folder):
    (folder / "more").symlink_to(shutil.copytree(folder / "stills", Path("theirs")).resolve())


def moved_part(folder):
    (folder / "stills").symlink_to((folder / "stills").rename("theirs").resolve())


def added_shard(folder):
    (folder / "stills" / f"00007-{'a' * 16}.tar").write_text("mine")


@pytest.mark.parametrize("meddle", [copied_part, linked_part, moved_part, added_shard])
@pytest.mark.parametrize("command", ["build", "mix", "select", "copy"])
def test_what_no_record_lists_is_refused_and_left_alone(command, meddle, stills, sets):
    run = {
        "build": lambda: build_stills(stills, out="out"),
        "mix": lambda: pipeline("mix", sets / "videos", sets / "stills", "--out", "out"),
        "select": lambda: pipeline("select", sets / "stills", "--count", 3, "--out", "out"),
        "copy": lambda: pipeline("copy", sets / "stills", "out"),
    }[command]
    run().succeeded()
    meddle(Path("out"))
    save(box(40), stills / "masks/003.png")
    before = hashes_under(".")
    run().refused("not part of")
    assert hashes_under(".") == before


@pytest.mark.parametrize(
    "edit", [lambda card: f"{card}Ask first.\n", lambda card: card.replace("Not", "Ours")]
)
def test_an_edited_card_stays_and_stops_a_change_before_any_work(edit, stills):
    build_stills(stills).succeeded()
    (card := Path("set/README.md")).write_text(edit(card.read_text()))
    before = hashes_under("set")
    build_stills(stills).succeeded()
    save(box(40), stills / "masks/003.png")
    build_stills(stills).refused("README.md", "edited")
    assert hashes_under("set") == before
    card.unlink()
    build_stills(stills).succeeded()


def test_the_card_of_an_earlier_release_is_kept_aside(stills):
    build_stills(stills).succeeded()
    earlier = (Path(__file__).parents[2] / "released/set-1/README.md").read_bytes()
    Path("set/README.md").write_bytes(earlier)
    save(box(40), stills / "masks/003.png")
    build_stills(stills).succeeded("is kept as")
    assert [file.read_bytes() for file in Path("set").glob(".*.README.md")] == [earlier]


def test_a_superseded_shard_that_was_changed_is_not_removed(stills):
    build_stills(stills).succeeded()
    flip_a_byte(tar := next(Path("set").glob("*/*.tar")), 600)
    save(box(40), stills / "masks/003.png")
    build_stills(stills).refused(tar.name)
    tar.rename("kept.tar")
    build_stills(stills).succeeded("0 of 1 shards to build")


def test_a_stop_after_the_swap_leaves_no_shard_without_a_record(stills, monkeypatch):
    def unlink(path, missing_ok=False, really=Path.unlink):
        if path.suffix == ".tar":
            raise OSError("stopped")
        really(path, missing_ok)

    build_stills(stills).succeeded()
    save(box(40), stills / "masks/003.png")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", unlink)
        build_stills(stills).refused("stopped")
    build_stills(stills).succeeded()
    build_stills(stills, out="clean").succeeded()
    assert hashes_under("set") == hashes_under("clean")


def test_the_page_replaces_only_itself(mixed):
    Path("notes.html").write_text("mine")
    before = hashes_under(".")
    for name in ("notes.html", mixed / "shardset.json", mixed / "README.md", next(mixed.glob("*/*.tar"))):
        pipeline("inspect", mixed, "--html", name).refused(Path(name).name)
    assert hashes_under(".") == before
    for _ in range(2):
        pipeline("inspect", mixed, "--html", "page.html").succeeded()


def test_an_export_does_not_replace_what_appears_meanwhile(sets, monkeypatch):
    def meddle(*_):
        Path("out/JPEGFlows").write_text("mine")

    monkeypatch.setattr(export, "refuse_members", meddle)
    pipeline("export", sets / "stills", "--out", "out").refused("JPEGFlows")
    assert list(hashes_under("out")) == ["JPEGFlows"]
