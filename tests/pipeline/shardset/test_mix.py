import errno
import shutil
from pathlib import Path

import pytest

from commands import build_stills, build_videos, fit, pipeline
from datasets_on_disk import box, flip_a_byte, hashes_under, listing_of, save, write_stills


def weights_in(folder):
    return {part["name"]: part["weight"] for part in listing_of(folder)["parts"]}


def test_a_mix_links_its_shards(sets):
    for shard in (sets / "stills/stills").iterdir():
        assert shard.samefile(sets / "mixed/stills" / shard.name)
    assert weights_in(sets / "mixed") == {"videos": 1, "stills": 3}


def test_a_mix_copies_where_it_cannot_link(sets, monkeypatch):
    def across_file_systems(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(Path, "hardlink_to", across_file_systems)
    pipeline("mix", sets / "videos", sets / "stills", "--weights", "0.25:0.75", "--out", "mix").succeeded()
    assert hashes_under("mix") == hashes_under(sets / "mixed")


def test_nested_weights_multiply_and_equal_names_stay_apart(sets):
    pipeline("mix", sets / "mixed", sets / "held-out", "--weights", "2:1", "--out", "mix").succeeded()
    assert weights_in("mix") == {"videos": 1, "stills": 3, "videos-2": 2}


def test_a_mix_is_remade_when_a_part_changed(sets, stills):
    build_stills(stills).succeeded()
    pipeline("mix", sets / "videos", "set", "--out", "mix").succeeded()
    save(box(30), stills / "masks/000.png")
    build_stills(stills).succeeded()
    pipeline("mix", sets / "videos", "set", "--out", "mix").succeeded()
    assert hashes_under("mix/stills") == hashes_under("set/stills")


def test_another_mix_is_never_replaced(sets, mixed, tmp_path):
    before = hashes_under(mixed)
    pipeline("mix", sets / "videos", sets / "stills", "--out", mixed).refused("at 1:3, not", "at 1:1")
    build_stills(write_stills(tmp_path / "others", 3, seed=70)).succeeded()
    pipeline("mix", sets / "videos", "set", "--weights", "1:3", "--out", mixed).refused("other images")
    pipeline("mix", mixed, sets / "stills", "--out", mixed).refused("one of the sets to mix")
    assert hashes_under(mixed) == before


def test_a_damaged_shard_is_not_passed_on(sets):
    flip_a_byte(shard := next(Path(shutil.copytree(sets / "stills", "copy")).glob("*/*.tar")), 600)
    pipeline("mix", sets / "videos", "copy", "--out", "mix").refused(shard.name, "damaged")
    assert not Path("mix/shardset.json").exists()


@pytest.mark.parametrize(
    ("weights", "message"), [("1:2:3", "each set: 2, not 3"), ("1:0", "positive"), ("a:b", "such as 1:3")]
)
def test_wrong_weights_are_explained(weights, message, sets):
    pipeline("mix", sets / "videos", sets / "stills", "--weights", weights, "--out", "mix").refused(message)


def test_a_mix_takes_sets_at_urls(sets, site):
    pipeline("mix", site.url, sets / "held-out", "--out", "from-url").succeeded()
    pipeline("mix", sets / "mixed", sets / "held-out", "--out", "from-folder").succeeded()
    assert hashes_under("from-url") == hashes_under("from-folder")


def test_mix_and_fit_say_where_estimators_differ(sets, videos):
    build_videos(videos, "--flow-max-side", 64).succeeded()
    said = [
        "flow estimators differ: videos has flow by dis",
        "flow_max_side 960; videos-2",
        "flow_max_side 64",
    ]
    pipeline("mix", sets / "mixed", "set", "--out", "mix").succeeded(*said)
    fit(sets / "mixed", "--shards", "set").succeeded(*said)
    assert said[0] in Path("mix/README.md").read_text()
    assert (
        "differ" not in pipeline("mix", sets / "mixed", sets / "held-out", "--out", "alike").succeeded().text
    )
