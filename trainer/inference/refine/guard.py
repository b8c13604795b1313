"""Keeps the rough masks where SAM 2 disagrees with them for long."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice

from pipeline.common.console import note
from trainer.inference.prediction import Logits, Result
from trainer.inference.refine.masks import iou, small_mask

Pair = tuple[Result, Logits]  # a frame with its rough prediction, and SAM's logits for it

_LEAST_IOU, _LONG = 0.3, 20  # frames


def guarded(shot: Iterable[Pair]) -> Iterator[Pair]:
    """Gives the rough logits to each long run of frames on which the two differ, or to a whole short shot."""
    coming = iter(shot)
    start = list(islice(coming, _LONG))
    for agrees, run in groupby(chain(start, coming), _agrees):
        first = list(islice(rest := run, len(start)))
        if agrees or len(first) < len(start):
            yield from chain(first, rest)
            continue
        for (frame, rough), _ in chain(first, rest):
            yield (frame, rough), rough.low_res_logits
        names = dict.fromkeys([first[0][0][0].name, frame.name])
        note(f"Kept the rough masks of {' to '.join(names)}, where SAM 2 disagrees with them.")


def _agrees(pair: Pair) -> bool:
    (_, rough), logits = pair
    return bool(iou(small_mask(rough.low_res_logits), small_mask(logits)) >= _LEAST_IOU)
