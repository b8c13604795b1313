"""The weights that a new run starts from: a checkpoint's, a pretrained backbone's, or random ones."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.common.errors import UserError
from pipeline.common.files import sha256_of
from trainer.checkpoints.architecture import Architecture
from trainer.checkpoints.checkpoint import (
    CheckpointConfig,
    TrainedOn,
    load_weights,
    read_config,
    weights_file,
)
from trainer.checkpoints.networks import local_weights, pretrained_network, random_network
from trainer.checkpoints.published_vit import PublishedVit
from trainer.models.two_stream import TwoStream
from trainer.training.learner import reseed
from trainer.training.recipe import Inherited, Recipe


@dataclass(frozen=True)
class InitialWeights:
    """Where a new run's weights come from."""

    file: Path | None = None  # of --init or --backbone-weights
    init: CheckpointConfig | None = None
    _vits: dict[str, PublishedVit] = field(default_factory=dict)  # each remembers the files that it has read

    @classmethod
    def given(cls, init: str | Path | None, backbone_weights: Path | None) -> "InitialWeights":
        """Resolves `--init` and `--backbone-weights`."""
        if init and backbone_weights:
            raise UserError("--init and --backbone-weights contradict each other. Leave one out.")
        if init:
            return cls(file := weights_file(init), read_config(file))
        return cls(local_weights(backbone_weights) if backbone_weights else None)

    @property
    def inherited(self) -> Inherited | None:
        """What `--init` passes on to the recipe."""
        return Inherited(self.init.architecture, self.init.recipe) if self.init else None

    def sha256(self, recipe: Recipe) -> str | None:
        """Identifies the local files that a run starts from, if there are any."""
        vit = self._vit(recipe)
        files = filter(None, [self.file, vit.weights_file if vit and vit.folder else None])
        hashes = "".join(map(sha256_of, files))
        return hashlib.sha256(hashes.encode()).hexdigest() if hashes[64:] else hashes or None

    def architecture(self, recipe: Recipe) -> Architecture:
        """Returns the recipe's architecture, with the shape of its ViT."""
        vit = self._vit(recipe)
        shape = self.init.architecture.vit_shape if self.init else vit.shape() if vit else None
        return recipe.architecture.model_copy(update={"vit_shape": shape})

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
        architecture = self.architecture(recipe)
        reseed(recipe.seed, step=0)
        if self.file and self.init:
            return load_weights(random_network(architecture), self.file)
        if self.file and not recipe.pretrained:
            raise UserError("--backbone-weights and --no-pretrained contradict each other. Leave one out.")
        network = (
            pretrained_network(architecture, self.file) if recipe.pretrained else random_network(architecture)
        )
        if network.vit and (vit := self._vit(recipe)):
            vit.load_into(network.vit.backbone)
        return network

    def _vit(self, recipe: Recipe) -> PublishedVit | None:
        if self.init or not recipe.vit:
            return None
        return self._vits.setdefault(recipe.vit, PublishedVit(recipe.vit))
