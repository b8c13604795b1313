"""Runs the commands, in this process for speed or in one of their own."""

import contextlib
import importlib
import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import psutil

from datasets_on_disk import write_depth_of_masks
from pipeline.build.fill import fill_shard
from pipeline.common import cli

SMALL_NETWORK = ["--backbone=test_resnet", "--no-pretrained", "--size=64", "--width=8", "--batch-size=2"]
# All that the papers' recipes leave off. It needs `save_vit("vit")`.
EVERY_SETTING = [
    "--vit=vit",
    "--warmup-steps=2",
    "--lr-decay=cosine",
    "--weight-decay=0.1",
    "--iou-loss=1",
    "--flips=horizontal",
    "--zoom=1.5",
    "--shift=0.1",
    "--colour-jitter=0.3",
    "--turn-flow=180",
]


class Outcome(NamedTuple):
    code: int
    text: str  # stdout and stderr

    def succeeded(self, *phrases):
        assert self.code == 0, self.text
        return self._says(phrases)

    def refused(self, *phrases):
        assert self.code > 0, self.text
        return self._says(phrases)

    def _says(self, phrases):
        assert "Traceback" not in self.text, self.text
        for phrase in phrases:
            assert str(phrase) in self.text, self.text
        return self


def in_process(module, *arguments):
    output, code = io.StringIO(), 0
    with (
        patch.object(sys, "argv", [module, *map(str, arguments)]),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        try:
            cli.run(importlib.import_module(module).main)
        except SystemExit as stop:
            print(stop.code)
            code = stop.code if isinstance(stop.code, int) else 1
    return Outcome(code, output.getvalue())


def start(module, *arguments, python=sys.executable, **options):
    return subprocess.Popen(
        [python, "-m", module, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def finish(process):
    text, _ = process.communicate()
    return Outcome(process.returncode, text)


@contextlib.contextmanager
def running(*arguments, **options):
    """Leaves no process behind."""
    process = start(*arguments, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in (
                psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
            ):
                child.kill()  # torchrun's are outside its process group
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for(process, pattern, ready=Path.exists):
    while not any(map(ready, Path().glob(pattern))):
        assert process.poll() is None, finish(process).text
        time.sleep(0.005)


def spawn(module, *arguments, **options):
    return finish(start(module, *arguments, **options))


def pipeline(*arguments):
    """Fills shards one after another, which spares each test a cluster's start."""

    def fill_here(jobs, options):
        return [fill_shard(job, "cpu", on_progress=lambda samples: None) for job in jobs]

    with patch("pipeline.build.dataset.fill_shards", fill_here):
        return in_process("pipeline.__main__", *arguments)


def own_folders(kind, root):
    return ["build", kind, "--images", root / "images", "--masks", root / "masks"]


def build_stills(root, *options, out="set"):
    return pipeline(*own_folders("stills", root), "--depth-from", root / "depth", "--out", out, *options)


def build_videos(root, *options, out="set"):
    return pipeline(*own_folders("videos", root), "--flow-model", "dis", "--out", out, *options)


def build_learnable_videos(root, out="set"):
    """Their flow outlines the object, as that of the stills does."""
    return pipeline(*own_folders("videos", root), "--depth-from", write_depth_of_masks(root), "--out", out)


def fit(shards, *options, out="run"):
    arguments = ["--shards", shards, *SMALL_NETWORK, "--steps", 2, "--device", "cpu", "--out", out]
    return in_process("trainer.fit", *arguments, *options)


def evaluate(*arguments):
    return in_process("trainer.evaluate", "--device", "cpu", *arguments)
