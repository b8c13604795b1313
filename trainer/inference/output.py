"""Writes predictions: masks, soft maps, and an overlay to look at."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from pipeline.common.console import progress_bar
from pipeline.common.files import commit, temporary_in
from pipeline.flow.frames import InputFrame
from pipeline.flow.inputs import Input
from pipeline.sources.labels.mask_values import Mask
from trainer.inference.segment import Prediction

_OVERLAY_SIDE = 1920
_TICK = Fraction(1, 90_000)  # of a second
_TINT = (255, 40, 120)


def save_png(pixels: NDArray[Any], folder: Path, name: str) -> None:
    """Saves a mask or grey levels [H, W] as `folder/NAME.png`."""
    file = folder / f"{name}.png"
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).convert("L").save(file, compress_level=3)


def write_predictions(
    results: Iterable[tuple[InputFrame, Prediction]], given: Input, out: Path, *, soft: bool
) -> Path:
    """Writes the masks and the overlay, and returns the overlay's file."""
    file = out / ("overlay.jpg" if given.kind == "stills" else "overlay.mp4")
    with progress_bar(given.length, "frame") as bar, ExitStack() as stack:
        show = None
        for number, (frame, prediction) in enumerate(results):
            save_png(prediction.mask, out / "masks", frame.name)
            if soft:
                save_png(prediction.grey, out / "soft", frame.name)
            picture = _overlay(frame.rgb, prediction.mask)
            if given.kind == "stills":
                picture.save(file, quality=92)
            else:
                show = show or stack.enter_context(
                    _video_writer(file, given.rate, picture.size, frame.pixel_shape)
                )
                show(picture, number / given.rate if frame.seconds is None else frame.seconds)
            bar.update()
    return file


def _overlay(rgb: NDArray[np.uint8], mask: Mask) -> Image.Image:
    """The object tinted and outlined. Both sides are even, as a browser's decoder needs them."""
    scale = min(_OVERLAY_SIDE / max(mask.shape), 1)
    height, width = (max(int(side * scale) // 2 * 2, 2) for side in mask.shape)
    frame = Image.fromarray(rgb).resize((width, height), Image.Resampling.BILINEAR)
    inside = Image.fromarray(mask).convert("L").resize((width, height), Image.Resampling.NEAREST)
    frame.paste(_TINT, mask=inside.point(lambda level: level * 0.45))
    frame.paste(_TINT, mask=inside.filter(ImageFilter.FIND_EDGES))
    return frame


@contextmanager
def _video_writer(
    file: Path, rate: Fraction, size: tuple[int, int], pixel_shape: Fraction
) -> Iterator[Callable[[Image.Image, Fraction], None]]:
    """H.264 in MP4 with its index first, which browsers play as it loads. It is named once it is whole."""
    import av

    with temporary_in(file.parent.absolute()) as temporary:
        with av.open(str(temporary), "w", format="mp4", options={"movflags": "+faststart"}) as container:
            stream = container.add_stream("libx264", rate.limit_denominator(1001), {"preset": "veryfast"})
            codec = stream.codec_context
            codec.width, codec.height, codec.pix_fmt = *size, "yuv420p"
            # Unmarked, a large video would be shown with HD's colours, though converted with SD's.
            codec.colorspace = av.video.reformatter.Colorspace.ITU601
            codec.sample_aspect_ratio, codec.time_base = pixel_shape, _TICK

            def show(picture: Image.Image, seconds: Fraction) -> None:
                frame = av.VideoFrame.from_image(picture)
                frame.pts, frame.time_base = round(seconds / _TICK), _TICK
                container.mux(stream.encode(frame))

            yield show
            container.mux(stream.encode())
        commit(temporary, file)
