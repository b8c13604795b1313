"""Chooses how new input gets its flow: as the user says, else with the model that training had."""

from dataclasses import replace

from pipeline.common.console import note
from pipeline.common.errors import UserError
from pipeline.flow.methods import FlowMethod, choose_method
from pipeline.flow.options import MotionOptions
from pipeline.shardset.schema import Estimator
from trainer.checkpoints.checkpoint import CheckpointConfig


def method_for(config: CheckpointConfig, options: MotionOptions) -> FlowMethod:
    """Returns the method for options that are already applied to a kind of input, and names its model."""
    if options.flow_from or options.depth_from:
        return choose_method(options)
    # The model of the part with the most weight, in the latest training that had any.
    parts = sorted(config.trained_on, key=lambda part: (part.inherited, -part.weight))
    used = (part.origin.estimator for part in parts)
    trained = next((each for each in used if each.kind == options.motion and each.name != "given"), None)
    method = choose_method(_defaulting_to(trained, options) if trained else options)
    other = trained and not method.record().same_model(trained)
    note(f"Motion: {method.record()}" + (f". Training had another model: {trained}." if other else "."))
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
