"""Composes scenes, then runs the real commands on them: build, mix, fit and evaluate."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import click

from demo import picture, scenes
from pipeline.common import cli
from pipeline.common.errors import UserError

_MARK = ".made-by-the-demo"
_SMALL = "--backbone lcnet_050 --no-pretrained --size 96 --width 24 --batch-size 8 --lr 2e-3"
_FITS = {
    "depthflow": f"{_SMALL} --steps 400",
    # Its paper's frozen statistics and long turns suit a pretrained backbone and a long run.
    "tsanet": f"{_SMALL} --steps 150 --no-freeze-batch-norm --schedule weighted",
}


@click.command(help=__doc__, context_settings=cli.SETTINGS)
@click.option("--out", type=cli.path, default=Path(__file__).parent / "output", metavar="DIR")
def main(out: Path) -> None:
    _start_afresh(out)

    print(f"Composing scenes in {out}", flush=True)
    scenes.write_stills(out / "scenes/stills", count=300, seed=1)
    scenes.write_videos(out / "scenes/videos", count=12, frames=8, seed=2)
    scenes.write_stills(out / "scenes/held-out-stills", count=8, seed=3)
    scenes.write_videos(out / "scenes/held-out-videos", count=8, frames=8, seed=4)

    def run(command: str) -> None:
        print(f"\n$ python -m {command}", flush=True)
        if subprocess.run([sys.executable, "-m", *command.split()], cwd=out).returncode:
            raise UserError("The demo stopped at the command above.")

    for name in ("stills", "videos", "held-out-stills", "held-out-videos"):
        kind = name.removeprefix("held-out-")
        motion = f"--depth-from scenes/{name}/depth" if kind == "stills" else "--flow-model dis"
        folders = f"--images scenes/{name}/images --masks scenes/{name}/masks"
        run(f"pipeline build {kind} {folders} {motion} --out shards/{name}")
    run("pipeline mix shards/videos shards/stills --weights 1:3 --out shards/mixed")

    def score(name: str, model: str, options: str) -> float:
        run(f"trainer.fit --shards shards/mixed --model {model} {options} --out runs/{name}")
        evaluate = f"trainer.evaluate --checkpoint runs/{name} --shards shards/held-out-videos"
        run(f"{evaluate} --json {name}.json --out predictions/videos/{name}")
        return float(json.loads((out / f"{name}.json").read_text())["J_mean"])

    scores = {"untrained": score("untrained", "depthflow", f"{_SMALL} --steps 1")}
    for model, options in _FITS.items():
        scores[model] = score(model, model, options)
        evaluate = f"trainer.evaluate --checkpoint runs/{model} --shards shards/held-out-stills"
        run(f"{evaluate} --out predictions/stills/{model}")

    _draw(out)
    print("\nJ on held-out videos:", ", ".join(f"{name} {score:.2f}" for name, score in scores.items()))
    print(f"Image, depth, flow, truth and predictions: {out / 'demo.png'}")


def _start_afresh(out: Path) -> None:
    if (out / _MARK).exists():
        shutil.rmtree(out)
    elif out.exists() and any(out.iterdir()):
        raise UserError(f"{out} holds files that the demo did not make. Give another --out.")
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARK).touch()


def _draw(out: Path) -> None:
    def rows(kind: str, *names: str) -> list[picture.Row]:
        shards, composed = out / f"shards/held-out-{kind}", out / f"scenes/held-out-{kind}"
        predicted = [out / "predictions" / kind / model for model in _FITS]
        return [picture.sample_row(shards, composed, predicted, name) for name in names]

    stills, frames = rows("stills", "0000", "0001"), rows("videos", "scene00/04", "scene01/04")
    captioned = [("still:\nflow from\ndepth", row) for row in stills]
    captioned += [("video:\nflow from\nframes", row) for row in frames]
    picture.draw(captioned, picture.COLUMNS).save(out / "demo.png")


if __name__ == "__main__":
    cli.run(main)
