"""Overlays: a picture with the object tinted and outlined."""

import numpy as np

from pipeline.common.opencv import import_opencv
from pipeline.sources.videos import Rgb
from trainer.inference.prediction import Mask

_MOST_SIDE = 1920
_TINT, _OPACITY = np.array([255, 40, 120]), 0.45


def draw_overlay(rgb: Rgb, mask: Mask) -> Rgb:
    """Tints and outlines a mask [H, W]. Both sides come out even, as H.264 needs them."""
    cv2 = import_opencv()
    scale = min(_MOST_SIDE / max(mask.shape), 1)
    size = [max(int(side * scale) // 2 * 2, 2) for side in mask.shape[::-1]]
    picture: Rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
    mask = cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
    left, top, width, height = cv2.boundingRect(mask)
    if width:
        box = picture[top : top + height, left : left + width]
        tinted = cv2.transform(box, np.c_[np.eye(3) * (1 - _OPACITY), _TINT * _OPACITY])
        cv2.copyTo(tinted, mask[top : top + height, left : left + width], box)
        outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(picture, outlines, -1, _TINT.tolist())
    return picture
