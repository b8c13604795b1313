"""The command `python -m trainer.export`, which is `flowshards onnx`."""

from pathlib import Path

import click
from click import option

from pipeline.common import cli
from pipeline.common.console import printable
from pipeline.common.errors import UserError


@click.command("onnx", context_settings=cli.SETTINGS)
@option("--checkpoint", type=cli.path, required=True, metavar="RUN|FILE.pth")
@option("--out", type=cli.path, required=True, metavar="FILE.onnx", help="A new file.")
def main(checkpoint: Path, out: Path) -> None:
    """Writes a network as ONNX, and checks the file against PyTorch.

    Its inputs `image` and `flow` are float32 [batch, frames, 3, size, size] in 0..1. Its output is the
    object's probability [batch, size, size].
    """
    if out.exists():
        raise UserError(f"{out} exists. Give --out a new file, so that nothing is overwritten.")

    # Imported late, so that --help does not wait for torch.
    from trainer.checkpoints.checkpoint import load_checkpoint
    from trainer.checkpoints.onnx_file import write_onnx
    from trainer.runtime.memory import explain_out_of_memory

    network, config = load_checkpoint(checkpoint)
    size = config.architecture.size
    with explain_out_of_memory("Export on a machine with more memory."):
        difference = write_onnx(network, size, out)
    shape = f"[batch, {len(network.clip)}, 3, {size}, {size}]"
    print(printable(f"Wrote {out}, for inputs {shape}. onnxruntime is within {difference:.0e} of PyTorch."))


if __name__ == "__main__":
    cli.run(main)
