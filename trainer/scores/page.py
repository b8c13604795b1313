"""One self-contained page of scores, with the videos from worst to best."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from pipeline.common.console import one_line
from trainer.scores import tables
from trainer.scores.frames import FrameScore
from trainer.scores.report import Report, Row
from trainer.scores.worst import COLOURS, WorstVideo

_MOST_POINTS = 400  # of a curve
_MOST_DOTS = 60
_LONGEST_REMARK = 1000  # characters


def error_page(title: str, reports: Mapping[str, Report]) -> bytes:
    """Returns the HTML of each set's scores, and of its worst videos and frames."""
    loader = PackageLoader("trainer.scores", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.filters |= {"one_line": one_line, "base64": lambda data: b64encode(data).decode()}
    page = templates.get_template("page.html").render(
        title=title,
        colours={kind: f"#{bytes(colour).hex()}" for kind, colour in COLOURS.items()},
        longest_remark=_LONGEST_REMARK,
        sets=[_section(name, report) for name, report in reports.items()],
    )
    return page.encode(errors="backslashreplace")


def _section(name: str, report: Report) -> dict[str, Any]:
    rows, shown = report.videos, report.worst.videos if report.worst else []
    return {
        "name": name,
        "partial": report.partial,
        "refined": report.refined,
        "figures": _figures(report.overall()),
        "conditions": tables.conditions(report),
        "remarks": tables.remarks(report),
        "videos": [_video(video, report.scored[video.name], rows[video.name]) for video in shown],
        "not_shown": len(rows) - len(shown),
    }


def _video(video: WorstVideo, frames: Sequence[FrameScore], row: Row) -> dict[str, Any]:
    times = _times([frame.name for frame in frames])
    across = 100 * (times - times[0]) / (np.ptp(times) or 1)
    points = {
        frame.name: (round(x, 2), round(100 * (1 - frame.j), 1))
        for frame, x in zip(frames, across, strict=True)
    }
    # A long video's curve takes the lowest J of each stretch, so that no failure is lost.
    stretches = np.array_split(np.array(list(points.values())), min(len(points), _MOST_POINTS))
    curve = [stretch[stretch[:, 1].argmax()].tolist() for stretch in stretches]
    return {
        "name": video.name,
        "j": video.j,
        "figures": _figures({name: value for name, value in row.items() if name != "J_mean"}),
        "frames": frames,
        "curve": curve,
        "dots": curve if len(curve) <= _MOST_DOTS else [],
        "pictures": [(score, jpeg, points[score.name]) for score, jpeg in video.pictures],
    }


def _times(names: Sequence[str]) -> NDArray[np.float64]:
    """Places frames by the numbers in their names, since labels may be sparse, or else in order."""
    numbers = [int(found[0]) for name in names if (found := re.search(r"[0-9]{1,15}$", name))]
    rise = len(numbers) == len(names) and all(one < later for one, later in pairwise(numbers))
    return np.array(numbers if rise else range(len(names)), float)


def _figures(row: Row) -> dict[str, float]:
    titles = tables.PAPERS_COLUMNS | tables.ERROR_COLUMNS
    return {title: value for name, title in titles.items() if (value := row.get(name)) is not None}
