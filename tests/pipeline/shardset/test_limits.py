"""Input past a stated limit is refused before it is read, and a million samples open in little memory."""

import json
import os
import struct
import tracemalloc
import zlib

import pytest

from benchmarks.made_up import write_large_set
from commands import build_stills, fit, pipeline
from damage import index_of, repack, replace_file
from datasets_on_disk import edit_listing
from pipeline.shardset import limits
from streams import sample_at, stream_of


def test_a_listing_past_the_limit_is_refused_in_a_folder_and_from_an_endless_body(site):
    site.fault = lambda name, nth: "endless"
    pipeline("inspect", site.url).refused("over the limit of 100,000,000 bytes")
    os.truncate(site.folder / "shardset.json", 10**12)
    pipeline("inspect", site.folder).refused("over the limit of 100,000,000 bytes")


def test_a_listing_that_would_not_open_is_never_written(stills, monkeypatch):
    monkeypatch.setattr("pipeline.shardset.output.MAX_LISTING_BYTES", 1000)
    build_stills(stills, "--shard-size", 1).refused("over the limit", "--shard-size")
    build_stills(stills, "--shard-size", 100_001).refused("over the limit of 100,000")


@pytest.mark.parametrize(
    "claim",
    [
        lambda shard: shard["index"].update(size=limits.MAX_INDEX_BYTES + 1),
        lambda shard: shard.update(samples=10**6, labelled=10**6),
        lambda shard: shard.update(samples=10**12, labelled=10**12),
    ],
)
def test_a_listings_claims_are_refused_before_anything_is_fetched_or_planned(claim, site):
    edit_listing(site.folder, lambda listing: claim(listing["parts"][1]["shards"][0]))
    fit(site.url).refused("over the limit")
    assert len(site.requests) == 1


def test_a_member_past_the_limit_is_not_read(mixed):
    index = index_of(mixed)
    index["samples"][0]["members"]["image.jpg"][1] = limits.MAX_MEMBER_BYTES + 1
    replace_file(mixed, "index", json.dumps(index).encode())
    os.truncate(next(mixed.glob("stills/00000-*.tar")), 10**9)
    edit_listing(mixed, lambda listing: listing["parts"][1]["shards"][0]["tar"].update(size=10**9))
    fit(mixed, "--steps", 12).refused("image.jpg is over the limit of 512,000,000 bytes")


def test_a_source_file_past_the_limit_is_named(stills):
    os.truncate(stills / "images/002.jpg", limits.MAX_MEMBER_BYTES + 1)
    build_stills(stills).refused("002.jpg", "over the limit of 512,000,000 bytes")


def test_a_small_member_that_claims_too_many_pixels_is_not_decoded(mixed):
    def enlarge(members):
        mask = members["mask.png"]
        header = b"IHDR" + struct.pack(">II", 11_000, 11_000) + mask[24:29]
        members["mask.png"] = mask[:12] + header + struct.pack(">I", zlib.crc32(header)) + mask[33:]

    repack(mixed, enlarge)
    pipeline("verify", mixed).refused("over the limit of 120,000,000 pixels")
    fit(mixed, "--steps", 12).refused("over the limit of 120,000,000 pixels")


@pytest.mark.slow
def test_the_order_and_indexes_of_a_million_samples_stay_under_200_mb(tmp_path):
    write_large_set(tmp_path / "set", 1_000_000, "stills")
    tracemalloc.start()
    try:
        stream = stream_of(tmp_path / "set", window=32)
        for position in range(0, 1_100_000, 5_000):  # more shards than are kept, and into a second pass
            sample_at(stream, position)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert stream.located[0].part.labelled >= 1_000_000
    assert peak < 200e6
