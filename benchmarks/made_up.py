"""Datasets and sets with many samples and few bytes, for measuring what grows with the count."""

import hashlib
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pipeline.build.encoding import jpeg, png
from pipeline.build.options import SHARD_SIZES
from pipeline.shardset import schema
from pipeline.shardset.schema import File, Kind, Shard, VideoPiece
from pipeline.shardset.writer import EncodedSample, ShardSlot, write_shard

_SIDE = 16
_FRAMES = 32  # of a video, about as in YouTube-VOS
_GREY = np.triu(np.full((_SIDE, _SIDE), 255, np.uint8))
_JPEG, _PNG = jpeg(np.dstack([_GREY] * 3)), png(_GREY)


def write_folders(root: Path, stills: int) -> None:
    for folder, extension, data in [("images", "jpg", _JPEG), ("masks", "png", _PNG), ("depth", "png", _PNG)]:
        (root / folder).mkdir(parents=True)
        for number in range(stills):
            (root / folder / f"{number}.{extension}").write_bytes(data)


def write_large_set(folder: Path, samples: int, kind: Kind) -> None:
    """Its shards are hard links to one tar."""
    (folder / kind).mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        first = write_shard(ShardSlot(Path(scratch), Path(scratch), 0, "0" * 64), _samples(kind))
        shards = [
            _repeated(first, Path(scratch), folder / kind, number)
            for number in range(math.ceil(samples / first.samples))
        ]
    unstated = dict.fromkeys(("split", "credit", "terms", "protocol"))
    estimator = schema.Estimator(kind="flow", name="given")
    origin = schema.Origin(dataset="made up", estimator=estimator, settings={}, seed=0, **unstated)
    videos = [
        schema.Video(name=piece.name, frames=_FRAMES, fingerprint=_sha256(piece.name.encode()))
        for shard in shards
        for piece in shard.videos
    ]
    part = schema.Part(name=kind, kind=kind, weight=1, origin=origin, videos=videos, shards=shards)
    listing = schema.Listing(format=schema.FORMAT, parts=[part])
    (folder / schema.LISTING).write_text(listing.model_dump_json(indent=1))


def _samples(kind: Kind) -> Iterator[EncodedSample]:
    for number in range(SHARD_SIZES[kind]):
        video, frame = (f"@{number // _FRAMES}", number % _FRAMES) if kind == "videos" else (None, None)
        info = schema.SampleInfo(
            source=f"{number}.jpg", width=_SIDE, height=_SIDE, split=None, video=video, frame=frame, motion={}
        )
        yield EncodedSample(
            info, {schema.IMAGE: _JPEG, schema.FLOW: _JPEG, schema.MASK: _PNG}, "0" * 64, False
        )


def _repeated(shard: Shard, source: Path, target: Path, number: int) -> Shard:
    """With videos of its own, and so its own index."""
    index = (source / shard.index.name).read_bytes().replace(b"@", b"%d@" % number)
    files = {
        "tar": File(name=f"{number:05d}{shard.tar.name[5:]}", size=shard.tar.size, sha256=shard.tar.sha256),
        "index": File(
            name=f"{number:05d}-{_sha256(index)[:16]}.json", size=len(index), sha256=_sha256(index)
        ),
    }
    (target / files["tar"].name).hardlink_to(source / shard.tar.name)
    (target / files["index"].name).write_bytes(index)
    videos = [VideoPiece(name=f"{number}{piece.name}", labelled=piece.labelled) for piece in shard.videos]
    return shard.model_copy(update={**files, "videos": videos})


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
