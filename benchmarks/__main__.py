"""Runs the benchmarks, each in a process of its own: python -m benchmarks"""

import importlib
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import click

from pipeline.common import cli
from pipeline.common.errors import UserError

# Each is a module with `compare`. Beside it: what it imports that training does not.
BENCHMARKS = {
    "stills": ["distributed"],
    "encoding": ["flow_vis"],
    "video": ["distributed", "ptlflow"],
    "loader": [],
    "inference": [],
    "training": [],
    "scores": ["cv2"],
    "predict": ["av", "cv2", "distributed"],
    "label": ["av", "cv2", "distributed"],
    "refine": ["cv2"],
    "reflow": ["distributed", "ptlflow"],
    "startup": ["av", "distributed", "ptlflow"],
    "commands": ["av", "distributed", "ptlflow"],
}


@click.command(context_settings=cli.SETTINGS)
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@cli.device_option
@cli.precision_option
@click.option("--shared", type=cli.path, metavar="DIR", show_default="composed scenes", help="Real data.")
def main(names: tuple[str, ...], device: str, precision: str, shared: Path | None) -> None:
    """Times ours beside a baseline: the benchmarks that are named, or all."""
    names = names or tuple(BENCHMARKS)
    if len(names) == 1:
        _run(names[0], device, precision, shared)
        return
    options = ["--device", device, "--precision", precision, *(["--shared", str(shared)] if shared else [])]
    command = [sys.executable, "-m", "benchmarks", *options]
    if failed := [name for name in names if subprocess.call([*command, name])]:
        raise UserError(f"These did not run, or did not agree: {', '.join(failed)}.")


def _run(name: str, device: str, precision: str, shared: Path | None) -> None:
    if absent := [package for package in BENCHMARKS[name] if not find_spec(package)]:
        raise UserError(f"{name} needs {' and '.join(absent)}. Install flowshards[dev].")

    from benchmarks.material import Material
    from trainer.runtime.hardware import Hardware

    hardware, agreed = Hardware.choose(device, None, precision), True
    print(f"== {name}, on {hardware}, with {shared or 'composed scenes'}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        compare = importlib.import_module(f"benchmarks.{name}").compare
        for result in compare(Material(Path(scratch), shared), hardware):
            print(result, flush=True)
            agreed &= result.agrees
    if not agreed:
        raise UserError("Ours and the baseline disagree.")


if __name__ == "__main__":
    cli.run(main)
