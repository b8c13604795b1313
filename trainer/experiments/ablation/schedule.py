"""Carries out runs as processes, a few at a time, each after the run that it starts from."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path
from subprocess import STDOUT, Popen
from typing import NamedTuple

import torch

import trainer
from pipeline.common.console import note, progress_bar
from pipeline.common.devices import find_devices
from trainer.experiments.ablation.runs import Run
from trainer.runtime.signals import defer_signals
from trainer.training.logger import last_logged_step

_POLL_SECONDS = 0.2


class Slot(NamedTuple):
    """The hardware for one run at a time."""

    device: str
    threads: int


class Outcome(NamedTuple):
    """How an ablation ended."""

    failed: list[Run]
    signal: int  # that stopped it early, or 0


def choose_slots(device: str, jobs: int | None) -> list[Slot]:
    """Shares the devices and cores among `jobs` runs; by default, one for each device."""
    devices = find_devices(device)
    jobs = jobs or len(devices)
    threads = max(torch.get_num_threads() // jobs, 1)
    return [Slot(each, threads) for each in islice(cycle(devices), jobs)]


def run_all(runs: Sequence[Run], slots: Sequence[Slot], *, on_finish: Callable[[], object]) -> Outcome:
    """Trains and scores the unfinished runs. One that fails holds up only those that start from it."""
    finished = [run for run in runs if run.scores()]
    waiting, free = [run for run in runs if run not in finished], list(slots)
    jobs: list[_Job] = []

    def steps_taken() -> int:
        under_way = (min(last_logged_step(job.run.folder), job.run.recipe.steps) for job in jobs)
        return sum(run.recipe.steps for run in finished) + sum(under_way)

    total = sum(run.recipe.steps for run in runs)
    with defer_signals() as stop, progress_bar(total, "step", done=steps_taken()) as bar:
        try:
            while not stop:
                for run in [run for run in waiting if run.after in (None, *finished)][: len(free)]:
                    waiting.remove(run)
                    jobs.append(_Job(run, free.pop(0)))
                if not jobs:
                    break
                time.sleep(_POLL_SECONDS)
                for job in [job for job in jobs if not stop and job.is_over()]:
                    jobs.remove(job)
                    free.append(job.slot)
                    note(f"{job.run}: {job.failure or 'finished'}")
                    if not job.failure:
                        finished.append(job.run)
                        on_finish()
                bar.update(steps_taken() - bar.n)
        finally:
            _stop_all(jobs)
    return Outcome([run for run in runs if run not in finished], stop.signal)


class _Job:
    """A run's commands, one after another."""

    def __init__(self, run: Run, slot: Slot) -> None:
        self.run, self.slot = run, slot
        self.failure: str | None = None
        self.process: Popen[bytes] | None = None
        self._commands = run.commands()

    def is_over(self) -> bool:
        if self.process and self.process.poll() is None:
            return False
        if self.process and self.process.returncode:
            self.failure = self._last_words(self.process.returncode)
            return True
        if command := next(self._commands, None):
            self._start(command)
        return command is None

    def _start(self, command: list[str]) -> None:
        self.run.transcript.parent.mkdir(parents=True, exist_ok=True)
        # Outside a checkout, `python -m` must not find a user's own trainer.py in the current folder.
        safe_path = "" if Path(trainer.__file__).resolve().parents[1] == Path.cwd() else "1"
        with self.run.transcript.open("ab") as transcript:
            self._printed_from = transcript.tell()
            self.process = Popen(
                [sys.executable, "-m", *command, f"--device={self.slot.device}"],
                stdout=transcript,
                stderr=STDOUT,
                env=os.environ | {"OMP_NUM_THREADS": str(self.slot.threads), "PYTHONSAFEPATH": safe_path},
            )

    def _last_words(self, status: int) -> str:
        printed = self.run.transcript.read_bytes()[self._printed_from :].decode(errors="replace")
        _, explained, message = f"\n{printed}".rpartition("\nerror: ")
        return message.strip() if explained else f"ended with status {status}. See {self.run.transcript}."


def _stop_all(jobs: Sequence[_Job]) -> None:
    """Each saves its step first."""
    processes = [job.process for job in jobs if job.process]
    for process in processes:
        process.terminate()
    for process in processes:
        process.wait()
