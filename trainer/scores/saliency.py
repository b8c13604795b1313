"""Video saliency's measures for one frame, through PySODMetrics: S, MAE, and F at 256 thresholds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.common.opencv import import_opencv

import_opencv()  # PySODMetrics imports it, and would fail without the remedy

from py_sod_metrics import MAE, FmeasureHandler, FmeasureV2, Smeasure  # noqa: E402
from py_sod_metrics.utils import prepare_data  # noqa: E402


class _Smeasure(Smeasure):  # type: ignore[misc]
    def ssim(self, pred: NDArray[np.float64], gt: NDArray[np.bool_]) -> float:
        """A centroid in the last row or column leaves quarters empty, which would give NaN."""
        return float(super().ssim(pred, gt)) if pred.size else 0.0


def saliency_measures(soft: NDArray[np.uint8], truth: NDArray[np.bool_]) -> dict[str, Any]:
    """Returns S, the F curve and MAE of a confidence map [H, W]."""
    stretched, _ = prepare_data(soft, truth)
    f_measure = FmeasureV2({"F": FmeasureHandler(with_dynamic=True, with_adaptive=False, beta=0.3)})
    f_measure.step(stretched, truth, normalize=False)
    return {
        "S": float(_Smeasure(alpha=0.5).cal_sm(stretched, truth)),
        "F_curve": f_measure.get_results()["F"]["dynamic"],
        "MAE": float(MAE().cal_mae(stretched, truth)),
    }
