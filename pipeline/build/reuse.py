"""Takes a sample's depth or flow from the set that is being built again, so that it spares the model."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.build.plan import BUILD_VERSION, Hashes
from pipeline.flow.methods import EstimatedFlow, FlowMethod
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.reader import ShardReader
from pipeline.shardset.schema import DEPTH, FLOW, Entry, Part, Shard
from pipeline.shardset.storage.stores import LocalStore
from pipeline.sources.items import Item


class Earlier(NamedTuple):
    """Where a model's output lies in the complete set."""

    shard: Shard
    entry: Entry


class Reused(NamedTuple):
    """A model's output as a shard stored it: a depth map's PNG, or else a flow picture's JPEG."""

    member: str
    data: bytes
    motion: dict[str, Any]


def estimate_keys(items: Iterable[Item], method: FlowMethod, hashes: Hashes) -> dict[str, str]:
    """Returns, by source, a hash of all that decides the model's output. With no model there are none."""
    if not method.model:
        return {}
    record = method.record()
    # What a model's files are called decides nothing, but a flow model's name is its architecture.
    names = {"weights", "name"} if record.kind == "depth" else {"weights"}
    model = json.dumps([BUILD_VERSION, record.model_dump(exclude=names)], sort_keys=True)

    def key(item: Item) -> str:
        neighbours = item.neighbours if isinstance(method, EstimatedFlow) else ()
        files = [(0, item.image), *neighbours, *([(2, item.sized_like)] if item.sized_like else [])]
        return hashlib.sha256(
            f"{model}{[(role, hashes[file]) for role, file in files]}".encode()
        ).hexdigest()[:32]

    return {item.source: key(item) for item in items}


def earlier_estimates(folder: Path, parts: Sequence[Part]) -> dict[str, Earlier]:
    """Returns the outputs that a complete set holds, by their keys."""
    found: dict[str, Earlier] = {}
    for part in parts:
        for shard in part.shards:
            with suppress(ShardSetError):
                entries = ShardReader(LocalStore(folder / part.name), shard).entries
                found |= {entry.estimate: Earlier(shard, entry) for entry in entries if entry.estimate}
    return found


def read_reused(folder: Path, earlier: Mapping[str, Earlier]) -> dict[str, Reused]:
    """Reads these outputs from a part's folder, by source. Those that are damaged are left to the model."""
    shards = {shard.tar.name: shard for shard, _ in earlier.values()}
    reader_of = cache(lambda name: ShardReader(LocalStore(folder), shards[name]))
    reused = {}
    for source, (shard, entry) in earlier.items():
        with suppress(ShardSetError):
            reader, member = reader_of(shard.tar.name), DEPTH if DEPTH in entry.members else FLOW
            reused[source] = Reused(member, reader.read(entry, member), reader.info(entry).motion)
    return reused
