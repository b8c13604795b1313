"""The command `python -m trainer.export`, which is `flowshards onnx`."""

from pathlib import Path

import click
from click import option

from pipeline.common import cli
from pipeline.common.console import printable
from pipeline.common.errors import UserError
from pipeline.common.outputs import claim_file
from trainer.checkpoints.options import checkpoint_option


@click.command("onnx", context_settings=cli.SETTINGS)
@checkpoint_option(required=True)
@option("--out", type=cli.path, required=True, metavar="FILE.onnx", help="A new file.")
@cli.cache_options
def main(checkpoint: Path, out: Path, **_: object) -> None:
    """Writes a network as ONNX, and checks the file against PyTorch.

    Its inputs `image` and `flow` are float32 [batch, frames, 3, size, size] in 0..1. Its output is the
    object's probability [batch, size, size].
    """
    # Imported late, so that --help does not wait for torch.
    from trainer.checkpoints.checkpoint import load_checkpoint, weights_file
    from trainer.checkpoints.onnx_file import export_onnx
    from trainer.runtime.memory import explain_out_of_memory

    file = weights_file(checkpoint)
    with claim_file(out, [file]) as write, explain_out_of_memory("Export on a machine with more memory."):
        if out.is_file() and out.stat().st_size:
            raise UserError(f"{out} exists. Give --out a new file, so that nothing is overwritten.")
        network, config = load_checkpoint(file)
        size = config.architecture.size
        data, difference = export_onnx(network, size)
        write(data)
    shape = f"[batch, {len(network.clip)}, 3, {size}, {size}]"
    print(printable(f"Wrote {out}, for inputs {shape}. onnxruntime is within {difference:.0e} of PyTorch."))


if __name__ == "__main__":
    cli.run(main)
