"""Imports OpenCV, whose GUI build cannot load on a bare server."""

from typing import Any

from pipeline.common.errors import UserError, first_line


def import_opencv() -> Any:
    """Returns `cv2`, set to one thread, or says how to install a build that loads."""
    try:
        import cv2
    except ImportError as error:
        raise UserError(
            f"OpenCV cannot be imported: {first_line(error)}. Install its headless build last:\n"
            '    pip install --force-reinstall --no-deps "opencv-python-headless<4.14"'
        ) from None
    if cv2.getNumThreads() != 1:  # setting it is not safe beside other threads' calls
        cv2.setNumThreads(1)
    return cv2
