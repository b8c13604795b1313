"""Rough masks from motion alone: what moves in a way that the camera's motion does not explain."""

import numpy as np
from numpy.typing import NDArray

from pipeline.common.opencv import import_opencv
from pipeline.sources.videos import Rgb
from trainer.inference.prediction import Logits, logits_of

_SIDE, _FIT_STRIDE = 320, 6  # pixels
_LEAST_CHANGE = 1.5  # grey levels
_RIM_WEIGHT, _LEAST_WEIGHT = 0.2, 0.3


def moving_regions(rgb: Rgb, vectors: NDArray[np.float32]) -> Logits:
    """Returns small logits that mark the regions of a frame with the most flow [H, W, 2] of their own."""
    cv2, scale = import_opencv(), _SIDE / max(vectors.shape)
    size = [max(round(side * scale), 2 * _FIT_STRIDE) for side in vectors.shape[1::-1]]
    own = _without_camera(cv2.resize(vectors, size, interpolation=cv2.INTER_AREA) * scale)
    speed = np.linalg.norm(own, axis=2)
    levels = cv2.normalize(speed, None, 255, 0, cv2.NORM_INF, cv2.CV_8U)
    count, regions = cv2.connectedComponents(cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1])
    # On sky and plain walls, noise passes for flow. Real motion changes the picture.
    grey = cv2.cvtColor(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2GRAY)
    down, across = np.gradient(grey.astype(np.float32))
    change = np.abs(across * own[..., 0] + down * own[..., 1])
    weights, excess = (
        np.bincount(regions.ravel(), x.ravel(), count) for x in (speed, change - _LEAST_CHANGE)
    )
    weights[0] = weights[excess < 0] = 0
    # Near ground and walls slide past a moving camera, and they reach the picture's rim.
    on_rim = np.isin(np.arange(count), np.r_[regions[[0, -1]].ravel(), regions[:, [0, -1]].ravel()])
    worth = weights * np.where(on_rim, _RIM_WEIGHT, 1)
    return logits_of((worth > _LEAST_WEIGHT * worth.max())[regions])


def _without_camera(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Subtracts the homography that explains most of the flow."""
    cv2 = import_opencv()
    starts = np.ascontiguousarray(np.indices(vectors.shape[1::-1], np.float32).T)
    ends = starts + vectors
    samples = (points[::_FIT_STRIDE, ::_FIT_STRIDE].reshape(-1, 2) for points in (starts, ends))
    camera, _ = cv2.findHomography(*samples, cv2.LMEDS)
    return np.asarray(ends - (starts if camera is None else cv2.perspectiveTransform(starts, camera)))
