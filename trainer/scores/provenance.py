"""Compares a set that is to be scored with the data that a network was trained on."""

from collections.abc import Sequence

from pipeline.common.errors import UserError, some_of
from pipeline.shardset.reader import ShardSet
from trainer.checkpoints.checkpoint import TrainedOn


def provenance_notes(
    trained_on: Sequence[TrainedOn], shard_set: ShardSet, *, allow_overlap: bool
) -> list[str]:
    """Returns notes on partial sets and other estimators, and refuses a set that was trained on."""
    notes = [
        f"Note: {part.name} is partial, with {part.origin.partial}."
        for part in shard_set.parts
        if part.origin.partial
    ]
    if not trained_on:
        return [*notes, "Note: the checkpoint does not record its training data, so overlap is not checked."]
    return (
        notes + _overlap_notes(trained_on, shard_set, allow_overlap) + _estimator_notes(trained_on, shard_set)
    )


def _overlap_notes(trained_on: Sequence[TrainedOn], shard_set: ShardSet, allowed: bool) -> list[str]:
    trained = {fingerprint for part in trained_on for fingerprint in (part.fingerprint, *part.videos)}
    videos = [video for part in shard_set.parts for video in part.videos]
    seen = [video.name for video in videos if video.fingerprint in trained]
    seen += [part.name for part in shard_set.parts if not part.videos and part.fingerprint in trained]
    if not seen:
        return []
    overlap = f"The network is trained on data of {shard_set}: {some_of(seen)}."
    if not allowed:
        raise UserError(f"{overlap} Score it on other data, or add --allow-overlap.")
    return [overlap]


def _estimator_notes(trained_on: Sequence[TrainedOn], shard_set: ShardSet) -> list[str]:
    trained = [part.origin.estimator for part in trained_on]
    names = " and ".join(dict.fromkeys(map(str, trained)))
    return [
        f"Note: {part.name} has {part.origin.estimator}, but training had {names}."
        for part in shard_set.parts
        if not any(part.origin.estimator.same_model(estimator) for estimator in trained)
    ]
