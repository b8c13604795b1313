"""Opens a shard set and reads single members through the indexes, checking each."""

import codecs
import copy
import hashlib
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from pydantic import BaseModel, ValidationError

from pipeline.shardset.errors import COMPLAINT, ShardSetError, damaged
from pipeline.shardset.identity import identity_of
from pipeline.shardset.limits import MAX_LISTING_BYTES, MAX_MEMBER_BYTES
from pipeline.shardset.schema import (
    FORMAT,
    IMAGE,
    INFO,
    LISTING,
    MASK,
    Entry,
    File,
    Index,
    Listing,
    Part,
    SampleInfo,
    Shard,
)
from pipeline.shardset.storage.addresses import open_store
from pipeline.shardset.storage.cache import Cache
from pipeline.shardset.storage.errors import MissingFile
from pipeline.shardset.storage.stores import LocalStore, Store

_READ_AHEAD = 2**18
_READS = 3  # of bytes that the network or the cache may have spoilt
# Parsing takes about 100 bytes a value. No listing or index that a build writes within its limits has more.
_MAX_VALUES = 6_000_000

Model = TypeVar("Model", bound=BaseModel)


class _Versioned(BaseModel):
    format: int


def parse_listing(data: bytes, store: Store) -> Listing:
    """Parses and checks `shardset.json`. A newer format is refused."""
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        version = parse(_Versioned, data).format
        if version > FORMAT:
            raise ShardSetError(
                f"{store} has format {version}, and this release reads up to {FORMAT}. Upgrade flowshards."
            )
        return parse(Listing, data)
    except ValueError as error:
        raise ShardSetError(
            f"{store}/{LISTING} is not a valid listing ({error}). Copy the set again."
        ) from None


class LocatedPart(NamedTuple):
    """A part, with the store that holds its files."""

    store: Store
    part: Part

    def shards(self) -> Iterator["ShardReader"]:
        """Opens each shard in turn."""
        return (ShardReader(self.store, shard) for shard in self.part.shards)

    def image_hashes(self) -> Iterator[str]:
        """Yields the hashes by which a checkpoint knows these images again."""
        for shard in self.shards():
            for entry in shard.entries:
                yield entry.content
                # An older set at a URL is not downloaded for this.
                yield shard.identity(entry) if entry.picture or shard.is_local else entry.checksum_hash


class ShardSet:
    """A complete set. In a folder, `check_sizes` also looks for every file; a server is not asked."""

    def __init__(self, location: str | Path, cache: Cache | None = None, *, check_sizes: bool = True) -> None:
        self.store = store = open_store(location, cache, COMPLAINT)
        if isinstance(store, LocalStore) and not store.path.is_dir():
            raise MissingFile(f"There is no folder {store}. Check the path, or build the set first.")
        try:
            self.listing_bytes = store.read_at_most(LISTING, MAX_LISTING_BYTES)
        except MissingFile:
            raise MissingFile(
                f"{store} is not a complete shard set: it has no {LISTING}. "
                "Check the address, or run its build or copy again to finish it."
            ) from None
        self.listing = parse_listing(self.listing_bytes, store)
        self.identity = hashlib.sha256(self.listing_bytes).hexdigest()
        self.parts = self.listing.parts
        self.located = [LocatedPart(store / part.name, part) for part in self.parts]
        for folder, part in self.located:
            if check_sizes and isinstance(folder, LocalStore):
                for file in part.files:
                    folder.check_size(file)

    def __str__(self) -> str:
        return str(self.store)


class ShardReader:
    """Reads one shard's members.

    It holds the index and no open file, so it may cross into other processes.
    """

    def __init__(self, store: Store, shard: Shard) -> None:
        self.path = f"{store}/{shard.tar.name}"
        self._store, self._tar = store, shard.tar
        index = f"{store}/{shard.index.name}"
        data = self._sound_bytes(
            shard.index,
            0,
            shard.index.size,
            lambda data: hashlib.sha256(data).hexdigest() == shard.index.sha256,
        )
        if data is None:
            raise damaged(index, f"this index of {shard.tar.name} does not match its SHA-256")
        try:
            self.entries = parse(Index, data).samples
        except ValueError as error:
            raise damaged(index, str(error)) from None
        self.labelled = [entry for entry in self.entries if MASK in entry.members]
        in_videos = Counter(entry.video for entry in self.labelled if entry.video is not None)
        listed = Counter({piece.name: piece.labelled for piece in shard.videos})
        if (len(self.entries), len(self.labelled), in_videos) != (shard.samples, shard.labelled, listed):
            raise damaged(index, "its counts differ from the listing's")

    @property
    def is_local(self) -> bool:
        """Whether it reads from this machine's disk."""
        return isinstance(self._store, LocalStore)

    def identity(self, entry: Entry) -> str:
        """Returns the identity of a sample's image. It is read if the index is too old to have it."""
        return entry.picture or identity_of(self.read(entry, IMAGE))

    def reading_from(self, tar: Path) -> Self:
        """Returns a copy that reads the local file that `Store.whole` gave."""
        reader = copy.copy(self)
        reader._store = LocalStore(tar.parent)
        return reader

    def read(self, entry: Entry, member: str) -> bytes:
        """Returns a member's bytes, checked against its CRC-32."""
        if member not in entry.members:
            raise damaged(self.path, f"{entry.key} has no {member}")
        offset, length, crc = entry.members[member]
        if offset + length > self._tar.size:
            raise damaged(self.path, f"{entry.key}.{member} lies past its end")
        if length > MAX_MEMBER_BYTES:
            raise damaged(self.path, f"{entry.key}.{member} is over the limit of {MAX_MEMBER_BYTES:,} bytes")
        data = self._sound_bytes(self._tar, offset, length, lambda data: zlib.crc32(data) == crc)
        if data is None:
            raise damaged(self.path, f"{entry.key}.{member} does not match its checksum")
        return data

    def read_all(self, entries: Iterable[Entry]) -> Iterator[dict[str, bytes]]:
        """Yields each sample's members by name, checked as by `read`. Neighbours are fetched in one read."""
        start, ahead = 0, b""
        for entry in entries:
            members = {}
            for name, (offset, length, crc) in entry.members.items():
                beyond = not start <= offset <= start + len(ahead) - length
                if beyond and length < _READ_AHEAD and offset < self._tar.size:
                    wanted = min(_READ_AHEAD, self._tar.size - offset)
                    start, ahead = offset, self._store.read(self._tar, offset, wanted)
                data = ahead[offset - start : offset - start + length]
                is_sound = len(data) == length and zlib.crc32(data) == crc
                members[name] = data if is_sound else self.read(entry, name)
            yield members

    def info(self, entry: Entry) -> SampleInfo:
        """Returns a sample's parsed JSON member."""
        try:
            return parse(SampleInfo, self.read(entry, INFO))
        except ValueError as error:
            raise damaged(self.path, f"{entry.key}.{INFO} is not valid ({error})") from None

    def _sound_bytes(
        self, file: File, offset: int, length: int, matches: Callable[[bytes], bool]
    ) -> bytes | None:
        for _ in range(_READS):
            data = self._store.read(file, offset, length)
            if len(data) == length and matches(data):
                return data
            if not self._store.forget(file):
                break
        return None


def parse(model: type[Model], data: bytes) -> Model:
    """Parses JSON within the limits, or raises a `ValueError` that names the first fault."""
    if sum(map(data.count, (b",", b"[", b"{"))) > _MAX_VALUES:
        raise ValueError(f"it is over the limit of {_MAX_VALUES:,} JSON values")
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))[:200]
        raise ValueError(": ".join(filter(None, [where, fault["msg"]]))) from None
