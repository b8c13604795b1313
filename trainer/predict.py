"""The command `python -m trainer.predict`."""

from argparse import ArgumentParser

from pipeline import cli
from pipeline.build.options import USER_FLOW_MAX_SIDE, add_motion_arguments


def main() -> None:
    options = vars(_parser().parse_args())
    source, out, soft = (options.pop(name) for name in ("source", "out", "soft"))
    cli.refuse_used(out)

    # Imported late, so that --help does not wait for torch.
    from trainer.inference import Segmenter
    from trainer.inference.footage import open_footage
    from trainer.inference.output import write_predictions
    from trainer.memory import explain_out_of_memory

    footage = open_footage(source)
    with explain_out_of_memory("Lower --flow-max-side, or change --device."):
        results = Segmenter(**options).shots(footage.shots, footage.kind, footage.length)
        overlay = write_predictions(results, footage, out, soft=soft)
    print(f"Masks: {out / 'masks'}\nOverlay: {overlay}")


def _parser() -> ArgumentParser:
    parser = cli.Parser(
        "python -m trainer.predict", description="Finds the main object in a video or an image."
    )
    add = parser.add_argument
    add(
        "source",
        type=cli.path,
        metavar="VIDEO|DIR|IMAGE",
        help="a video file, a folder of frames, or one image",
    )
    add("--checkpoint", type=cli.path, required=True, metavar="RUN|FILE.pth")
    add("--out", type=cli.path, required=True, metavar="DIR", help="a new folder, for masks/ and the overlay")
    add("--soft", action="store_true", help="also write soft/, the confidence from 0 to 255")
    cli.add_device(add)
    cli.add_precision(add)
    add_motion_arguments(
        parser,
        "the models that the checkpoint was trained with, else RAFT and DPT-Hybrid. "
        f"Flow is estimated at no more than {USER_FLOW_MAX_SIDE} pixels a side.",
    )
    return parser


if __name__ == "__main__":
    cli.run(main)
