"""The commands as users run them, each in a new process, from its start to its exit."""

import math
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.material import Material
from benchmarks.networks import dpt_hybrid
from benchmarks.race import Timing
from pipeline.common.errors import UserError
from pipeline.estimators.ptlflow_weights import architecture_of
from trainer.runtime.compiling import can_compile
from trainer.runtime.hardware import Hardware
from trainer.training.logger import read_log

_DUTS = 15_572


def compare(material: Material, hardware: Hardware) -> Iterator[Timing]:
    stills, videos, frames, steps = (_DUTS, 16, 128, 200) if hardware.is_gpu else (8, 2, 3, 1)
    folder, device = material.scratch, ["--device", hardware.device]
    dpt_hybrid(folder / "dpt")
    torch.save(architecture_of("raft")().state_dict(), folder / "raft.pth")
    raft = ["--flow-weights", folder / "raft.pth"]

    def build(kind: str, root: Path, *model: object) -> float:
        inputs = ["--images", root / "images", "--masks", root / "masks", "--mask-encoding", "threshold"]
        return _seconds("pipeline", "build", kind, *inputs, *model, "--out", folder / kind, *device)

    seconds = build("stills", material.stills(stills), "--depth-model", folder / "dpt")
    yield Timing("build stills, with DPT-Hybrid", stills, "images", seconds)
    footage = material.videos(videos, frames)
    yield Timing("build videos, with RAFT", videos * frames, "frames", build("videos", footage, *raft))

    run, data = (
        folder / "run",
        ["--shards", folder / "videos", "--shards", folder / "stills", "--weights", "1:3"],
    )
    way = ["--compile"] if can_compile(hardware) else [] if hardware.is_gpu else ["--batch-size", "2"]
    seconds = _seconds("trainer.fit", *data, *way, "--no-pretrained", "--steps", steps, "--out", run, *device)
    log = read_log(run)
    if not all(math.isfinite(line["loss"]) for line in log):
        raise UserError("The loss of `fit` is not finite.")
    rate = statistics.median(line["samples_per_second"] for line in log)
    remark = (
        f"{rate:.3g} samples a second once started; loss {log[0]['loss']:.3f}, then {log[-1]['loss']:.3f}."
    )
    yield Timing(" ".join(["fit", *way]), steps, "steps", seconds, remark)

    checkpoint = ["--checkpoint", run, *device]
    seconds = _seconds("trainer.evaluate", *checkpoint, "--shards", folder / "videos", "--allow-overlap")
    yield Timing("evaluate", videos * frames, "frames", seconds)
    seconds = _seconds(
        "trainer.predict", *checkpoint, footage / "images/00", *raft, "--out", folder / "masks"
    )
    yield Timing("predict, with RAFT", frames, "frames", seconds)


def _seconds(module: str, *arguments: object) -> float:
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        raise UserError(f"{module} failed:\n{done.stderr}")
    for line in done.stderr.splitlines():
        if line.startswith(("Workers:", "Using ", "Training without")):
            print(f"    ({line})")
    return time.perf_counter() - started
