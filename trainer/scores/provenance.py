"""Compares a set that is to be scored with the data that a network was trained on."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from PIL import ImageStat

from pipeline.common.errors import UserError
from pipeline.shardset.pictures import picture_of
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.schema import IMAGE, OWN_PROTOCOL
from trainer.checkpoints.checkpoint import CheckpointConfig, TrainedOn
from trainer.checkpoints.seen_images import short_hash, unpack_hashes

_NAMED = 5
_BLANK = 2  # levels of standard deviation


def truth_notes(shard_set: ShardSet) -> list[str]:
    """Returns notes on parts that are partial, a selection of a benchmark, or model-labelled."""
    notes = []
    for part in shard_set.parts:
        if part.origin.partial:
            notes.append(f"Note: {part.name} is partial, with {part.origin.partial}.")
        whole = max((each.labelled or math.inf for each in part.origin.selections), default=0)
        if (
            part.origin.protocol not in (None, OWN_PROTOCOL)
            and not part.origin.partial
            and part.labelled < whole
        ):
            notes.append(
                f"Note: {part.name} is a selection of {part.origin.dataset}, not the whole benchmark."
            )
        if share := part.model_labelled_share:
            notes.append(
                f"Note: the truth of {part.name} is model-labelled: {share}. "
                "Scores on those masks measure agreement with that model."
            )
    return notes


def provenance_notes(config: CheckpointConfig, shard_set: ShardSet, *, allow_overlap: bool) -> list[str]:
    """Returns notes on the truth and on other estimators, and refuses a set that was trained on."""
    notes = truth_notes(shard_set)
    if config.chosen_by and config.chosen_by.set == shard_set.identity:
        notes.append(
            "Note: this checkpoint was chosen as the best on this set, so its scores here are optimistic."
        )
    if not (trained_on := config.trained_on):
        return [*notes, "Note: the checkpoint does not record its training data, so overlap is not checked."]
    if not all(part.images for part in trained_on):
        notes.append("Note: the checkpoint has no hashes of its training images, so overlap may be missed.")
    return (
        notes + _overlap_notes(trained_on, shard_set, allow_overlap) + _estimator_notes(trained_on, shard_set)
    )


def _overlap_notes(trained_on: Sequence[TrainedOn], shard_set: ShardSet, allowed: bool) -> list[str]:
    trained = {fingerprint for part in trained_on for fingerprint in (part.fingerprint, *part.videos)}
    videos = [video for part in shard_set.parts for video in part.videos]
    seen = [video.name for video in videos if video.fingerprint in trained]
    seen += [part.name for part in shard_set.parts if not part.videos and part.fingerprint in trained]
    images = {short for part in trained_on for short in unpack_hashes(part.images)}
    seen = seen or list(islice(_seen_scenes(shard_set, images), _NAMED + 1))
    if not seen:
        return []
    names = ", ".join(seen[:_NAMED]) + " and more" * bool(seen[_NAMED:])
    overlap = f"The network is trained on data of {shard_set.store.name}: {names}."
    if not allowed:
        raise UserError(f"{overlap} Score it on other data, or add --allow-overlap.")
    return [overlap]


def _seen_scenes(shard_set: ShardSet, images: set[bytes]) -> Iterator[str]:
    """Names the videos and stills that have one of these images. Any two datasets may share a blank one."""
    named: set[str] = set()
    for shard in (shard for located in shard_set.located for shard in located.shards()) if images else ():
        for entry in shard.entries:
            if entry.video in named:
                continue
            if known := images & set(
                map(short_hash, (shard.identity(entry), entry.content, entry.checksum_hash))
            ):
                if max(ImageStat.Stat(picture_of(shard, entry, IMAGE)).stddev) < _BLANK:
                    images -= known
                else:
                    named.add(name := entry.video or shard.info(entry).source)
                    yield name


def _estimator_notes(trained_on: Sequence[TrainedOn], shard_set: ShardSet) -> list[str]:
    trained = [part.origin.estimator for part in trained_on]
    names = " and ".join(dict.fromkeys(map(str, trained)))
    return [
        f"Note: {part.name} has {part.origin.estimator}, but training had {names}."
        for part in shard_set.parts
        if not any(part.origin.estimator.same_model(estimator) for estimator in trained)
    ]
