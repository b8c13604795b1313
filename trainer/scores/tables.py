"""Reports as text, and as CSV."""

from collections.abc import Iterator, Mapping

from pipeline.common.console import one_line, table
from pipeline.common.tables import csv_bytes
from trainer.scores.frames import false_alarms, precision_and_recall
from trainer.scores.report import Report

PAPERS_COLUMNS = {"JF_mean": "J&F", "J_mean": "J", "F_mean": "F", "S": "S", "F_max": "max F", "MAE": "MAE"}
ERROR_COLUMNS = {"precision": "precision", "recall": "recall", "false_alarm_rate": "false alarms"}
_HEADLINE = ("J_mean", "F_mean", "JF_mean", "S", "F_max", "MAE")
_FRAME_MEASURES = ("F", "S", "MAE")
_REFINED = (
    "Note: SAM 2 learnt from other labelled video, so a refined score is not comparable with the papers'."
)


def by_video(report: Report) -> str:
    """Formats one set's scores, with a row for each video."""
    overall = report.overall()
    classes = [(f"class {name}", row) for name, row in report.classes.items()]
    rows = [*report.videos.items(), *classes, ("mean", overall)]
    columns = [name for name, value in overall.items() if value is not None]
    header = [ERROR_COLUMNS.get(name) or name.replace("JF", "J&F").replace("_", " ") for name in columns]
    cells = ([label, *(_figure(row[name]) for name in columns)] for label, row in rows)
    headline = "  ".join(
        f"{PAPERS_COLUMNS[name]} {overall[name]:.4f}" for name in _HEADLINE if name in overall
    )
    return "\n".join(
        [table(cells, ["video", *header]), "", *remarks(report), f"{headline}  ({conditions(report)})"]
    )


def remarks(report: Report) -> list[str]:
    """Returns the sentences that go with a set's scores."""
    alarms, object_free = false_alarms(report.frames)
    lines = [f"False alarms in {alarms:,} of {object_free:,} object-free frames."] if object_free else []
    lines += [f"Nothing to score in: {', '.join(report.unscored)}."] if report.unscored else []
    return list(map(one_line, [*lines, *report.notes, *[_REFINED] * report.refined]))


def conditions(report: Report) -> str:
    """Says which frames were scored, and how their masks were made."""
    protocol = report.protocol
    return "; ".join(
        [
            ("all frames" if protocol.all_frames else f"{protocol.name} protocol"),
            *(["refined by SAM 2"] if report.refined else []),
            f"videos: {len(report.scored):,}, frames: {len(report.frames):,}",
            *([f"frames with no object left out: {report.empty_frames:,}"] if protocol.drops_empty else []),
            *([f"{report.frames_per_second:.1f} frames a second"] if report.frames_per_second else []),
        ]
    )


def by_set(reports: Mapping[str, Report]) -> str:
    """Formats a row for each set, in per cent as the papers print them."""
    scores = {name: report.overall() for name, report in reports.items()}
    columns = {
        column: title
        for column, title in (PAPERS_COLUMNS | ERROR_COLUMNS).items()
        if any(row.get(column) is not None for row in scores.values())
    }
    rows = [
        [
            name + " (partial)" * report.partial + " (refined)" * report.refined,
            f"{report.frames_per_second:.1f}",
            *(_figure(scores[name].get(column), per_cent=True) for column in columns),
        ]
        for name, report in reports.items()
    ]
    return table(rows, ["set", "fps", *columns.values()])


def by_frame(reports: Mapping[str, Report]) -> bytes:
    """Returns CSV with a row for each scored frame. A measure that a frame lacks is an empty cell."""
    pixels = ["found_pixels", "missed_pixels", "false_pixels"]
    header = ["set", "video", "frame", "J", *_FRAME_MEASURES, "precision", "recall", *pixels]

    def rows() -> Iterator[list[object]]:
        for name, report in reports.items():
            for video, frames in report.scored.items():
                for frame in frames:
                    shares = precision_and_recall([frame]).values()
                    measures = [frame.j, *map(frame.measures.get, _FRAME_MEASURES), *shares]
                    alarms, object_free = false_alarms([frame])
                    yield [
                        *(name, video, frame.name.rpartition("/")[2]),
                        *(value and round(value, 6) for value in measures),
                        *(frame.found, frame.missed, frame.false),
                        alarms if object_free else None,
                        int(frame.refined),
                    ]

    return csv_bytes([*header, "false_alarm", "refined"], rows())


def _figure(value: float | None, *, per_cent: bool = False) -> str:
    if value is None:
        return "-"
    return f"{100 * value:.1f}" if per_cent else f"{value:.4f}"
