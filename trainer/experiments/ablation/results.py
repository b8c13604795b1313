"""An ablation's folder: the table, the learning curves, and every run's scores."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.common.console import table
from pipeline.common.errors import UserError
from pipeline.common.files import is_system_file, locked, write_atomically
from trainer.experiments.ablation.curves import plot_curves
from trainer.experiments.ablation.definition import Ablation, Arm
from trainer.experiments.ablation.runs import Run
from trainer.scores.tables import PAPERS_COLUMNS
from trainer.training.logger import read_log

_SCORES, _TABLE, _CURVES = "ablation.json", "table.md", "curves.png"

BySeed = Mapping[int, Mapping[str, Any]]  # what `trainer.evaluate` wrote


@contextmanager
def claim(out: Path) -> Iterator[None]:
    """Locks a folder that is new or already holds an ablation."""
    held = [entry.name for entry in out.glob("*") if not is_system_file(entry.name)]
    if held and _SCORES not in held:
        raise UserError(f"{out} holds files that are not an ablation's ({min(held)}). Give another --out.")
    with locked(out):
        if not held:
            write_atomically(out / _SCORES, b"{}\n", scratch=out)
        yield


def write_results(ablation: Ablation, runs: Sequence[Run], out: Path) -> str:
    """Writes the scores, table and curves of the finished runs, and returns the table."""
    if not (out / _SCORES).exists():
        raise UserError(f"{out} holds no ablation. Check --out, or leave out --report.")
    finished = {run: scores for run in runs if (scores := run.scores())}
    by_arm = {arm.name: [run for run in finished if run.arm == arm.name] for arm in ablation.arms}
    by_set = {
        name: {arm: {run.recipe.seed: finished[run][name] for run in own} for arm, own in by_arm.items()}
        for name in ablation.score_on
    }
    sections = [_section(name, ablation, scores) for name, scores in by_set.items()]
    legend = "Per cent, as the mean ± the standard deviation between seeds."
    text = "\n\n".join([*sections, f"{legend} {len(finished)} of {len(runs)} runs are finished."])
    files = {
        _SCORES: f"{json.dumps(by_set, indent=1)}\n".encode(),
        _TABLE: f"{text}\n".encode(),
        _CURVES: plot_curves({arm: [read_log(run.folder) for run in own] for arm, own in by_arm.items()}),
    }
    for name, content in files.items():
        write_atomically(out / name, content, scratch=out)
    return text


def _section(name: str, ablation: Ablation, by_arm: Mapping[str, BySeed]) -> str:
    every = [scores for by_seed in by_arm.values() for scores in by_seed.values()]
    measures = [measure for measure in PAPERS_COLUMNS if every and measure in every[0]]
    published = any(name in arm.paper for arm in ablation.arms)

    def row(arm: Arm) -> list[str]:
        runs = by_arm[arm.name].values()
        spreads = (_mean_and_spread([100 * scores[measure] for scores in runs]) for measure in measures)
        return [arm.name, str(len(runs)), *spreads, *[str(arm.paper.get(name, ""))] * published]

    header = ["Arm", "Seeds", *map(PAPERS_COLUMNS.__getitem__, measures), *["Paper"] * published]
    partial = " (partial)" if any(scores["partial"] for scores in every) else ""
    return f"## {name}{partial}\n\n{table(map(row, ablation.arms), header, 'github')}"


def _mean_and_spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    return f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if values[1:] else "")
