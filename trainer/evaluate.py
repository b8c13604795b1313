"""The command `python -m trainer.evaluate`."""

import json
from argparse import ArgumentParser, Namespace
from itertools import chain, count
from typing import TYPE_CHECKING, get_args

from pipeline import cli
from pipeline.sources.masks import Encoding
from trainer.scores.protocols import DEFAULT_PROTOCOL, PROTOCOLS, find_protocol

if TYPE_CHECKING:
    from trainer.scores.report import Report


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    for_checkpoint = [arguments.checkpoint, arguments.shards]
    for_folders = [arguments.predictions, arguments.truth]
    if all(for_checkpoint) and not any([*for_folders, arguments.videos]):
        reports = _score_checkpoint(arguments)
    elif all(for_folders) and not any([*for_checkpoint, arguments.out]):
        reports = {"predictions": _score_folders(arguments)}
    else:
        parser.error(
            "give --checkpoint with --shards, or --predictions with --truth, and only that way's options"
        )

    from trainer.scores import tables

    if len(reports) > 1:
        for name, report in reports.items():
            print(cli.printable(f"{name}\n{tables.by_video(report)}\n"))
        print(tables.by_set(reports))
        scores = {"sets": {name: report.as_json() for name, report in reports.items()}}
    else:
        (report,) = reports.values()
        print(cli.printable(tables.by_video(report)))
        scores = report.as_json()
    if arguments.json:
        arguments.json.parent.mkdir(parents=True, exist_ok=True)
        arguments.json.write_text(json.dumps(scores, indent=1) + "\n")


# Each way imports only what it needs: scoring folders does without torch.
def _score_checkpoint(arguments: Namespace) -> dict[str, "Report"]:
    from pipeline.shardset.cache import Cache
    from pipeline.shardset.reader import ShardSet
    from trainer.hardware import Hardware
    from trainer.scores.shards import score_checkpoint

    sets: dict[str, ShardSet] = {}
    for location in arguments.shards:
        shard_set = ShardSet(location, Cache.of(arguments.cache_dir, arguments.cache_size))
        name = shard_set.store.name
        names = chain([name], (f"{name}-{number}" for number in count(2)))
        sets[next(free for free in names if free not in sets)] = shard_set
    return score_checkpoint(
        arguments.checkpoint,
        sets,
        Hardware.choose(arguments.device, arguments.workers, arguments.precision),
        protocol=arguments.protocol,
        all_frames=arguments.all_frames,
        allow_overlap=arguments.allow_overlap,
        out=arguments.out,
    )


def _score_folders(arguments: Namespace) -> "Report":
    from trainer.scores.folders import score_folders

    return score_folders(
        arguments.predictions,
        arguments.truth,
        find_protocol(arguments.protocol or DEFAULT_PROTOCOL, all_frames=arguments.all_frames),
        video_list=arguments.videos,
        encoding=arguments.mask_encoding,
    )


def _parser() -> ArgumentParser:
    parser = cli.Parser("python -m trainer.evaluate", description="Scores masks by a benchmark's protocol.")

    add = parser.add_argument_group("a checkpoint on shard sets").add_argument
    add(
        "--checkpoint",
        type=cli.path,
        metavar="RUN|FILE.pth",
        help="a run, its model.safetensors, or the authors' file",
    )
    add("--shards", action="append", metavar="SET", help="a folder or a URL; may be given several times")
    add("--out", type=cli.path, metavar="DIR", help="save the masks here, as [SET/]VIDEO/FRAME.png")
    add("--allow-overlap", action="store_true", help="score videos that the checkpoint was trained on")

    add = parser.add_argument_group("masks in folders, as VIDEO/FRAME.png").add_argument
    add("--predictions", type=cli.path, metavar="DIR")
    add("--truth", type=cli.path, metavar="DIR")
    add("--videos", type=cli.path, metavar="FILE", help="score only the videos of this split list")
    add("--mask-encoding", choices=get_args(Encoding), default="auto")

    add = parser.add_argument_group("scores").add_argument
    add("--protocol", choices=PROTOCOLS, help=f"(default: the set's own, else {DEFAULT_PROTOCOL})")
    add("--all-frames", action="store_true", help="score the frames that the protocol leaves out too")
    add("--json", type=cli.path, metavar="FILE", help="write the scores here too")
    cli.add_cache_arguments(parser)
    cli.add_hardware_arguments(parser)
    return parser


if __name__ == "__main__":
    cli.run(main)
