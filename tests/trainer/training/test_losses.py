"""The loss on negatives: pictures with no object."""

import torch

from trainer.training.losses import segmentation_loss


def iou_loss(mask, marked):
    margin = torch.where(marked, 20.0, -20.0)
    logits = torch.stack([-margin, margin], 1)
    return (segmentation_loss(logits, mask, 1) - segmentation_loss(logits, mask, 0)).item()


def rows(start, stop):
    mask = torch.zeros(1, 100, 100, dtype=torch.bool)
    mask[:, start:stop] = True
    return mask


def test_false_positives_cost_a_negative_what_they_cost_beside_an_object():
    nothing, thing = rows(0, 0), rows(90, 100)
    assert iou_loss(nothing, nothing) < 1e-4
    for marked in (rows(0, 1), rows(0, 2), rows(0, 5)):
        assert abs(iou_loss(nothing, marked) - iou_loss(thing, thing | marked)) < 1e-3
