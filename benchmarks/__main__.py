"""Runs the benchmarks, each in a process of its own: python -m benchmarks"""

import importlib
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from importlib.util import find_spec
from pathlib import Path

from pipeline import cli
from pipeline.errors import UserError

# Each is a module with `compare`. Beside it: what it imports that training does not.
BENCHMARKS = {
    "stills": ["distributed"],
    "encoding": ["flow_vis"],
    "video": ["distributed", "ptlflow"],
    "loader": [],
    "inference": [],
    "training": [],
    "scores": ["cv2"],
    "commands": ["av", "distributed", "ptlflow"],
}


def main() -> None:
    parser = ArgumentParser("python -m benchmarks", description="Times ours beside a baseline.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"(default: {' '.join(BENCHMARKS)})")
    cli.add_device(parser.add_argument)
    cli.add_precision(parser.add_argument)
    parser.add_argument("--shared", type=cli.path, metavar="DIR", help="real data (default: composed scenes)")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)}; choose among {', '.join(BENCHMARKS)}")

    names = arguments.names or list(BENCHMARKS)
    if len(names) == 1:
        _run(names[0], arguments.device, arguments.precision, arguments.shared)
        return
    options = ["--device", arguments.device, "--precision", arguments.precision]
    options += ["--shared", arguments.shared] if arguments.shared else []
    command = [sys.executable, "-m", "benchmarks", *options]
    if failed := [name for name in names if subprocess.call([*command, name])]:
        raise UserError(f"These did not run, or did not agree: {', '.join(failed)}.")


def _run(name: str, device: str, precision: str, shared: Path | None) -> None:
    if absent := [package for package in BENCHMARKS[name] if not find_spec(package)]:
        raise UserError(f"{name} needs {' and '.join(absent)}. Install flowshards[dev].")

    from benchmarks.material import Material
    from trainer.hardware import Hardware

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
