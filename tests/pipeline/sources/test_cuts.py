"""Scene cuts are found, real neighbours are not cut, and flow stops at a cut."""

from itertools import pairwise

import numpy as np
from PIL import Image

from datasets_on_disk import SPEED, sliding
from pipeline.flow import FlowMaker
from pipeline.sources.cuts import is_cut


def test_real_neighbours_stay_together_and_other_videos_are_cut_off(shared):
    folders = sorted(shared.glob("data/DAVIS/JPEGImages/480p/*"))
    videos = [[np.array(Image.open(file)) for file in sorted(folder.iterdir())[:2]] for folder in folders]
    assert not any(is_cut(*video) for video in videos)
    assert sum(is_cut(one[-1], other[0]) for one, other in pairwise(videos)) >= len(videos) - 2


def test_a_flash_is_no_cut():
    first, second = sliding(0, 2)
    assert not is_cut(first // 2, second // 2 + 100)


def test_flow_turns_back_at_a_cut_and_a_shot_of_one_frame_has_none():
    frames = [*sliding(0, 3), sliding(1, 1)[0] // 3, *(255 - frame // 3 for frame in sliding(2, 2))]
    flows = list(FlowMaker(device="cpu", flow_model="dis", raw=True).video(frames))
    assert [flow.step for flow in flows] == [1, 1, -1, 0, 1, -1]
    assert [round(float(np.median(flow.vectors[..., 0])) / SPEED) for flow in flows] == [1, 1, -1, 0, 1, -1]
