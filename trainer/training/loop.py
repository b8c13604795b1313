"""The training loop, for either network and any number of processes."""

import time
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from pipeline.errors import UserError
from trainer.data.batch import Batch
from trainer.team import Team
from trainer.training.learner import Learner
from trainer.training.monitor import Monitor
from trainer.training.recipe import Recipe
from trainer.training.stop import StopRequest
from trainer.training.validation import Validation

_REPORT_EVERY = 10
_PICTURES_A_RUN = 20


def train(
    learner: Learner,
    batches: Iterable[Batch],
    recipe: Recipe,
    team: Team,
    *,
    monitor: Monitor,
    validation: Validation | None,
    save: Callable[[], None],
    stop: StopRequest,
) -> None:
    """Returns after the last batch, or early if asked to stop. Either way the last step is saved."""

    def validate() -> None:
        if validation and (scores := validation.score(learner.weights, stop)):
            monitor.log(learner.step, scores)

    if learner.step and recipe.saves_at(learner.step) and team.any(monitor.lacks_scores):
        validate()
    tally = _Tally(team)
    show_every = max(recipe.steps // _PICTURES_A_RUN, _REPORT_EVERY)
    for batch in batches:
        loss, predicted = learner.learn(batch)
        step = learner.step
        tally.add(loss, predicted, batch.mask)
        monitor.advance()
        stopping = team.any(bool(stop))
        saving = stopping or recipe.saves_at(step)
        if saving or step % _REPORT_EVERY == 0:
            monitor.log(step, tally.curves(step))
        if saving or step % show_every == 0:
            monitor.show(step, batch, predicted)
        if saving:
            if team.any(not learner.is_sound(batch)):
                raise _diverged(step)
            team.from_leader(save)
        if stopping:
            return
        if saving:
            validate()


class _Tally:
    """Measures stay on the device until they are asked for, so that a step never waits for a GPU."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._measures: list[Tensor] = []
        self._samples = 0
        self._since = time.perf_counter()

    def add(self, loss: Tensor, predicted: Tensor, truth: Tensor) -> None:
        self._measures.append(torch.stack([loss, (predicted & truth).sum(), (predicted | truth).sum()]))
        self._samples += len(truth)

    def curves(self, step: int) -> dict[str, float]:
        """The whole team's means since the last call."""
        own = torch.tensor([*torch.stack(self._measures).mean(0).tolist(), self._samples])
        totals = self._team.total(own)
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
