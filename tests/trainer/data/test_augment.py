"""Data augmentation on the device."""

from random import Random

import numpy as np
import pytest
import torch
from flow_vis import flow_to_color

from datasets_on_disk import box, distance, samples_of, texture
from streams import identify, sample_at, stream_of
from trainer.data.augment import _draw, augment
from trainer.data.augmentation import Augmentation
from trainer.data.batch import Batch

EVERYTHING = Augmentation(zoom=1.7, shift=0.2, colour_jitter=0.4, turn_flow=180)


def batch_of(image, flow, samples=6, frames=3):
    mask = 255 * box(9, 64, 64)[..., None]
    pair = np.stack([np.concatenate([picture, mask], 2) for picture in (image, flow)]).astype(np.uint8)
    return Batch(torch.tensor(pair).repeat(samples, frames, 1, 1, 1, 1))


def test_a_sample_depends_on_the_seed_and_its_position_alone_and_its_frames_change_alike():
    batch = batch_of(texture(0, 64, 64), texture(1, 64, 64))
    whole = augment(batch, EVERYTHING, 0, range(10, 16)).pixels
    assert augment(batch.split(2)[1], EVERYTHING, 0, [12, 13]).pixels.equal(whole[2:4])
    assert not augment(batch, EVERYTHING, 1, range(10, 16)).pixels.equal(whole)
    assert len(whole.flatten(1).unique(dim=0)) == 6
    assert whole[:, 0].equal(whole[:, 1]) and whole[:, 2].equal(whole[:, 1])
    assert augment(batch, Augmentation(), 0, range(6)) is batch


def test_zoom_and_shift_move_image_flow_and_mask_together():
    inside = 255 * box(9, 64, 64)[..., None]
    batch = batch_of(inside * [1, 0, 0], inside * [0, 0, 1], samples=40)
    moved = augment(batch, Augmentation(zoom=1.5, shift=0.1), 0, range(40))
    assert (moved.image[:, 1, 0] > 127).equal(moved.mask) and (moved.flow[:, 1, 2] > 127).equal(moved.mask)
    areas = moved.mask.sum((1, 2)) / batch.mask[0].sum()
    assert 1 / 1.6**2 < areas.min() < 0.8 and areas.max() > 1.3


def test_colour_jitter_is_torchvisions_and_leaves_flow_and_mask_alone():
    from torchvision.transforms.v2 import functional

    batch, settings = (
        batch_of(texture(0, 64, 64) // 3 + 60, texture(1, 64, 64)),
        Augmentation(colour_jitter=0.4),
    )
    jittered = augment(batch, settings, 0, range(6))
    assert jittered.flow.equal(batch.flow) and jittered.mask.equal(batch.mask)
    for position in range(6):
        saturation, contrast, brightness = _draw(settings, Random(f"0~{position}"))[6:9]
        expected = functional.adjust_saturation(batch.image[position, 0] / 255, saturation)
        expected = functional.adjust_brightness(functional.adjust_contrast(expected, contrast), brightness)
        assert distance(jittered.image[position, 0], 255 * expected).max() < 1


def test_a_turned_flow_picture_is_the_picture_of_the_turned_vectors():
    field = (texture(2, 64, 64)[..., :2] - 127.0) @ [1, 1j]
    settings = Augmentation(turn_flow=180)

    def picture(vectors):
        return flow_to_color(np.stack([vectors.real, vectors.imag], -1))

    batch = batch_of(texture(0, 64, 64), picture(field))
    turned = augment(batch, settings, 0, range(6))
    assert turned.image.equal(batch.image)
    for position in range(6):
        angle = _draw(settings, Random(f"0~{position}"))[-1]
        assert (
            distance(turned.flow[position, 0].permute(1, 2, 0), picture(field * np.exp(1j * angle))).mean()
            < 1
        )


def test_an_image_that_stands_in_for_flow_still_does():
    changed = augment(batch_of(*[texture(0, 64, 64)] * 2), EVERYTHING, 0, range(6))
    assert changed.flow.equal(changed.image)


@pytest.mark.parametrize(
    ("flips", "seen"), [("none", {()}), ("horizontal", {(), (1,)}), ("vertical", {(), (0,)})]
)
def test_only_the_chosen_flips_are_drawn(flips, seen, sets):
    stream, samples = (
        stream_of(sets / "stills", augmentation=Augmentation(flips=flips)),
        samples_of(sets / "stills"),
    )
    assert {identify(sample_at(stream, position).image, samples)[1] for position in range(12)} == seen
