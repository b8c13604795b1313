"""Rough masks from motion alone: what moves in a way that the camera's motion does not explain."""

import numpy as np
from numpy.typing import NDArray

from pipeline.common.opencv import import_opencv
from trainer.inference.prediction import Logits, logits_of

_SIDE, _FIT_STRIDE = 320, 6  # pixels
_LEAST_MOTION = 0.15  # pixels at that size
_RIM_WEIGHT, _LEAST_WEIGHT = 0.2, 0.3


def moving_regions(vectors: NDArray[np.float32]) -> Logits:
    """Returns small logits that mark the regions with the most motion of their own, in flow [H, W, 2]."""
    cv2, scale = import_opencv(), _SIDE / max(vectors.shape)
    size = [max(round(side * scale), 2 * _FIT_STRIDE) for side in vectors.shape[1::-1]]
    starts = np.indices(size, np.float32).T
    ends = starts + cv2.resize(vectors, size, interpolation=cv2.INTER_AREA) * scale
    samples = (points[::_FIT_STRIDE, ::_FIT_STRIDE].reshape(-1, 2) for points in (starts, ends))
    camera, _ = cv2.findHomography(*samples, cv2.LMEDS)
    expected = starts if camera is None else cv2.perspectiveTransform(np.ascontiguousarray(starts), camera)
    own = np.linalg.norm(ends - expected, axis=2)
    levels = cv2.normalize(own, None, 255, 0, cv2.NORM_INF, cv2.CV_8U)
    moving = (cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1] > 0) & (own > _LEAST_MOTION)
    count, regions = cv2.connectedComponents(moving.astype(np.uint8))
    weights = np.bincount(regions.ravel(), (own * moving).ravel(), count)
    # Near ground and walls slide past a moving camera, and they reach the picture's rim.
    weights[np.r_[regions[[0, -1]].ravel(), regions[:, [0, -1]].ravel()]] *= _RIM_WEIGHT
    return logits_of((weights > _LEAST_WEIGHT * weights.max())[regions])
