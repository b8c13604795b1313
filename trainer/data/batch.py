"""A training batch, packed so that it crosses between processes, and to a GPU, in one copy."""

from typing import NamedTuple

from torch import Tensor


class Batch(NamedTuple):
    """A training batch, as uint8 `pixels` [B, frames, 2, size, size, 4]: each image, then its flow picture.

    Resizing takes four channels as quickly as three, so the fourth of the middle frame's image is the mask.
    """

    pixels: Tensor

    @property
    def image(self) -> Tensor:
        """uint8 [B, frames, 3, size, size]."""
        return self.pixels[:, :, 0, ..., :3].movedim(-1, 2)

    @property
    def flow(self) -> Tensor:
        """uint8 [B, frames, 3, size, size]."""
        return self.pixels[:, :, 1, ..., :3].movedim(-1, 2)

    @property
    def mask(self) -> Tensor:
        """bool [B, size, size], of the middle frame."""
        return self.pixels[:, self.pixels.shape[1] // 2, 0, ..., 3] > 127

    def split(self, samples: int) -> list["Batch"]:
        """Cuts it into micro-batches of at most this many samples."""
        return list(map(Batch, self.pixels.split(samples)))
