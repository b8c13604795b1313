"""An ablation's folder: the table, the learning curves, and every run's scores."""

import json
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pipeline.common.console import table
from pipeline.common.errors import UserError
from pipeline.common.files import is_system_file, sha256_of
from pipeline.common.outputs import OwnedFolder, claim_folder
from trainer.experiments.ablation.curves import plot_curves
from trainer.experiments.ablation.definition import Ablation, Arm
from trainer.experiments.ablation.runs import Run
from trainer.scores.tables import PAPERS_COLUMNS
from trainer.training.logger import read_log

_SCORES, _TABLE, _CURVES = "ablation.json", "table.md", "curves.png"
_LEGEND = "Per cent, as the mean ± the standard deviation between seeds."

BySeed = Mapping[int, Mapping[str, Any]]  # what `trainer.evaluate` wrote


def holds_ablation(out: Path, runs: Sequence[Run]) -> bool:
    """Whether a folder has an ablation's scores, or any of these runs."""
    return (out / _SCORES).exists() or any(run.transcript.exists() for run in runs)


@contextmanager
def claim(out: Path, ablation: Ablation, runs: Sequence[Run]) -> Iterator[OwnedFolder]:
    """Locks a folder that is new or already holds an ablation."""
    held = [entry.name for entry in out.glob("*") if not is_system_file(entry.name)]
    if held and not holds_ablation(out, runs):
        raise UserError(f"{out} holds files that are not an ablation's ({min(held)}). Give another --out.")
    with claim_folder(out, marks=held) as folder:
        if not folder.names:
            with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                _adopt_results(ablation, folder)
        yield folder


def _adopt_results(ablation: Ablation, folder: OwnedFolder) -> None:
    """Knows results that were copied or written with no record: the table must follow from the scores."""
    by_set = json.loads((folder.path / _SCORES).read_bytes())
    arms = [arm for arm in ablation.arms if all(arm.name in by_arm for by_arm in by_set.values())]
    sections = "".join(f"{_section(name, arms, by_arm)}\n\n" for name, by_arm in by_set.items())
    shapes = {
        _SCORES: b".*",
        _TABLE: re.escape(f"{sections}{_LEGEND}".encode()) + rb" \d+ of \d+ runs are finished.\n",
        _CURVES: b".{,99}Matplotlib.*",
    }
    for name, shape in shapes.items():
        if (file := folder.path / name).is_file() and re.fullmatch(shape, file.read_bytes(), re.DOTALL):
            folder.adopt(name, sha256_of(file))


def write_results(ablation: Ablation, runs: Sequence[Run], out: OwnedFolder) -> str:
    """Writes the scores, table and curves of the finished runs, and returns the table."""
    finished = {run: scores for run in runs if (scores := run.scores())}
    by_arm = {arm.name: [run for run in finished if run.arm == arm.name] for arm in ablation.arms}
    by_set = {
        name: {arm: {run.recipe.seed: finished[run][name] for run in own} for arm, own in by_arm.items()}
        for name in ablation.score_on
    }
    sections = [_section(name, ablation.arms, scores) for name, scores in by_set.items()]
    text = "\n\n".join([*sections, f"{_LEGEND} {len(finished)} of {len(runs)} runs are finished."])
    files = {
        _SCORES: f"{json.dumps(by_set, indent=1)}\n".encode(),
        _TABLE: f"{text}\n".encode(),
        _CURVES: plot_curves({arm: [read_log(run.folder) for run in own] for arm, own in by_arm.items()}),
    }
    out.commit([out.draft(name, content) for name, content in files.items()])
    return text


def _section(name: str, arms: Sequence[Arm], by_arm: Mapping[str, BySeed]) -> str:
    every = [scores for by_seed in by_arm.values() for scores in by_seed.values()]
    measures = [measure for measure in PAPERS_COLUMNS if every and all(measure in run for run in every)]
    published = any(name in arm.paper for arm in arms)

    def row(arm: Arm) -> list[str]:
        runs = by_arm[arm.name].values()
        spreads = (_mean_and_spread([100 * scores[measure] for scores in runs]) for measure in measures)
        return [arm.name, str(len(runs)), *spreads, *[str(arm.paper.get(name, ""))] * published]

    header = ["Arm", "Seeds", *map(PAPERS_COLUMNS.__getitem__, measures), *["Paper"] * published]
    partial = " (partial)" if any(scores["partial"] for scores in every) else ""
    return f"## {name}{partial}\n\n{table(map(row, arms), header, 'github')}"


def _mean_and_spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    return f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if values[1:] else "")
