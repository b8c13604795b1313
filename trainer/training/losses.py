"""The training loss."""

from torch import Tensor
from torch.nn.functional import cross_entropy

_USUAL_OBJECT = 0.1  # its share of a picture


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
    # An empty mask has no IoU. It is scored as if it held an object that was found, so that its false
    # positives cost what they cost elsewhere. With the usual 1, any number of them would cost the same.
    smoothing = (~mask.flatten(1).any(1) * (_USUAL_OBJECT * mask[0].numel())).clamp(min=1)
    return (intersection + smoothing) / (union + smoothing)
