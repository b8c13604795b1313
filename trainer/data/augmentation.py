"""The settings of data augmentation. They stand apart from its code, so that `--help` needs no torch."""

from typing import Annotated, Literal

from pydantic import Field

from pipeline.common.toml_files import Table


class Augmentation(Table):
    """A recipe's table `[augment]`. The defaults are the papers': both flips, and nothing else."""

    flips: Literal["both", "horizontal", "vertical", "none"] = "both"
    zoom: Annotated[float, Field(ge=1, le=4)] = 1.0  # the largest factor, in or out
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.0  # the largest share of the side
    colour_jitter: Annotated[float, Field(ge=0, le=1)] = 0.0
    turn_flow: Annotated[float, Field(ge=0, le=180)] = 0.0  # the largest angle, in degrees

    @property
    def flip_axes(self) -> tuple[int, ...]:
        """The axes of [H, W, C] along which a sample may be flipped."""
        return {"both": (0, 1), "horizontal": (1,), "vertical": (0,), "none": ()}[self.flips]

    @property
    def changes_batches(self) -> bool:
        """Whether there is more to do than the flips, which happen while decoding."""
        return self != Augmentation(flips=self.flips)
