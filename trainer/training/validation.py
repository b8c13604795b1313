"""Scores a run's weights on a held-out set while it trains."""

import copy
from collections.abc import Mapping, Sequence

from torch import Tensor

from pipeline.common.errors import UserError
from pipeline.shardset.reader import ShardSet
from trainer.checkpoints.checkpoint import CheckpointConfig, Rating
from trainer.data.frames import list_videos
from trainer.inference.runner import Runner
from trainer.models.two_stream import TwoStream
from trainer.runtime.distributed import Distributed
from trainer.runtime.hardware import Hardware
from trainer.runtime.signals import StopRequest
from trainer.scores.provenance import provenance_notes
from trainer.scores.report import Report
from trainer.scores.shards import protocol_of, score_videos


class Validation:
    """Scores weights as `evaluate` would score their checkpoint. The ranks share out the videos."""

    def __init__(
        self,
        shard_set: ShardSet,
        network: TwoStream,
        config: CheckpointConfig,
        hardware: Hardware,
        dist: Distributed,
        *,
        allow_overlap: bool,
    ) -> None:
        self.notes: Sequence[str] = provenance_notes(config, shard_set, allow_overlap=allow_overlap)
        videos = list_videos(shard_set, config.recipe.get("still_flow", "stored"))
        self._protocol = protocol_of(shard_set)
        if not any(
            self._protocol.within_ends([frame for frame in video if frame.labelled]) for video in videos
        ):
            raise UserError(
                f"{shard_set} has nothing to score: its protocol, {self._protocol.name}, leaves out "
                f"{self._protocol.leaves_out}, and no video has a third. Build your own videos again into a "
                "new folder, and all their labelled frames are scored."
            )
        self._videos = [videos[number] for number in dist.share_of(len(videos))]
        self._network = copy.deepcopy(network)
        self._runner = Runner(self._network, config.architecture.size, hardware, compiles=False)
        self._dist, self._identity = dist, shard_set.identity

    def rating(self, scores: Mapping[str, float]) -> Rating:
        """Picks from what `score` returned the measure that ranks checkpoints."""
        measure = next(name for name in ("JF_mean", "J_mean", "S") if f"val_{name}" in scores)
        return Rating(set=self._identity, measure=measure, score=scores[f"val_{measure}"])

    def score(self, weights: Mapping[str, Tensor], stop: StopRequest) -> dict[str, float] | None:
        """Returns the main scores, or None if a request to stop cut it short."""
        # Batch norm's statistics may differ between ranks, and the checkpoint has rank 0's.
        self._network.load_state_dict(
            self._dist.from_main(lambda: {name: tensor.cpu() for name, tensor in weights.items()})
        )
        own = score_videos(self._runner, self._videos, self._protocol, until=lambda: bool(stop))
        if self._dist.any(bool(stop)):
            return None
        report = Report(self._protocol)
        for share in self._dist.all_gather(own.videos):
            for video, frames in share.items():
                report.add(video, frames)
        return {
            f"val_{name}": value
            for name, value in report.overall().items()
            if value is not None and not name.endswith(("_recall", "_decay"))
        }
