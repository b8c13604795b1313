"""Plots each arm's learning curves, as the mean of its seeds within a band of their standard deviation."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Log = Sequence[Mapping[str, float]]  # the lines of one run's `log.jsonl`
Curve = dict[float, float]  # by step

_SCORES = {"val_J_mean": "Validation J (%)", "val_S": "Validation S (%)"}
_LOSS_POINTS = 40


def plot_curves(logs: Mapping[str, Sequence[Log]]) -> bytes:
    """Plots the logs of each arm's runs, and returns a PNG."""
    logged = {name for runs in logs.values() for log in runs for line in log for name in line}
    score = next((name for name in _SCORES if name in logged), "val_J_mean")
    figure = Figure(figsize=(11, 4.2), dpi=100, layout="constrained")
    left, right = figure.subplots(1, 2)
    for number, (arm, runs) in enumerate(logs.items()):
        if runs:
            _draw(left, [score_curve(log, score) for log in runs], arm, number)
            _draw(right, [loss_curve(log) for log in runs], arm, number)
    left.set(xlabel="Step", ylabel=_SCORES[score])
    right.set(xlabel="Step", ylabel="Training loss, on each arm's own data", yscale="log")
    for set_formatter in (right.yaxis.set_major_formatter, right.yaxis.set_minor_formatter):
        set_formatter(lambda loss, _: f"{loss:g}" if f"{loss:e}"[0] in "125" else "")
    for axes in (left, right):
        axes.grid(alpha=0.3, which="both")
    if logged:
        figure.legend(handles=right.get_lines(), loc="outside right upper", frameon=False)
    figure.savefig(png := io.BytesIO(), format="png")
    return png.getvalue()


def score_curve(log: Log, score: str) -> Curve:
    """Returns one validation score in per cent, by step."""
    return {line["step"]: 100 * line[score] for line in log if score in line}


def loss_curve(log: Log) -> Curve:
    """Returns the mean loss over equal stretches, each at its last step."""
    stretch = max((line["step"] for line in log), default=0) / _LOSS_POINTS
    losses = defaultdict(list)
    for line in log:
        if "loss" in line:
            losses[np.ceil(round(line["step"] / stretch, 6)) * stretch].append(line["loss"])
    return {step: mean(values) for step, values in losses.items()}


def _draw(axes: Axes, curves: Sequence[Curve], arm: str, number: int) -> None:
    # A mean over fewer seeds at some steps would bend the curve.
    steps = [step for step in curves[0] if all(step in curve for curve in curves)]
    values = np.array([[curve[step] for step in steps] for curve in curves])
    middle, colour, dashes = values.mean(axis=0), f"C{number % 10}", ("-", "--", ":", "-.")[number // 10]
    axes.plot(steps, middle, color=colour, linestyle=dashes, marker=".", markersize=4, label=arm)
    if curves[1:]:
        spread = values.std(axis=0, ddof=1)
        axes.fill_between(steps, middle - spread, middle + spread, color=colour, alpha=0.15, linewidth=0)
