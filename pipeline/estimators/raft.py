"""RAFT and RAFT-small, from ptlflow's layers and weights. Importing all of ptlflow would take seconds."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.estimators.protocols import FlowModel
from pipeline.estimators.ptlflow_weights import PtlflowWeights
from pipeline.shardset.schema import Estimator

ITERATIONS = 12
RELEASES = "https://github.com/hmorimitsu/ptlflow/releases/download/weights1"
CHECKPOINTS = {
    "raft": {"chairs": "590f38f7", "things": "802bbcfd", "sintel": "fb44381e", "kitti": "3a831a4b"},
    "raft-small": {"things": "b7d9f997"},
}


class Raft(PtlflowWeights):
    """A `ModelSource` of flow: RAFT or RAFT-small, by our own quicker forward pass."""

    @staticmethod
    def released(name: str) -> Mapping[str, str]:
        return {
            weights: f"{RELEASES}/{name.replace('-', '_')}-{weights}-{digest}.ckpt"
            for weights, digest in CHECKPOINTS[name].items()
        }

    def record(self) -> Estimator:
        return super().record().model_copy(update={"settings": {"iterations": ITERATIONS}})

    def load(self, device: str) -> FlowModel:
        from pipeline.estimators.raft_inference import RaftInference

        return RaftInference(self.load_into(_layers(small=self.name == "raft-small")), device)


def _layers(*, small: bool) -> Any:
    """Returns a module with the layers and sizes of ptlflow's class, and no forward pass."""
    from torch import nn

    encoders, updates = _definitions("extractor"), _definitions("update")
    encoder = encoders["SmallEncoder" if small else "BasicEncoder"]
    update_block = updates["SmallUpdateBlock" if small else "BasicUpdateBlock"]
    features, hidden, context, radius = (128, 96, 64, 3) if small else (256, 128, 128, 4)
    model: Any = nn.Module()
    model.hidden_dim, model.context_dim, model.iters = hidden, context, ITERATIONS
    model.corr_levels, model.corr_radius = 4, radius
    model.fnet = encoder(features, norm_fn="instance")
    model.cnet = encoder(hidden + context, norm_fn="none" if small else "batch")
    model.update_block = update_block(model.corr_levels, radius, hidden_dim=hidden)
    return model


def _definitions(name: str) -> dict[str, Any]:
    """Runs one of ptlflow's files that need only torch."""
    package = importlib.util.find_spec("ptlflow")
    assert package and package.origin
    path = Path(package.origin).with_name("models") / "raft" / f"{name}.py"
    spec = importlib.util.spec_from_file_location(f"ptlflow.models.raft.{name}", path)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return vars(module)
