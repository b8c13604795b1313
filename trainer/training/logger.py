"""What a run shows of itself: a progress bar, `log.jsonl`, and TensorBoard curves and pictures."""

import json
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TextIO

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from tqdm import tqdm

from pipeline.common.console import progress_bar
from pipeline.common.errors import UserError
from trainer.data.batch import Batch

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

LOG = "log.jsonl"
EVENTS = "events.out.tfevents."
_PICTURE_TAG = "train/image_flow_truth_prediction"
_SAMPLES_SHOWN = 4
_SIDE_SHOWN = 160  # at most. At 512, encoding the PNG would idle a GPU for most of a second.
_LINE_START = b'{"step": '
_WHOLE_LINE = re.compile(rb'^\{"step": (\d+), .*\}\r?\n', re.MULTILINE)
_LONGEST_LINES = 1000  # bytes that hold at least one


class Logger:
    """A logger that does nothing, for ranks other than 0."""

    def advance(self) -> None:
        """Counts a step on the progress bar."""

    def log(self, step: int, curves: Mapping[str, float]) -> None:
        """Records scalars."""

    def show(self, step: int, batch: Batch, predicted: Tensor) -> None:
        """Records a picture of some samples, with their predicted masks [B, size, size]."""


class _FileLogger(Logger):
    def __init__(self, log: TextIO, board: "SummaryWriter", bar: "tqdm[NoReturn]") -> None:
        self._log, self._board, self._bar = log, board, bar
        self._latest: dict[str, float] = {}

    def advance(self) -> None:
        self._bar.update()

    def log(self, step: int, curves: Mapping[str, float]) -> None:
        print(json.dumps({"step": step, **curves}), file=self._log, flush=True)
        for name, value in curves.items():
            tag = name.replace("_", "/", 1) if name.startswith("val_") else f"train/{name}"
            self._board.add_scalar(tag, value, step)
        self._board.flush()  # so that a kill loses nothing that the log has
        self._latest |= {
            name: curves[name] for name in ("loss", "iou", "val_J_mean", "val_S") if name in curves
        }
        self._bar.set_postfix({name: f"{value:.3f}" for name, value in self._latest.items()}, refresh=False)

    def show(self, step: int, batch: Batch, predicted: Tensor) -> None:
        """One row for each sample: image, flow, truth, prediction."""
        shown, target = batch.split(_SAMPLES_SHOWN)[0], batch.image.shape[1] // 2
        masks = (shown.mask, predicted[:_SAMPLES_SHOWN])
        greys = (255 * mask[:, None].expand(-1, 3, -1, -1).byte() for mask in masks)
        rows = torch.cat([shown.image[:, target], shown.flow[:, target], *greys], dim=3)
        side = min(rows.shape[2], _SIDE_SHOWN)
        small = interpolate(rows.float(), (side, 4 * side), mode="area").byte()
        self._board.add_image(_PICTURE_TAG, torch.cat(list(small), dim=1), step)


@contextmanager
def open_logger(run: Path, *, start: int, steps: int) -> Iterator[Logger]:
    """Opens the run's logs after step `start`. TensorBoard hides what a killed run logged past that."""
    from torch.utils.tensorboard import SummaryWriter

    with (
        (run / LOG).open("a") as log,
        _no_traceback_of_a_full_disk(),
        SummaryWriter(run.absolute(), purge_step=start + 1) as board,
        progress_bar(steps, "step", done=start) as bar,
    ):
        yield _FileLogger(log, board, bar)


@contextmanager
def _no_traceback_of_a_full_disk() -> Iterator[None]:
    """`SummaryWriter`'s thread would print an error that its next call raises in ours as well."""
    usual = threading.excepthook
    threading.excepthook = lambda fault: None if isinstance(fault.exc_value, OSError) else usual(fault)
    try:
        yield
    finally:
        threading.excepthook = usual


def read_log(run: Path) -> list[dict[str, float]]:
    """Reads `log.jsonl`: whole lines only, since the run may be writing."""
    text = (run / LOG).read_text() if (run / LOG).exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def last_logged_step(run: Path) -> int:
    """Returns the log's last step. It reads only the end, so it may be called often."""
    return int(line[1]) if (line := _last_line(run)) else 0


def ends_in_scores(run: Path) -> bool:
    """Whether the log's last line is a validation's."""
    return bool((line := _last_line(run)) and b'"val_' in line[0])


def _last_line(run: Path) -> re.Match[bytes] | None:
    if not (run / LOG).exists():
        return None
    with (run / LOG).open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - _LONGEST_LINES, 0))
        return max(_WHOLE_LINE.finditer(log.read()), key=re.Match.end, default=None)


def cut_log(run: Path, last_step: int) -> None:
    """Drops what a killed run logged past its last save. Refuses if anything else would go with it."""
    log = run / LOG
    text = log.read_bytes() if log.exists() else b""
    end = max((line.end() for line in _WHOLE_LINE.finditer(text) if int(line[1]) <= last_step), default=0)
    rest = _WHOLE_LINE.sub(b"", text[end:]).strip(b"\0\r\n")  # a kill or a power cut leaves part of a line
    if log.is_symlink() or b"\n" in rest or not _LINE_START.startswith(rest[: len(_LINE_START)]):
        raise UserError(f"{log} is in the way: it was edited or linked. Move it, or give another --out.")
    if text[end:]:
        os.truncate(log, end)
