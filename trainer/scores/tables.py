"""Reports as text."""

from collections.abc import Mapping

from pipeline.common.console import one_line, table
from trainer.scores.report import Report

PAPERS_COLUMNS = {"JF_mean": "J&F", "J_mean": "J", "F_mean": "F", "S": "S", "F_max": "max F", "MAE": "MAE"}
_HEADLINE = ("J_mean", "F_mean", "JF_mean", "S", "F_max", "MAE")
_REFINED = (
    "Note: SAM 2 learnt from other labelled video, so a refined score is not comparable with the papers'."
)


def by_video(report: Report) -> str:
    """Formats one set's scores, with a row for each video."""
    overall, protocol = report.overall(), report.protocol
    classes = [(f"class {name}", row) for name, row in report.classes.items()]
    rows = [*report.videos.items(), *classes, ("mean", overall)]
    header = ["video", *(name.replace("JF", "J&F").replace("_", " ") for name in overall)]
    headline = "  ".join(
        f"{PAPERS_COLUMNS[name]} {overall[name]:.4f}" for name in _HEADLINE if name in overall
    )
    facts = [
        ("all frames" if protocol.all_frames else f"{protocol.name} protocol"),
        *(["refined by SAM 2"] if report.refined else []),
        f"videos: {len(report.videos):,}, frames: {report.frames:,}",
        *([f"frames with no object left out: {report.empty_frames:,}"] if protocol.drops_empty else []),
        *([f"{report.frames_per_second:.1f} frames a second"] if report.frames_per_second else []),
    ]
    return "\n".join(
        [
            table(([label, *(f"{value:.4f}" for value in row.values())] for label, row in rows), header),
            "",
            *([f"Nothing to score in: {one_line(', '.join(report.unscored))}."] if report.unscored else []),
            *map(one_line, report.notes),
            *([_REFINED] if report.refined else []),
            f"{headline}  ({'; '.join(facts)})",
        ]
    )


def by_set(reports: Mapping[str, Report]) -> str:
    """Formats a row for each set, in per cent as the papers print them."""
    scores = {name: report.overall() for name, report in reports.items()}
    columns = [column for column in PAPERS_COLUMNS if any(column in row for row in scores.values())]
    rows = [
        [
            name + " (partial)" * report.partial + " (refined)" * report.refined,
            f"{report.frames_per_second:.1f}",
            *(f"{100 * scores[name][column]:.1f}" if column in scores[name] else "-" for column in columns),
        ]
        for name, report in reports.items()
    ]
    return table(rows, ["set", "fps", *(PAPERS_COLUMNS[column] for column in columns)])
