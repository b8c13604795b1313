"""Chooses how new input gets its flow: as the user says, else as training's was made."""

from dataclasses import replace
from typing import Any

from pipeline.common.console import note
from pipeline.common.errors import UserError
from pipeline.flow.maker import FlowMaker
from pipeline.flow.methods import FlowMethod, choose_method
from pipeline.flow.options import MotionOptions
from pipeline.shardset.schema import Estimator
from trainer.checkpoints.checkpoint import CheckpointConfig


class TrainedFlow(FlowMaker):
    """Makes the flow that a checkpoint expects, and says by which model."""

    def __init__(self, config: CheckpointConfig, options: MotionOptions, device: str) -> None:
        super().__init__(device=device, **vars(options))
        # First the part with the most weight, in the latest training.
        parts = sorted(config.trained_on, key=lambda part: (part.inherited, -part.weight))
        self._trained = [part.origin.estimator for part in parts]

    def _choose(self, options: MotionOptions) -> FlowMethod:
        is_given = bool(options.flow_from or options.depth_from)
        alike = (each for each in self._trained if (each.name == "given") == is_given)
        trained = next((each for each in alike if each.kind == options.motion), None)
        if trained and not is_given:
            options = _defaulting_to(trained, options)
        record = (method := choose_method(options)).record()
        if trained and record.same_model(trained) and not options.depth_kind:
            kind: Any = trained.settings.get("depth_kind")
            if kind != record.settings.get("depth_kind"):
                method = choose_method(replace(options, depth_kind=kind or "inverse"))
        if not is_given:
            other = trained and not record.same_model(trained)
            note(f"Motion: {record}" + (f". Training had another model: {trained}." if other else "."))
        return method


def _defaulting_to(trained: Estimator, options: MotionOptions) -> MotionOptions:
    if trained.kind == "depth":
        if not options.depth_model and "/" not in trained.name:  # a folder's own name, and no hub's
            raise UserError(
                f"The checkpoint was trained with {trained}, from a folder. Give it as --depth-model."
            )
        return replace(options, depth_model=options.depth_model or trained.name)
    if options.flow_model not in (None, trained.name):
        return options
    weights = options.flow_weights or trained.weights
    if trained.sha256 and not weights:
        raise UserError(
            f"The checkpoint had {trained}, from a weights file (SHA-256 {trained.sha256[:12]}). "
            "Give --flow-weights that file, or choose another --flow-model."
        )
    return replace(options, flow_model=trained.name, flow_weights=weights)
