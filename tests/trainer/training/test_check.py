"""The check of a fast path, on each recipe's network in bfloat16, where rounding is at its noisiest."""

import pytest
import torch

from benchmarks.networks import lively_network
from streams import stream_of
from trainer.runtime.check import Disagreement
from trainer.runtime.distributed import Distributed
from trainer.runtime.hardware import Hardware
from trainer.training.check import StepCheck
from trainer.training.initial_weights import InitialWeights
from trainer.training.learner import Learner
from trainer.training.recipe import resolve_recipe
from trainer.training.step import ForwardBackward
from vits import save_vit

BACKBONES = {"quick": "test_resnet", "depthflow": "mit-b0", "tsanet": "test_resnet"}


def step_of(name, sets, precision="bfloat16", size=64):
    """Returns a recipe's eager step, as a run sets it up, and a batch."""
    recipe = resolve_recipe(name, {"backbone": BACKBONES[name], "size": size, "width": 8, "batch_size": 2})
    network, hardware = lively_network(recipe), Hardware.choose("cpu", 0, precision)
    if recipe.vit:
        save_vit("vit")
        network.vit = (
            InitialWeights().network(recipe.model_copy(update={"vit": "vit", "pretrained": False})).vit
        )
    Learner(network, recipe, hardware, Distributed())
    batch = stream_of(sets / "mixed", sizes=[size], clip=network.clip).batch(0, range(2))
    return ForwardBackward(network, recipe, hardware), batch


@pytest.mark.slow
@pytest.mark.parametrize("name", BACKBONES)
def test_the_loss_of_any_blocks_gradient_is_caught(name, sets):
    eager, batch = step_of(name, sets)
    network = eager.network
    check, outputs = StepCheck(eager, network, [batch]), []
    check.verify(lambda *given: outputs.append(eager(*given)) or outputs[0])
    sound = {weight: weight.grad for weight in network.parameters()}

    def scaling(weights, factor):
        def replay(*_):
            for weight, gradient in sound.items():
                weight.grad = factor * gradient if weight in weights else gradient
            return outputs[0]

        return replay

    check.verify(scaling(set(), 1))
    # A block is made of layers. Of many, the hardest to notice are those with the smallest gradients.
    layers = [own for layer in network.modules() if (own := set(layer.parameters(recurse=False)))]
    norms = {weight: gradient.norm() for weight, gradient in sound.items()}
    layers = sorted(
        filter(lambda own: any(map(norms.get, own)), layers), key=lambda own: max(map(norms.get, own))
    )
    assert len(layers) > 40
    for weights in layers[:10] + layers[10 :: len(layers) // 30]:
        for lost, factor in ((weights, 0.25), ({max(weights, key=norms.get)}, 0)):
            with pytest.raises(Disagreement, match="differs"):
                check.verify(scaling(lost, factor))


def test_layer_norms_gradients_in_bfloat16_are_those_in_float32(sets):
    gradients = []
    for precision in ("bfloat16", "float32"):
        step, batch = step_of("depthflow", sets, precision, size=192)
        torch.manual_seed(0)
        step(batch, torch.tensor(1.0))
        norms = (layer for layer in step.network.modules() if isinstance(layer, torch.nn.LayerNorm))
        gradients.append(next(norms).bias.grad)
    assert torch.dist(*gradients) < 0.2 * gradients[1].norm()
