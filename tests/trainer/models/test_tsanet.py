"""TSANet's mechanisms, each against the paper's formula or a known answer."""

import itertools
import math

import pytest
import torch
from torch.nn.functional import conv2d, relu
from torch.testing import assert_close

from trainer.checkpoints.architecture import Architecture
from trainer.checkpoints.networks import random_network
from trainer.models.depthflow import Decoder
from trainer.models.sad import Sad
from trainer.models.taf import Taf


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def tsanet(backbone="test_resnet", **switches):
    return random_network(
        Architecture(model="tsanet", backbone=backbone, size=64, width=8, **switches)
    ).eval()


def copying_taf(width):
    """Its deformable convolution passes on the centre tap, and nothing else."""
    taf = Taf(width).requires_grad_(False)
    torch.nn.init.dirac_(taf.sample.weight)
    return taf


def test_given_offsets_undo_a_known_shift():
    taf, target = copying_taf(4), torch.rand(2, 4, 12, 16)
    neighbour = target.roll((2, -3), dims=(2, 3))  # two down, three to the left
    inside = (..., slice(0, -2), slice(3, None))
    assert not torch.allclose(
        taf.sample([(neighbour, *taf.offsets(neighbour, target))])[inside], target[inside] / 2
    )
    taf.locate.bias[:18] = torch.tensor([2, -3]).repeat(9)
    taf.locate.bias[18:] = 30  # modulation 1
    assert_close(taf.sample([(neighbour, *taf.offsets(neighbour, target))])[inside], target[inside])


def test_an_offset_between_pixels_interpolates_and_modulation_scales():
    ramp = torch.arange(8.0).expand(1, 1, 5, 8)
    offsets = torch.tensor([0, 0.25]).repeat(9).view(1, 18, 1, 1).expand(-1, -1, 5, 8)
    aligned = copying_taf(1).sample([(ramp, offsets, torch.full((1, 9, 5, 8), 0.1))])
    assert_close(aligned[..., :-1], 0.1 * (ramp[..., :-1] + 0.25))


def test_a_new_taf_is_eq_3_with_plain_convolutions_and_its_offsets_learn():
    taf = Taf(4)
    before, target, after = torch.rand(3, 2, 4, 6, 9)
    aligned = [conv2d(neighbour, taf.sample.weight, padding=1) / 2 for neighbour in (before, after)]
    fused = taf(target, [before, after])
    assert_close(fused, relu(taf.fuse(target + aligned[0] + aligned[1])))
    fused.sum().backward()
    assert taf.locate.weight.grad.abs().sum((1, 2, 3)).all()


def eq_4(sad, features, size, row, column):
    """One pixel of one sample. Coordinates are normalised to 0..1, and offsets are then counted in cells."""
    here = ((row + 0.5) / size[0], (column + 0.5) / size[1])
    joined = []
    for z in features:
        cells = z.shape[1:]
        centres = {
            (y, x): ((y + 0.5) / cells[0], (x + 0.5) / cells[1])
            for y in range(cells[0])
            for x in range(cells[1])
        }
        y, x = max(centres, key=lambda cell: (-round(math.dist(centres[cell], here), 9), cell))
        joined += z[:, y, x].tolist()
        for ours, theirs, count in zip(here, centres[y, x], cells, strict=True):
            offset = (ours - theirs) * count
            angles = [2**octave * math.pi * offset for octave in range(4)]
            joined += [offset, *map(math.sin, angles), *map(math.cos, angles)]
    return sad.rest(sad.first(torch.tensor(joined)))


@pytest.mark.parametrize("size", [(16, 24), (13, 7), (1, 1), (3, 30)])
def test_sad_is_eq_4_at_every_pixel_of_any_output_size(size):
    sad = Sad(channels=[3, 4, 5, 6], width=16)
    features = [torch.randn(2, *shape) for shape in [(3, 8, 12), (4, 4, 6), (5, 2, 3), (6, 1, 2)]]
    logits = sad(features, size)
    assert logits.shape == (2, 2, *size)
    for sample, row, column in itertools.product(range(2), *map(range, size)):
        assert_close(
            logits[sample, :, row, column], eq_4(sad, [z[sample] for z in features], size, row, column)
        )


@pytest.mark.parametrize("sad", [True, False])
def test_a_prediction_depends_on_each_picture_of_its_own_clip_and_on_no_other(sad):
    images, flows = (torch.rand(2, 3, 3, 64, 64, requires_grad=True) for _ in range(2))
    tsanet(sad=sad)(images, flows)[1].square().sum().backward()
    for pictures in (images, flows):
        assert pictures.grad.flatten(2).any(2).tolist() == [[False] * 3, [True] * 3]


def test_a_neighbours_content_changes_the_prediction_and_the_middle_frame_is_the_target():
    network = tsanet()
    images, flows = torch.rand(2, 1, 3, 3, 64, 64)
    changed = images.clone()
    changed[:, 0] = 0
    assert not torch.equal(network(changed, flows), network(images, flows))
    for taf in network.tafs:
        torch.nn.init.zeros_(taf.sample.weight)
    assert torch.equal(network(changed, flows), network(images, flows))
    assert not torch.equal(network(images[:, [1, 0, 2]], flows), network(images, flows))


@pytest.mark.parametrize("backbone", ["test_resnet", "mit-b0"])
@pytest.mark.parametrize(("taf", "sad"), list(itertools.product([True, False], repeat=2)))
def test_each_ablation_takes_input_that_is_not_square(backbone, taf, sad):
    network = tsanet(backbone, taf=taf, sad=sad)
    images, flows = torch.rand(2, 1, 3 if taf else 1, 3, 70, 101)
    assert network(images, flows).shape == (1, 2, 70, 101)
    assert len(network.tafs) == (4 if taf else 0)
    assert isinstance(network.decoder, Sad if sad else Decoder)


def test_mixed_precision_stays_close_to_float32():
    network = tsanet()
    images, flows = torch.rand(2, 1, 3, 3, 64, 64)
    with torch.autocast("cpu", torch.bfloat16):
        logits = network(images, flows)
    logits.float().sum().backward()
    assert_close(logits.float(), network(images, flows), atol=0.01, rtol=0)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
