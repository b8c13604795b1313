"""The training loop, for either network and any number of processes."""

import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pipeline.common.errors import UserError
from trainer.checkpoints.checkpoint import Rating
from trainer.data.batch import Batch
from trainer.runtime.distributed import Distributed
from trainer.runtime.signals import StopRequest
from trainer.training.learner import Learner
from trainer.training.logger import Logger
from trainer.training.recipe import Recipe

if TYPE_CHECKING:
    from trainer.training.validation import Validation

_REPORT_EVERY = 10
_PICTURES_A_RUN = 20


def train(
    learner: Learner,
    batches: Iterable[Batch],
    recipe: Recipe,
    dist: Distributed,
    *,
    logger: Logger,
    validation: "Validation | None",
    save: Callable[[], None],
    keep_if_best: Callable[[Rating], None],
    stop: StopRequest,
    is_scored: bool,
) -> None:
    """Trains to the last batch, or until asked to stop. Either way the last step is saved.

    Unless it `is_scored`, the checkpoint that the run goes on from is validated first.
    """

    def validate() -> None:
        if validation and (scores := validation.score(learner.weights, stop)):
            dist.from_main(lambda: keep_if_best(validation.rating(scores)))  # first: a resume trusts the log
            logger.log(learner.step, scores)

    if learner.step and recipe.saves_at(learner.step) and not is_scored:
        validate()
    metrics = _RunningMetrics(dist)
    show_every = max(recipe.steps // _PICTURES_A_RUN, _REPORT_EVERY)
    for batch in batches:
        loss, predicted = learner.train_step(batch)
        step = learner.step
        metrics.add(loss, predicted, batch.mask)
        logger.advance()
        stopping = dist.any(bool(stop))
        saving = stopping or recipe.saves_at(step)
        if saving or step % _REPORT_EVERY == 0:
            logger.log(step, metrics.curves(step) | {"lr": recipe.lr * recipe.lr_factor(step - 1)})
        if saving or step % show_every == 0:
            logger.show(step, batch, predicted)
        if saving:
            if dist.any(not learner.is_finite(batch)):
                raise _diverged(step)
            dist.from_main(save)
        if stopping:
            return
        if saving:
            validate()


class _RunningMetrics:
    """Measures stay on the device until they are asked for, so that a step never waits for a GPU."""

    def __init__(self, dist: Distributed) -> None:
        self._dist = dist
        self._measures: list[Tensor] = []
        self._samples = 0
        self._since = time.perf_counter()

    def add(self, loss: Tensor, predicted: Tensor, truth: Tensor) -> None:
        self._measures.append(torch.stack([loss, (predicted & truth).sum(), (predicted | truth).sum()]))
        self._samples += len(truth)

    def curves(self, step: int) -> dict[str, float]:
        """Returns the means over all ranks since the last call."""
        own = torch.tensor([*torch.stack(self._measures).mean(0).tolist(), self._samples])
        totals = self._dist.all_reduce(own)
        if not totals.isfinite().all():
            raise _diverged(step)
        loss, intersection, union, samples = totals.tolist()
        seconds = time.perf_counter() - self._since
        self._measures, self._samples, self._since = [], 0, self._since + seconds
        iou = intersection / union if union else 1.0
        return {"loss": loss, "iou": iou, "samples_per_second": samples / seconds}


def _diverged(step: int) -> UserError:
    return UserError(
        f"The loss is not finite by step {step}. Start a run with a lower --lr. "
        "Any earlier checkpoint is kept, and --init can start from it."
    )
