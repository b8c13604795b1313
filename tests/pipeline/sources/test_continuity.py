"""Numbered pictures of objects on a plain backdrop: a catalogue, or a video?"""

import numpy as np
import pytest

from datasets_on_disk import save, texture
from pipeline.sources.continuity import look_like_a_video

COLOURS = [(200, 30, 30), (30, 160, 30), (30, 30, 200), (200, 160, 30), (90, 20, 120)]


@pytest.mark.parametrize("backdrop", [255, 0])
@pytest.mark.parametrize(
    ("surface", "is_a_video"),
    [
        (lambda n: texture(n, 200, 150), False),
        (lambda n: COLOURS[n], False),
        (lambda n: np.roll(texture(0, 200, 150), 3 * n, axis=1), True),
        (lambda n: COLOURS[0], True),
    ],
    ids=["other textures", "other colours", "one textured object", "one plain object"],
)
def test_like_outlines_alone_make_no_video(surface, is_a_video, backdrop, tmp_path):
    rows, columns = np.indices((150, 200))
    files = []
    for n in range(5):
        disc = np.hypot(rows - 75, columns - 90 - 3 * n)[..., None] < 45
        files.append(save(np.where(disc, surface(n), backdrop).astype(np.uint8), tmp_path / f"{n}.jpg"))
    assert look_like_a_video(files) == is_a_video
