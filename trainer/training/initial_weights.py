"""The weights that a new run starts from: a checkpoint's, a pretrained backbone's, or random ones."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.common.errors import UserError
from pipeline.common.files import sha256_of
from trainer.checkpoints.checkpoint import (
    CheckpointConfig,
    TrainedOn,
    load_weights,
    read_config,
    weights_file,
)
from trainer.checkpoints.networks import local_weights, pretrained_network, random_network
from trainer.models.two_stream import TwoStream
from trainer.training.learner import reseed
from trainer.training.recipe import Recipe


@dataclass(frozen=True)
class InitialWeights:
    """Where a new run's weights come from."""

    file: Path | None = None  # of --init or --backbone-weights
    init: CheckpointConfig | None = None

    @classmethod
    def given(cls, init: Path | None, backbone_weights: Path | None) -> "InitialWeights":
        """Resolves `--init` and `--backbone-weights`."""
        if init and backbone_weights:
            raise UserError("--init and --backbone-weights contradict each other. Leave one out.")
        if init:
            return cls(weights_file(init), read_config(weights_file(init)))
        return cls(local_weights(backbone_weights) if backbone_weights else None)

    @property
    def sha256(self) -> str | None:
        return sha256_of(self.file) if self.file else None

    @property
    def trained_on(self) -> list[TrainedOn]:
        """The training data that comes with `--init`."""
        return (
            [part.model_copy(update={"inherited": True}) for part in self.init.trained_on]
            if self.init
            else []
        )

    def network(self, recipe: Recipe) -> TwoStream:
        """Builds the recipe's network with these weights."""
        reseed(recipe.seed, step=0)
        if self.file and self.init:
            return load_weights(random_network(recipe.architecture), self.file)
        if recipe.pretrained:
            return pretrained_network(recipe.architecture, self.file)
        if self.file:
            raise UserError("--backbone-weights and --no-pretrained contradict each other. Leave one out.")
        return random_network(recipe.architecture)
