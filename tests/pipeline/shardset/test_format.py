"""Shard set format 1, checked with stock tools, and the reader on sets that are not whole."""

import hashlib
import json
import re
import tarfile
import zlib

import numpy as np
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from damage import DAMAGE
from datasets_on_disk import edit_listing, listing_of, pixels
from pipeline.build.encoding import png
from pipeline.common.opencv import import_opencv
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.schema import sample_key
from streams import read_everything


def test_the_listing_and_the_indexes_describe_the_tars_exactly(sets):
    parts = listing_of(sets / "mixed")["parts"]
    assert [len(part["shards"]) for part in parts] == [2, 3]
    for part in parts:
        folder = sets / "mixed" / part["name"]
        for shard in part["shards"]:
            for file in (shard["tar"], shard["index"]):
                data = (folder / file["name"]).read_bytes()
                assert (len(data), hashlib.sha256(data).hexdigest()) == (file["size"], file["sha256"])
                assert file["sha256"][:16] in file["name"]
            entries = json.loads((folder / shard["index"]["name"]).read_text())["samples"]
            assert len(entries) == shard["samples"]
            with tarfile.open(folder / shard["tar"]["name"]) as tar:
                assert {(member.mtime, member.uname) for member in tar} == {(0, "")}
                found = {m.name: [m.offset_data, m.size, zlib.crc32(tar.extractfile(m).read())] for m in tar}
            assert found == {f"{e['key']}.{name}": at for e in entries for name, at in e["members"].items()}


def test_a_set_holds_no_path_of_its_makers_machine(sets):
    for path in (sets / "mixed").rglob("*.*"):
        assert sets.name.encode() not in path.read_bytes()


def test_stock_webdataset_reads_every_sample(sets):
    shards = sorted(map(str, (sets / "mixed").glob("*/*.tar")))
    samples = list(webdataset.WebDataset(shards, shardshuffle=False).decode("pil"))
    assert len(samples) == 22
    for sample in samples:
        size = (sample["json"]["width"], sample["json"]["height"])
        assert {sample[name].size for name in ("image.jpg", "flow.jpg", "mask.png")} == {size}
        assert ("depth.png" in sample) == (sample["json"]["video"] is None)


@given(st.sets(st.text("ab._- /é", min_size=1, max_size=120), min_size=2))
def test_keys_are_plain_short_and_distinct(names):
    keys = {sample_key(f"{name}x.jpg") for name in names}
    assert len(keys) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,80}", key) for key in keys)


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_shard_is_named(how, mixed):
    path = DAMAGE[how](mixed)
    with pytest.raises(ShardSetError, match=f"{path.name}.*Copy the set again"):
        read_everything(mixed)


@pytest.mark.parametrize("name", ["../x", "/etc/x.tar", "pipe:touch ran", "{a,b}.tar"])
@pytest.mark.parametrize("record", [lambda part: part, lambda part: part["shards"][0]["tar"]])
def test_a_listing_cannot_name_anything_outside_its_set(name, record, mixed):
    edit_listing(mixed, lambda listing: record(listing["parts"][0]).update(name=name))
    with pytest.raises(ShardSetError, match="not a valid listing"):
        ShardSet(mixed)


def test_a_newer_format_is_refused(mixed):
    (mixed / "shardset.json").write_text('{"format": 2, "laid out": "anew"}')
    with pytest.raises(ShardSetError, match=r"format 2.*Upgrade"):
        ShardSet(mixed)


def test_keys_that_a_later_release_adds_do_no_harm(mixed):
    before = read_everything(mixed)
    edit_listing(mixed, lambda listing: listing["parts"][0]["origin"].update(added_later=True))
    assert read_everything(mixed) == before


def test_a_set_without_its_listing_is_incomplete(mixed):
    (mixed / "shardset.json").unlink()
    with pytest.raises(ShardSetError, match=r"not a complete shard set.*run its build or copy again"):
        ShardSet(mixed)


def test_a_listing_saved_on_windows_reads_the_same(mixed):
    before, listing = read_everything(mixed), mixed / "shardset.json"
    listing.write_bytes(b"\xef\xbb\xbf" + listing.read_bytes().replace(b"\n", b"\r\n"))
    assert read_everything(mixed) == before


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=40)))
def test_our_pngs_decode_exactly_in_pillow_and_in_libpng(grey):
    data = png(grey)
    assert np.array_equal(pixels(data), grey)
    assert np.array_equal(import_opencv().imdecode(np.frombuffer(data, np.uint8), flags=-1), grey)
