"""`predict` as a whole, with quick models so that its own work shows, against the last release."""

import io
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from itertools import cycle, islice, pairwise
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image

from benchmarks.material import Material
from benchmarks.race import Cost, Result, Timing, cost_of
from pipeline.estimators import flow_model
from pipeline.estimators.protocols import FramePair
from pipeline.estimators.sizes import shrink
from pipeline.flow.options import USER_FLOW_MAX_SIDE
from trainer.checkpoints.checkpoint import load_checkpoint
from trainer.inference import read_video
from trainer.runtime.hardware import Hardware

_RELEASE = "8c5768f"
_CHECKOUT = Path(__file__).resolve().parents[1]
_SIZE = 128
_NETWORK = f"--backbone test_resnet --no-pretrained --width 16 --size {_SIZE} --batch-size 4 --lr 3e-3"


def compare(material: Material, hardware: Hardware) -> Iterator[Result | Timing]:
    folder, footage = material.scratch, material.videos(2, 10)
    frames, photos = (2400, 3000) if hardware.is_gpu else (300, 2000)
    inputs = ["--images", footage / "images", "--masks", footage / "masks", "--mask-encoding", "threshold"]
    _run(_CHECKOUT, "pipeline", "build", "videos", *inputs, "--flow-model", "dis", "--out", folder / "set")
    # Trained a little, because the masks of random weights would be noise, which is slow to encode.
    _run(
        _CHECKOUT,
        "trainer.fit",
        "--shards",
        folder / "set",
        *_NETWORK.split(),
        "--steps",
        150,
        "--out",
        folder / "run",
    )

    def predict(code: Path, source: Path, *options: object) -> Cost:
        given = ["--checkpoint", folder / "run", "--device", hardware.device, *options]
        return _run(code, "trainer.predict", source, *given, "--out", folder / f"{code.name}-{source.stem}")

    pictures = sorted((footage / "images/00").iterdir())
    clip = write_video(folder / "clip.mp4", pictures, 10, (854, 480))
    long = write_video(folder / "long.mp4", pictures, frames, (1920, 1080))
    start, whole = predict(_CHECKOUT, clip), predict(_CHECKOUT, long)
    yield Timing("predict, a clip at 480p", 10, "frames", start.wall)
    remark = f"{frames / (whole.wall - start.wall):.1f} frames a second once started."
    yield Timing("predict, at 1080p", frames, "frames", whole.wall, remark)

    if release := _unpack_release(folder / _RELEASE):
        old_start, old = predict(release, clip), predict(release, long)
        models = _models_seconds(long, folder / "run", hardware)
        own, old_own = (
            (end.cpu - begun.cpu) / frames - models for begun, end in ((start, whole), (old_start, old))
        )
        ours, theirs = (_masks(folder / f"{code.name}-long") for code in (_CHECKOUT, release))
        yield Result(
            work=f"predict at 1080p, against {_RELEASE}",
            unit="frames",
            plain=frames / old.wall,
            ours=frames / whole.wall,
            gap=float((ours != theirs).mean()),
            most_gap=0.01,
            gap_in="of the masks' pixels",
            remark=f"CPU time a frame, beside the models' {1e3 * models:.0f} ms: "
            f"{1e3 * own:.0f} ms against {1e3 * old_own:.0f}. The clip took {old_start.wall:.1f} s there.",
        )

    if material.shared:
        depth = ["--depth-model", material.shared.absolute() / "models/depth-small"]
        cost = predict(_CHECKOUT, material.stills(photos) / "images", "--stills", *depth)
        yield Timing("predict --stills, with a small depth model", photos, "photos", cost.wall)


def write_video(file: Path, pictures: list[Path], frames: int, size: tuple[int, int]) -> Path:
    """Writes the pictures to and fro, as H.264 of this size."""
    resized = [
        av.VideoFrame.from_image(Image.open(at).resize(size)).reformat(format="yuv420p") for at in pictures
    ]
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", 24, {"preset": "superfast"})
        stream.codec_context.width, stream.codec_context.height = size
        for number, frame in enumerate(islice(cycle(resized + resized[-2:0:-1]), frames)):
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file


def _run(code: Path, module: str, *arguments: object) -> Cost:
    return cost_of(sys.executable, "-m", module, *arguments, cwd=code)


def _unpack_release(folder: Path) -> Path | None:
    archive = subprocess.run(["git", "archive", _RELEASE], capture_output=True, cwd=_CHECKOUT)
    if archive.returncode:
        print(f"    (Not compared with {_RELEASE}: this copy lacks git's history.)")
        return None
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    return folder


@torch.inference_mode()
def _models_seconds(video: Path, run: Path, hardware: Hardware) -> float:
    """Returns the CPU time that DIS, and the network if it runs on the CPU, take for a frame."""
    torch.set_num_threads(1)
    frames = [shrink(rgb, USER_FLOW_MAX_SIDE) for rgb in islice(read_video(video), 19)]
    dis, (network, _), picture = (
        flow_model("dis", None).load("cpu"),
        load_checkpoint(run),
        torch.rand(1, 1, 3, _SIZE, _SIZE),
    )
    started = time.process_time()
    for first, second in pairwise(frames):
        dis([FramePair(first, second, first.shape[:2])])
        if not hardware.is_gpu:
            network(picture, picture)
    return (time.process_time() - started) / (len(frames) - 1)


def _masks(out: Path) -> np.ndarray:
    return np.array([Image.open(file) for file in sorted((out / "masks").iterdir())[:18]])
