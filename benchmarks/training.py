"""Training steps at 512 from shards, against mixed precision and fused Adam on tensors that are ready."""

import time
from collections.abc import Iterator
from itertools import count, islice

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.baselines import baseline_of, library_layers
from benchmarks.material import Material
from benchmarks.mixes import frames_and_stills
from benchmarks.networks import lively_network
from benchmarks.race import Result, race
from pipeline.common.errors import UserError
from pipeline.shardset.reader import LocatedPart
from trainer.data.loader import load_batches
from trainer.runtime.distributed import Distributed
from trainer.runtime.hardware import Hardware, as_input
from trainer.training.fast_paths import gains_by_compiling
from trainer.training.learner import Learner, reseed
from trainer.training.plan import stream_for
from trainer.training.recipe import Recipe, resolve_recipe

_ROUNDS = 2


def compare(material: Material, hardware: Hardware) -> Iterator[Result]:
    located = frames_and_stills(material)
    for model, cpu_batch in (("depthflow", 2), ("tsanet", 1)):
        recipe = resolve_recipe(model, {"size": 512, "batch_size": None if hardware.is_gpu else cpu_batch})
        yield _compare(recipe, located, hardware)


def _compare(recipe: Recipe, located: list[LocatedPart], hardware: Hardware) -> Result:
    steps = 30 if hardware.is_gpu else 1  # in each round
    network = lively_network(recipe)
    baseline, learner = (
        baseline_of(network, hardware).train(),
        Learner(network, recipe, hardware, Distributed()),
    )
    stream, compiled = (
        stream_for(located, recipe, network.clip),
        gains_by_compiling(recipe, recipe.steps, hardware),
    )
    started = time.perf_counter()
    learner.prepare(stream, compiled=compiled)
    start_up = time.perf_counter() - started

    for layer in baseline.modules():
        if recipe.freeze_batch_norm and isinstance(layer, nn.BatchNorm2d):
            layer.eval()
    optimiser, plain_steps = torch.optim.Adam(baseline.parameters(), lr=recipe.lr, fused=True), count(1)
    first = stream.batch(0, range(recipe.batch_size))
    images, flows = (as_input(pictures.to(hardware.device)) for pictures in (first.image, first.flow))
    truth = first.mask.to(hardware.device).long()

    def train_plainly(steps: int) -> None:
        for step in islice(plain_steps, steps):
            reseed(recipe.seed, step)
            optimiser.zero_grad()
            with library_layers(hardware):
                loss = cross_entropy(baseline(images, flows), truth)
            loss.backward()
            optimiser.step()

    losses: list[Tensor] = []
    with load_batches(hardware, stream, range(1 + _ROUNDS * steps), Distributed()) as batches:

        def train(steps: int) -> None:
            losses.extend(learner.train_step(batch).loss for batch in islice(batches, steps))

        train_plainly(1)
        train(1)
        theirs, own = _gradients(baseline), _gradients(network)
        plain, ours = race(
            lambda: train_plainly(steps),
            lambda: train(steps),
            items=steps * recipe.batch_size,
            rounds=_ROUNDS,
        )
    if not torch.stack(losses).isfinite().all():
        raise UserError(f"The loss of {recipe.model} is not finite.")
    return Result(
        work=f"Training of {recipe.model} with {recipe.backbone}",
        unit="samples",
        plain=plain.rate,
        ours=ours.rate,
        gap=((own - theirs).norm() / theirs.norm()).item(),
        most_gap=0.01 if hardware.precision == torch.float32 else 0.25,
        gap_in="of the first step's gradient",
        remark=f"Batch {recipe.batch_size}{', compiled' * compiled}; {start_up:.0f} s to start.",
    )


def _gradients(network: nn.Module) -> Tensor:
    return torch.cat([weight.grad.flatten() for weight in network.parameters() if weight.grad is not None])
