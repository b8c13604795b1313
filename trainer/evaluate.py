"""The command `python -m trainer.evaluate`."""

import json
from contextlib import ExitStack
from itertools import chain, count
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
from click import Choice, option

from pipeline.common import cli
from pipeline.common.console import one_line, printable
from pipeline.common.outputs import OwnedFolder, claim_file, claim_folder
from pipeline.estimators.sam import refine_options
from pipeline.shardset.models import model_store
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.storage.cache import Cache
from pipeline.sources.labels.mask_folder import MaskFolder
from pipeline.sources.labels.options import EXCLUSIVE_READINGS, Reading, reading_options
from trainer.checkpoints.options import checkpoint_option
from trainer.scores import tables
from trainer.scores.folders import score_folders
from trainer.scores.protocols import PROTOCOLS, find_protocol, protocol_of_folder
from trainer.scores.report import Report


@click.command("evaluate", context_settings=cli.SETTINGS)
@checkpoint_option()
@option("--shards", multiple=True, metavar="SET", help="May be given several times.")
@option("--out", type=cli.path, metavar="DIR", help="Save the masks here, as [SET/]VIDEO/FRAME.png.")
@refine_options
@option("--allow-overlap", is_flag=True, help="Score videos that the checkpoint was trained on.")
@option("--predictions", type=cli.path, metavar="DIR", help="Masks as VIDEO/FRAME.png, or predict's folder.")
@option("--truth", type=cli.path, metavar="DIR", help="The true masks, likewise.")
@option("--videos", type=cli.path, metavar="FILE", help="Score only the videos of this split list.")
@reading_options
@option("--protocol", type=Choice(list(PROTOCOLS)), show_default="the set's own; all, but for DAVIS's folder")
@option("--all-frames", is_flag=True, help="Score the frames that the protocol leaves out too.")
@option("--json", type=cli.path, metavar="FILE", help="Write the scores here too.")
@option("--csv", type=cli.path, metavar="FILE", help="Write a row for each scored frame here.")
@option("--html", type=cli.path, metavar="FILE", help="Write a page of the worst videos and frames here.")
@cli.cache_options
@cli.hardware_options
def main(**options: Any) -> None:
    """Scores masks, and shows where they are wrong.

    Give --checkpoint with --shards, or --predictions with --truth. --mask-encoding, --object and
    --background say how to read the truth.
    """
    flags = SimpleNamespace(**options)
    for_checkpoint, for_folders = [flags.checkpoint, flags.shards], [flags.predictions, flags.truth]
    only_checkpoint = [*for_checkpoint, flags.out, flags.refine, flags.sam_model, flags.sam_size]
    only_folders = [*for_folders, flags.videos, flags.object, flags.background]
    if (any(only_checkpoint) and any(only_folders)) or not (all(for_checkpoint) or all(for_folders)):
        raise click.UsageError(
            "Give --checkpoint with --shards, or --predictions with --truth, and only that way's options."
        )
    cli.refuse_both(options, *EXCLUSIVE_READINGS)
    inputs = [flags.checkpoint, *map(Path, flags.shards), *for_folders, flags.videos]
    files = {kind: options[kind] for kind in ("json", "csv", "html") if options[kind]}
    if len({file.resolve() for file in files.values()}) < len(files):
        raise click.UsageError("Give --json, --csv and --html a file each.")
    with ExitStack() as stack:
        out = flags.out and stack.enter_context(claim_folder(flags.out, inputs, new=True))
        write = {kind: stack.enter_context(claim_file(file, inputs)) for kind, file in files.items()}
        reports = _score_checkpoint(flags, out) if flags.checkpoint else _score_folders(flags)
        scores = _print(reports)
        if flags.json:
            write["json"](f"{json.dumps(scores, indent=1)}\n".encode())
        if flags.csv:
            write["csv"](tables.by_frame(reports))
        if flags.html:
            from trainer.scores.page import error_page

            write["html"](error_page(_subject(flags), reports))


def _subject(flags: SimpleNamespace) -> str:
    """Names what was scored without the path to it, since the page may be shared."""
    given = click.get_current_context().params["checkpoint"]  # a URL, not its file in the cache
    return str(model_store(given).name if given else flags.predictions.resolve().name)


def _print(reports: dict[str, Report]) -> dict[str, Any]:
    """Prints the scores, and returns them as `--json` has them."""
    if len(reports) == 1:
        (report,) = reports.values()
        print(printable(tables.by_video(report)))
        return report.as_json()
    for name, report in reports.items():
        print(printable(f"{one_line(name)}\n{tables.by_video(report)}\n"))
    print(tables.by_set(reports))
    return {"sets": {name: report.as_json() for name, report in reports.items()}}


def _score_folders(flags: SimpleNamespace) -> dict[str, Report]:
    reading = Reading(flags.mask_encoding or "auto", None, flags.object or (), flags.background or ())
    predictions, truth = MaskFolder(flags.predictions), MaskFolder(flags.truth, reading)
    protocol = find_protocol(
        flags.protocol or protocol_of_folder(truth.by_video()), all_frames=flags.all_frames
    )
    if len(videos := truth.videos(flags.videos)) == 1:
        predictions.call_lone_video(*videos)
    report = score_folders(predictions, truth, videos, protocol, pictures=bool(flags.html))
    report.notes += truth.truth_notes()
    return {flags.truth.resolve().name: report}


def _score_checkpoint(flags: SimpleNamespace, out: OwnedFolder | None) -> dict[str, Report]:
    # Imported late: scoring folders does without torch.
    from trainer.inference.path import choose_refiner
    from trainer.runtime.hardware import Hardware
    from trainer.scores.shards import score_checkpoint

    sets: dict[str, ShardSet] = {}
    for location in flags.shards:
        shard_set = ShardSet(location, Cache.of(flags.cache_dir, flags.cache_size))
        name = shard_set.store.name
        names = chain([name], (f"{name}-{number}" for number in count(2)))
        sets[next(free for free in names if free not in sets)] = shard_set
    hardware = Hardware.choose(flags.device, flags.workers, flags.precision)
    return score_checkpoint(
        flags.checkpoint,
        sets,
        hardware,
        protocol=flags.protocol,
        all_frames=flags.all_frames,
        allow_overlap=flags.allow_overlap,
        refiner=choose_refiner(flags.refine, flags.sam_model, flags.sam_size, hardware),
        out=out,
        pictures=bool(flags.html),
    )


if __name__ == "__main__":
    cli.run(main)
