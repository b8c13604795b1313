"""The command `python -m trainer.compare`."""

from argparse import ArgumentParser

from pipeline import cli


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    if arguments.checkpoint and (arguments.backbone or arguments.backbone_weights or arguments.size):
        parser.error("--checkpoint has its own encoders; leave out --backbone, --backbone-weights and --size")
    cli.refuse_used(arguments.out)

    # Imported late, so that --help and a wrong path do not wait for torch.
    from pipeline.shardset.cache import Cache
    from pipeline.shardset.reader import ShardSet

    cache = Cache.of(arguments.cache_dir, arguments.cache_size)
    sets = [ShardSet(location, cache) for location in (arguments.a, arguments.b)]

    from trainer.comparison.features import Encoders
    from trainer.comparison.findings import compare_sets
    from trainer.hardware import Hardware

    hardware = Hardware.choose(arguments.device, arguments.workers, arguments.precision)
    if arguments.checkpoint:
        encoders = Encoders.of_checkpoint(arguments.checkpoint)
    else:
        encoders = Encoders.pretrained(arguments.backbone, arguments.backbone_weights, arguments.size)
    findings = compare_sets(
        sets, encoders, hardware, arguments.out, samples=arguments.samples, seed=arguments.seed
    )
    print(cli.printable(str(findings)))
    print(f"Wrote flows.png, features.png and comparison.json to {arguments.out}.")


def _parser() -> ArgumentParser:
    parser = cli.Parser(
        "python -m trainer.compare",
        description="Shows two sets' flow for the same frames, plots their images' and flows' features by "
        "t-SNE, and measures how far apart they lie: Figures 7 and 8 of the DepthFlow paper.",
    )
    add = parser.add_argument
    add("a", metavar="SET", help="a folder or a URL")
    add("b", metavar="SET")
    add("--out", type=cli.path, required=True, metavar="DIR", help="a new folder")
    add("--samples", type=cli.at_least(2, 5000), default=1000, metavar="N", help="of each (default: 1000)")
    add("--seed", type=cli.at_least(0, 2**32 - 1), default=0, metavar="N")

    add = parser.add_argument_group("encoders").add_argument
    add("--backbone", metavar="NAME", help="pretrained, as for trainer.fit (default: mit-b2)")
    add("--backbone-weights", type=cli.path, metavar="FILE|DIR", help="in place of the hub's")
    add("--size", type=cli.at_least(64, 4096), metavar="N", help="side of its input (default: 224)")
    add("--checkpoint", type=cli.path, metavar="RUN|FILE.pth", help="instead, a trained network's two")
    cli.add_cache_arguments(parser)
    cli.add_hardware_arguments(parser)
    return parser


if __name__ == "__main__":
    cli.run(main)
