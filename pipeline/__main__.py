"""The command `python -m pipeline`."""

from argparse import ArgumentParser
from typing import get_args

from pipeline import cli
from pipeline.build.options import SHARD_SIZES, USER_FLOW_MAX_SIDE, BuildOptions, add_motion_arguments
from pipeline.estimators import DEFAULT_DEPTH_MODEL, DEFAULT_FLOW_MODEL
from pipeline.shardset.limits import MAX_SHARD_SAMPLES
from pipeline.sources.masks import Encoding

_SET = "a folder or a URL"


def main() -> None:
    parser = cli.Parser("python -m pipeline", description="Builds and shares (image, flow, mask) shard sets.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, add_arguments, summary in [
        ("build", _add_build_arguments, "build a dataset, a mix or your own folders"),
        ("mix", _add_mix_arguments, "combine complete sets, with no repacking"),
        ("copy", _add_copy_arguments, "publish a set to a store, or fetch one"),
        ("verify", _add_verify_arguments, "check every hash, count and member"),
        ("inspect", _add_inspect_arguments, "show what a set is and how it was made"),
        ("export", _add_export_arguments, "write the folders that DepthFlow's authors' code reads"),
    ]:
        add_arguments(commands.add_parser(name, help=summary))
    arguments = vars(parser.parse_args())

    # Imported after parsing, so that --help waits for nothing, and only builds wait for Dask.
    command = arguments.pop("command")
    if command in ("build", "mix"):
        from pipeline.build import targets

        if command == "mix":
            targets.mix(**arguments)
        else:
            targets.build(arguments.pop("target"), BuildOptions(**arguments))
    else:
        from pipeline import sharing

        getattr(sharing, command)(**arguments)


def _add_build_arguments(parser: ArgumentParser) -> None:
    parser.description = "Builds a shard set. Run again, it builds only what is missing or has changed."
    parser.add_argument(
        "target", metavar="NAME", help="stills, videos, a manifest such as duts, or FILE.toml"
    )

    add = parser.add_argument_group("input").add_argument
    add(
        "--root",
        type=cli.path,
        metavar="DIR",
        help="the unpacked dataset (default: data/NAME, downloaded if public)",
    )
    add(
        "--images",
        type=cli.path,
        metavar="DIR",
        help="your stills, or videos: files, or a folder of frames for each",
    )
    add("--masks", type=cli.path, metavar="DIR", help="masks, named like their images")
    add("--mask-encoding", choices=get_args(Encoding), help="(default: the manifest's, else auto)")
    add(
        "--first-frame",
        type=int,
        choices=(0, 1),
        help="the number that masks give a video file's first frame",
    )
    add("--skip-bad", action="store_true", help="leave out samples that cannot be used, and list them")

    add = parser.add_argument_group("output").add_argument
    sizes = "{stills} stills, {videos} frames".format_map(SHARD_SIZES)
    add("--out", type=cli.path, metavar="DIR", help="(default: shards/NAME)")
    add(
        "--shard-size", type=cli.at_least(1, MAX_SHARD_SAMPLES), metavar="SAMPLES", help=f"(default: {sizes})"
    )

    add_motion_arguments(
        parser,
        f"{DEFAULT_DEPTH_MODEL} for stills and {DEFAULT_FLOW_MODEL} for video, at native size for a "
        f"manifest and at no more than {USER_FLOW_MAX_SIDE} pixels a side for `videos`.",
    )

    machines = parser.add_argument_group("machines")
    add = machines.add_mutually_exclusive_group().add_argument
    add("--workers", type=cli.at_least(1), metavar="N", help="(default: up to 4 a GPU, else one a core)")
    add("--scheduler", metavar="ADDRESS", help="join this Dask cluster")
    cli.add_device(machines.add_argument)


def _add_mix_arguments(parser: ArgumentParser) -> None:
    parser.description = "Combines complete sets into one that holds their shards as hard links or copies."
    parser.add_argument("sets", nargs="+", metavar="SET", help=_SET)
    parser.add_argument("--weights", type=cli.ratio, metavar="1:3", help="one for each set (default: equal)")
    parser.add_argument("--out", type=cli.path, required=True, metavar="DIR")


def _add_copy_arguments(parser: ArgumentParser) -> None:
    parser.description = (
        "Copies a set, checking each file. Run again, it sends only what is missing or damaged."
    )
    parser.add_argument("location", metavar="SET", help=_SET)
    parser.add_argument(
        "destination", metavar="DIR|URL", help="the copy's own address, such as s3://bucket/duts"
    )


def _add_verify_arguments(parser: ArgumentParser) -> None:
    parser.description = "Reads a whole set where it lies, and names each damaged shard."
    parser.add_argument("location", metavar="SET", help=_SET)


def _add_inspect_arguments(parser: ArgumentParser) -> None:
    parser.description = "Prints what a set is and how it was made."
    parser.add_argument("location", metavar="SET", help=_SET)
    parser.add_argument(
        "--html", type=cli.path, metavar="FILE", help="write a page of samples and charts too"
    )
    cli.add_cache_arguments(parser)


def _add_export_arguments(parser: ArgumentParser) -> None:
    parser.description = "Writes a set's labelled samples into JPEGImages, JPEGFlows and Annotations."
    parser.add_argument("location", metavar="SET", help=_SET)
    parser.add_argument("--out", type=cli.path, required=True, metavar="DIR", help="a new folder")
    cli.add_cache_arguments(parser)


if __name__ == "__main__":
    cli.run(main)
