import io
import json
import pickle
import tarfile
from pathlib import Path

import pytest
from PIL import Image

from commands import fit, pipeline
from damage import DAMAGE, index_of, repack, replace_file
from datasets_on_disk import edit_listing, flip_a_byte


def png(size, level):
    Image.new("L", size, level).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


@pytest.mark.parametrize("how", DAMAGE)
def test_verify_names_each_damaged_shard_and_the_trainer_the_first(how, mixed):
    path = DAMAGE[how](mixed)
    fit(mixed, "--steps", 12).refused(path.name)
    assert not Path("run/model.safetensors").exists()
    flip_a_byte(header := next(mixed.glob("videos/00000-*.tar")), 5)
    outcome = pipeline("verify", mixed).refused(path.name, header.name, "2 of 5")
    assert outcome.text.count("The shard file") == 2


FAULTY_WRITERS = {
    "is not a whole JPEG": lambda members: members.update({"flow.jpg": members["flow.jpg"][:900]}),
    "is not a whole PNG": lambda members: members.update({"mask.png": members["image.jpg"]}),
    "has no depth.png": lambda members: members.pop("depth.png"),
    "is not 96x64": lambda members: members.update({"mask.png": png((64, 96), 255)}),
    "levels other than": lambda members: members.update({"mask.png": png((96, 64), 1)}),
    "1 empty masks, not 0": lambda members: members.update({"mask.png": png((96, 64), 0)}),
    "counts differ": lambda members: members.pop("mask.png"),
    "json is not valid": lambda members: members.update({"json": b"{}"}),
    "not the sample": lambda members: members.update({"json": members["json"].replace(b".jpg", b"x.jpg")}),
}


@pytest.mark.parametrize("message", FAULTY_WRITERS)
def test_right_hashes_do_not_hide_a_wrong_member(message, mixed):
    repack(mixed, FAULTY_WRITERS[message])
    pipeline("verify", mixed).refused("stills/00000-", message, "1 of 5")


def test_a_member_that_only_stock_readers_would_see_is_found(mixed):
    with tarfile.open(path := next(mixed.glob("stills/00000-*.tar")), "a") as tar:
        tar.addfile(tarfile.TarInfo("extra.pkl"))
    replace_file(mixed, "tar", path.read_bytes())
    pipeline("verify", mixed).refused(path.name, "members differ")


def test_a_wrong_checksum_in_an_index_is_found(mixed):
    index = index_of(mixed)
    index["samples"][2]["members"]["depth.png"][2] ^= 1
    replace_file(mixed, "index", json.dumps(index).encode())
    pipeline("verify", mixed).refused("depth.png does not match its checksum")


def test_a_shard_that_is_listed_twice_is_found(mixed):
    edit_listing(mixed, lambda listing: (shards := listing["parts"][1]["shards"]).append(shards[0]))
    pipeline("verify", mixed).refused("occurs twice", "1 of 6")


def test_a_listing_that_hides_a_video_from_the_overlap_check_is_refused(mixed):
    edit_listing(mixed, lambda listing: listing["parts"][0]["videos"].pop())
    pipeline("verify", mixed).refused("videos differ")


def test_a_tar_that_only_stock_readers_would_take_is_named(mixed):
    assert "Note" not in pipeline("verify", mixed).succeeded().text
    (mixed / "stills/old.tar").touch()
    pipeline("verify", mixed).succeeded("stills/old.tar")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_pickle_is_never_run_and_verify_warns_off_stock_readers(mixed):
    path = repack(mixed, lambda members: members.update({"extra.pkl": pickle.dumps(Trap())}))
    fit(mixed, "--steps", 12).succeeded()
    pipeline("inspect", mixed, "--html", "page.html").succeeded()
    pipeline("export", mixed, "--out", "out").succeeded()
    pipeline("verify", mixed).refused(path.name, "extra.pkl", "would run")
    assert not Path("ran").exists()
    assert not list(Path("out").rglob("*.pkl"))


def test_a_member_that_a_later_release_adds_is_no_damage(mixed):
    repack(mixed, lambda members: members.update({"caption.txt": b"A box"}))
    pipeline("verify", mixed).succeeded()


def test_a_server_that_goes_down_is_not_taken_for_damage(site):
    site.fault = lambda name, nth: 503 if site.tars() else None
    assert "amaged" not in pipeline("verify", site.url).refused("HTTP 503").text
