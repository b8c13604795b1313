"""`label` with SAM 2 itself: a tiny one on a real cluster, and the trained one."""

import re
import shlex
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from commands import SMALL_NETWORK, finish, in_process, pipeline, running, wait_for
from datasets_on_disk import box, save, write_stills, write_videos
from labelling import iou, masks_in, rectangle, scene, write_boxed, yolo_row
from sams import real_sam, save_tiny_sam
from vits import save_vit

pytestmark = pytest.mark.slow
KEEP_ALL = ["--sam-size", 64, "--min-confidence", 0, "--min-fill", 0]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny_sam(tmp_path_factory.mktemp("tiny"))


def test_an_interrupted_cluster_is_resumed(tiny, monkeypatch):
    for number in range(80):
        write_boxed(str(number), rectangle(number % 70, 9))
    command = [
        "label",
        "--images",
        "images",
        "--masks",
        "labels",
        "--out",
        "out",
        "--sam-model",
        tiny,
        *KEEP_ALL,
    ]
    with running("pipeline", *command, "--workers", 1) as process:
        wait_for(process, "out/*.png")
        process.send_signal(signal.SIGINT)
        finish(process).refused("Interrupted")
    early = {file: file.stat().st_mtime_ns for file in Path("out").glob("*.png")}
    monkeypatch.setattr("pipeline.label.run.group_units", lambda units, videos: [units])  # so it runs here
    outcome = in_process("pipeline.__main__", *command).succeeded("Masks: 80 (")
    assert "to label: 80" not in outcome.text and not Path("out/.unfinished").exists()
    assert sum(file.stat().st_mtime_ns != time for file, time in early.items()) <= 1
    assert len(masks_in()) + len(masks_in("out/.left-out")) == 80


def test_the_manuals_commands_give_a_scored_model(tiny):
    write_stills(Path("old"), 2).joinpath("images").rename("photos")
    Path("boxes").mkdir()
    for number in range(2):
        Path(f"boxes/{number:03d}.txt").write_text(yolo_row(box(number)))
    write_videos(Path(), {"walk": 3}, images="clips", masks="all")
    save(box(0), Path("first-masks/walk/00000.png"))
    write_videos(Path(), {"swim": 3}, seed=7, images="test-clips", masks="test-masks")
    save_vit("vit")
    small = {
        "label": ["--sam-model", tiny, *KEEP_ALL],
        "build stills": ["--depth-from", "old/depth"],
        "build videos": ["--flow-model", "dis"],
        "fit": [*SMALL_NETWORK, "--vit", "vit", "--steps", 2],
    }
    text = (Path(__file__).parents[3] / "docs/labelling.md").read_text()
    for command in re.findall(r"^    flowshards (.*)", text, re.MULTILINE):
        added = [word for start, words in small.items() if command.startswith(start) for word in words]
        arguments = [*shlex.split(command), *added]
        outcome = (
            pipeline(*arguments) if command.startswith("build") else in_process("trainer.cli", *arguments)
        )
        outcome.succeeded()
    outcome.succeeded("J&F")
    assert Path("shards/labelled/README.md").read_text().count("Model-labelled") == 2


def test_the_trained_model_finds_a_disc_in_its_box_and_follows_it():
    rows, columns = np.mgrid[:64, :96]
    discs = [np.hypot(rows - 30, columns - 30 - 8 * frame) < 16 for frame in range(3)]
    for frame, disc in enumerate(discs):
        save(Image.fromarray(scene(disc)), Path(f"images/roll/{frame}.png"))
    Path("labels/roll").mkdir(parents=True)
    Path("labels/roll/1.txt").write_text(yolo_row(discs[1]))
    folders = ["--images", "images", "--masks", "labels", "--out", "out"]
    in_process(
        "pipeline.__main__", "label", "--videos", *folders, "--sam-model", real_sam(), "--sam-size", 256
    ).succeeded()
    assert min(iou(masks_in()[f"roll/{frame}"], disc) for frame, disc in enumerate(discs)) > 0.9
