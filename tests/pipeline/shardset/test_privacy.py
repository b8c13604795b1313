"""No command passes on a picture's metadata, or the name of what was withheld."""

import io
import shlex
from pathlib import Path

import pytest
from PIL import Image

from commands import build_stills, evaluate, fit, pipeline
from damage import as_an_earlier_release, repack, with_comment
from datasets_on_disk import edit_listing, hashes_under, samples_of, texture, write_still
from pipeline.shardset.metadata import stripped

SECRET = b"Jo Owner"


def holds(folder, text):
    return any(text in file.read_bytes() for file in Path(folder).rglob("*") if file.is_file())


def add_metadata(folder, member="image.jpg"):
    repack(folder, lambda members: members.update({member: with_comment(members[member], SECRET)}))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_stripping_gives_the_bytes_of_a_picture_saved_with_no_metadata(options):
    def saved(**metadata):
        Image.fromarray(texture(0)).save(stream := io.BytesIO(), "JPEG", **options, **metadata)
        return stream.getvalue()

    (exif := Image.Exif())[315] = SECRET.decode()
    assert stripped(saved(exif=exif, xmp=SECRET, comment=SECRET, icc_profile=SECRET) + SECRET) == saved()


@pytest.mark.parametrize("where", ["folder", "url"])
@pytest.mark.parametrize("member", ["image.jpg", "flow.jpg"])
def test_a_set_with_metadata_is_not_passed_on(member, where, site, sets):
    add_metadata(site.folder, member)
    source = site.url if where == "url" else site.folder
    commands = [
        ["copy", source],
        ["select", source, "--fraction", 0.5, "--rest", "out/rest", "--out"],
        ["select", source, "--fraction", 1, "--out"],
        ["mix", source, sets / "held-out", "--out"],
        ["export", source, "--out"],
    ]
    for number, command in enumerate(commands):
        pipeline(*command, f"out/{number}").refused("metadata", member)
    assert not holds("out", SECRET) and not list(Path("out").rglob("shardset.json"))


def test_it_still_trains_and_the_remedy_gives_the_samples_of_a_clean_build(mixed, sets):
    add_metadata(mixed)
    as_an_earlier_release(mixed)
    fit(mixed).succeeded()
    evaluate("--checkpoint", "run", "--shards", mixed, "--allow-overlap").succeeded()
    pipeline("select", mixed, "--match", "short", "--out", "few").refused("metadata")
    remedy = pipeline("copy", mixed, "public").refused().text.partition("flowshards ")[2]
    assert not Path("few").exists() and not Path("public").exists()
    pipeline(*shlex.split(remedy)).succeeded()
    pipeline("copy", "NEW", "public").succeeded()
    pipeline("verify", "public").succeeded()
    assert samples_of("public") == samples_of(sets / "mixed")


def test_a_mix_that_holds_the_shards_already_is_refused_too(site, sets, monkeypatch):
    add_metadata(site.folder)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("pipeline.shardset.privacy.JPEGS", ())
        pipeline("mix", site.folder, sets / "held-out", "--out", "mix").succeeded()
    for source in (site.folder, site.url):
        pipeline("mix", source, sets / "held-out", "--out", "mix").refused("metadata")


def test_a_withheld_name_is_nowhere_in_the_other_side(stills, sets):
    write_still(stills, "patient", 40)
    write_still(stills, "visitor", 41)
    build_stills(stills).succeeded()
    pipeline("mix", "set", sets / "videos", "--out", "mix").succeeded()
    split = ["--match", "patient*", "--match", "videos/*", "--group", "patient", "--out", "private"]
    for _ in range(2):
        pipeline("select", "mix", *split, "--rest", "public").succeeded()
    pipeline("select", "set", "--match", "patient*", "--match", "visitor*", "--out", "both").succeeded()
    pipeline("select", "both", "--match", "visitor*", "--out", "one").succeeded()
    assert holds("private", b"patient") and not holds("public", b"patient") and not holds("one", b"patient")
    assert "videos" not in Path("public/README.md").read_text()
    before = hashes_under("public")
    pipeline("select", "mix", "--match", "visitor*", "--out", "new", "--rest", "public").refused(
        "another set"
    )
    assert hashes_under("public") == before and not Path("new").exists()


def test_the_rest_of_an_earlier_release_does_not_pass_the_name_on(mixed, sets):
    earlier = {"source": "stills", "identity": "a" * 64, "match": ["patient*"], "rest": True}
    edit_listing(mixed, lambda listing: listing["parts"][1]["origin"].update(selections=[earlier]))
    pipeline("copy", mixed, "out/copy").refused("withheld", "--strip-metadata")
    pipeline("select", mixed, "--strip-metadata", "--out", "out/clean").succeeded()
    pipeline("mix", mixed, sets / "held-out", "--out", "out/mix").succeeded()
    assert not holds("out", b"patient")
