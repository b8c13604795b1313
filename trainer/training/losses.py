"""The training loss."""

from torch import Tensor
from torch.nn.functional import cross_entropy


def segmentation_loss(logits: Tensor, mask: Tensor, iou_weight: float) -> Tensor:
    """Cross-entropy plus a weighted soft IoU loss, as the mean over samples.

    It takes logits [B, 2, H, W] and a bool mask [B, H, W].
    """
    loss = cross_entropy(logits, mask.long())
    return loss + iou_weight * (1 - _soft_iou(logits, mask)).mean() if iou_weight else loss


def _soft_iou(logits: Tensor, mask: Tensor) -> Tensor:
    probability = (logits[:, 1] - logits[:, 0]).sigmoid()
    intersection = (probability * mask).sum((1, 2))
    union = (probability + mask).sum((1, 2)) - intersection
    return (intersection + 1) / (union + 1)  # so an empty mask, predicted empty, scores 1
