"""Seeded properties of the index and the order, and fuzzing of what reads other people's files."""

import copy
import json
import shutil
import tarfile
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damage import index_of, replace_file
from datasets_on_disk import listing_of
from pipeline.report.card import dataset_card
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.reader import ShardReader, ShardSet
from pipeline.shardset.schema import SampleInfo, sample_key
from pipeline.shardset.storage.stores import LocalStore
from pipeline.shardset.verify import verify_shards
from pipeline.shardset.writer import EncodedSample, ShardSlot, write_shard
from streams import read_everything, stream_of

names = st.text(st.characters(codec="utf-8", exclude_characters="/\\\0"), min_size=1, max_size=300)
sizes = st.sampled_from([0, 1, 511, 512, 513]) | st.integers(0, 3000)
members = st.dictionaries(
    st.sampled_from(["image.jpg", "flow.jpg", "mask.png", "depth.png"]),
    sizes.flatmap(lambda size: st.randoms(use_true_random=True).map(lambda rng: rng.randbytes(size))),
)


@given(st.dictionaries(names.map("{}.jpg".format), members, max_size=6))
def test_an_index_finds_what_tar_finds_for_any_names_and_sizes(samples):
    facts = {"width": 1, "height": 1, "split": None, "video": None, "frame": None, "motion": {}}
    with tempfile.TemporaryDirectory() as name:
        written = [
            EncodedSample(SampleInfo(source=s, **facts), held, "0" * 64, False) for s, held in samples.items()
        ]
        shard = write_shard(ShardSlot(folder := Path(name), folder, 0, "0" * 64), written)
        reader = ShardReader(LocalStore(folder), shard)
        ours = {f"{e.key}.{member}": reader.read(e, member) for e in reader.entries for member in e.members}
        with tarfile.open(folder / shard.tar.name) as tar:
            assert ours == {member.name: tar.extractfile(member).read() for member in tar}
        assert [reader.info(entry).source for entry in reader.entries] == list(samples)
    assert all(
        ours[f"{sample_key(s)}.{m}"] == data for s, held in samples.items() for m, data in held.items()
    )


def places_in(value, place=()):
    yield place
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield from places_in(child, (*place, key))


ODD = [None, True, -1, 0, 1, 2, 2**63, 10**400, 1.5, 1e999, "", ".", "../x", "pipe:touch ran", "\0", "\ud800"]
ODD += ["stills", "videos", "depth", "x" * 5000, [], {}, [0, 0, 0], "delete", "repeat"]


@st.composite
def mutated(draw, document):
    """JSON with one or two wrong values, or with wrong bytes."""
    if draw(st.integers(0, 4)) == 0:
        data = json.dumps(document).encode()
        at, junk = draw(st.integers(0, len(data))), draw(st.binary(max_size=4) | st.just(b"[" * 10**5))
        return data[:at] + junk + data[at + draw(st.sampled_from([0, 1, 50, len(data)])) :]
    root = [copy.deepcopy(document)]
    for _ in range(draw(st.integers(1, 2))):
        *path, key = draw(st.sampled_from(list(places_in(root))[1:]))
        parent, value = root, draw(st.sampled_from(ODD))
        for step in path:
            parent = parent[step]
        if value == "delete" and parent is not root:
            del parent[key]
        elif value == "repeat" and isinstance(parent, list):
            parent.append(copy.deepcopy(parent[key]))
        else:
            parent[key] = copy.deepcopy(value)
    return json.dumps(root[0]).encode()


@pytest.mark.parametrize("file", ["listing", "index"])
def test_a_mangled_file_fails_with_our_own_error_or_gives_only_true_bytes(file, sets, mixed):
    true_members, outcomes = set(read_everything(mixed)), Counter()

    @settings(max_examples=300)
    @given(mutated(listing_of(mixed) if file == "listing" else index_of(mixed)))
    def read(data):
        if file == "listing":
            (mixed / "shardset.json").write_bytes(data)
        else:
            shutil.copy(sets / "mixed/shardset.json", mixed)
            replace_file(mixed, "index", data)
        try:
            dataset_card(ShardSet(mixed).listing)
            with suppress(ShardSetError):
                stream_of(mixed, clip=(-1, 0, 1)).batch(0, range(6))
            list(verify_shards(ShardSet(mixed)))
            assert set(read_everything(mixed)) <= {*true_members, b""}
            outcomes["read"] += 1
        except ShardSetError as error:
            assert str(mixed) in str(error)
            outcomes["refused"] += 1

    read()
    assert outcomes["read"] and outcomes["refused"] > 100
    assert not Path("ran").exists()
