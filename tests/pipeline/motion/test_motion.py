from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from torchvision.utils import flow_to_image

from datasets_on_disk import distance
from pipeline.motion import (
    MotionParams,
    colour_wheel,
    normalise_depth,
    quantise_depth,
    synthesise,
    synthetic_picture,
)

draws = st.integers(0, 10**6).map(lambda seed: MotionParams.sample(Random(seed)))
stored_depths = arrays(np.uint8, (5, 7))


def motion_as_in_the_paper(depth, draw):
    least, greatest = min(depth), max(depth)
    d = [(value - least) / (greatest - least) for value in depth]  # Eq. 3
    axes = []
    for r, s, alpha in zip(draw.r, draw.s, draw.alpha, strict=True):
        m = [2 * (r * (1 - value) + (1 - r) * value) - 1 for value in d]  # Eq. 4
        m = [value + s for value in m]  # Eq. 5
        axes.append([alpha * value for value in m])  # Eq. 6
    largest = max(abs(value) for axis in axes for value in axis)
    return [[x / largest, y / largest] for x, y in zip(*axes, strict=True)]  # Eq. 7


def torchvision_wheel(flow):
    return flow_to_image(torch.tensor(flow, dtype=torch.float32).permute(2, 0, 1)).permute(1, 2, 0).numpy()


@given(st.lists(st.integers(-5000, 5000), min_size=2, max_size=12, unique=True), draws)
def test_motion_follows_equations_3_to_7(depth, draw):
    ours = synthesise(normalise_depth(depth), draw)
    np.testing.assert_allclose(ours, motion_as_in_the_paper(depth, draw), atol=1e-12)


def test_a_case_worked_by_hand():
    draw = MotionParams(r=(0, 1), s=(0.5, -0.5), alpha=(1.0, 0.5))
    motion = synthesise(normalise_depth([10, 20, 30]), draw)
    np.testing.assert_allclose(motion * 1.5, [[-0.5, 0.25], [0.5, -0.25], [1.5, -0.75]])


def test_flat_depth_is_zero_and_gives_one_colour():
    depth = quantise_depth(np.full((4, 4), 7.5))
    assert not depth.any()
    assert (
        len(np.unique(synthetic_picture(depth, MotionParams.for_source(0, "a")).reshape(-1, 3), axis=0)) == 1
    )


def test_no_motion_is_white():
    assert (colour_wheel(synthesise(np.eye(3), MotionParams((0, 0), (0, 0), (0, 0)))) == 255).all()


def test_a_builds_draws_have_the_papers_distributions_and_are_independent():
    drawn = [MotionParams.for_source(0, f"DUTS/{number}.jpg") for number in range(4000)]
    r_x, r_y, s_x, s_y, alpha_x, alpha_y = columns = np.array([[*d.r, *d.s, *d.alpha] for d in drawn]).T
    for r in (r_x, r_y):
        assert set(r) == {0, 1}
        assert stats.binomtest(int(r.sum()), len(r)).pvalue > 0.001
    for values, low, width in ((s_x, -1, 2), (s_y, -1, 2), (alpha_x, 0, 1), (alpha_y, 0, 1)):
        assert stats.kstest(values, "uniform", (low, width)).pvalue > 0.001
    assert np.abs(np.corrcoef(columns) - np.eye(6)).max() < 0.06


def test_a_draw_depends_on_the_seed_and_the_source():
    assert MotionParams.for_source(1, "a.jpg") == MotionParams.for_source(1, "a.jpg")
    assert (
        len({MotionParams.for_source(seed, source) for seed in (1, 2) for source in ("a.jpg", "b.jpg")}) == 4
    )


@pytest.mark.parametrize("scale", [0.01, 1, 300])
def test_the_wheel_is_torchvisions(scale):
    flow = np.random.default_rng(0).normal(0, scale, (128, 128, 2))
    assert distance(colour_wheel(flow), torchvision_wheel(flow)).max() <= 1


@given(stored_depths, draws)
def test_the_table_of_levels_equals_colouring_each_pixel(depth, draw):
    assert (synthetic_picture(depth, draw) == colour_wheel(synthesise(depth / 255, draw))).all()


@given(draws)
def test_a_synthetic_picture_is_torchvisions_colouring_of_the_papers_motion(draw):
    depth = np.arange(256, dtype=np.uint8).reshape(16, 16)
    motion = np.reshape(motion_as_in_the_paper(depth.ravel().tolist(), draw), (16, 16, 2))
    assert distance(synthetic_picture(depth, draw), torchvision_wheel(motion)).max() <= 1
