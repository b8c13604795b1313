import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from datasets_on_disk import box, pixels, save, texture
from pipeline.build.encoding import jpeg
from pipeline.sources.labels.mask_files import mask_of
from pipeline.sources.labels.options import Reading
from pipeline.sources.pictures import BadFile, read_picture

OBJECT = box()
WHITE = OBJECT * np.uint8(255)
IDS = (OBJECT * (1 + np.arange(OBJECT.shape[1]) % 3)).astype(np.uint8)
OPAQUE = np.full_like(WHITE, 255)
VOC = [(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0), *[(9, 99, 9)] * 251, (224, 224, 192)]
GREYS = [(level,) * 3 for level in range(256)]


def read_mask(path, encoding="auto", **listed):
    return mask_of(read_picture(path), Reading(encoding, **listed))


def paletted(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([channel for colour in colours for channel in colour])
    return image


def with_void(indices):
    return np.vstack([indices[:-2], OPAQUE[-2:]])


SAME_MASK = {
    "0-255.png": WHITE,
    "0-1.png": OBJECT.astype(np.uint8),
    "1-bit.png": OBJECT,
    "grey ids.png": IDS,
    "palette ids.png": paletted(IDS, VOC),
    "palette ids with void.png": paletted(with_void(IDS), VOC),
    "palette ids, all black.png": paletted(IDS, [(0, 0, 0)] * 4),
    "0-255 with a grey palette.png": paletted(WHITE, GREYS),
    "two colours, white first.png": paletted(~OBJECT, [(255, 255, 255), (0, 0, 0)]),
    "soft edges.png": np.where(OBJECT, 128 + gaussian_filter(WHITE, 2) // 2, gaussian_filter(WHITE, 2) // 2),
    "background above 0.png": np.maximum(WHITE, 3),
    "rgb.png": np.dstack([WHITE] * 3),
    "red on black.png": np.dstack([WHITE, 0 * WHITE, 0 * WHITE]),
    "coloured ids.png": paletted(with_void(IDS), VOC).convert("RGB"),
    "la.png": np.dstack([WHITE, OPAQUE]),
    "opaque rgba.png": np.dstack([WHITE, WHITE, WHITE, OPAQUE]),
    "16-bit.png": OBJECT * np.uint16(65535),
    "16-bit ids.png": IDS.astype(np.uint16),
    "float.tif": OBJECT.astype(np.float32),
    "lossy.jpg": WHITE,
    "lossy rgb.jpg": np.dstack([WHITE] * 3),
    "lossy.webp": WHITE,
    "lossless ids.webp": IDS,
    "once a jpeg.png": pixels(jpeg(WHITE)),
    "cut-out.png": np.dstack([texture(0), WHITE]),
    "painted on nothing.png": np.dstack(
        [paletted(box(0) * (1 + (np.arange(96) > 20)), VOC).convert("RGB"), WHITE]
    ),
    "lossy cut-out.webp": np.dstack([WHITE] * 4),
    "black cut-out.png": np.dstack([0 * WHITE, WHITE]),
    "bitmap.bmp": WHITE,
    "animation.gif": WHITE,
}


@pytest.mark.parametrize("name", SAME_MASK)
def test_every_way_of_saving_a_mask_reads_the_same(name, tmp_path):
    assert (read_mask(save(SAME_MASK[name], tmp_path / name, lossless="lossless" in name)) == OBJECT).all()


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_an_edge_smoothed_by_shrinking_is_no_rim(factor, tmp_path):
    rows, columns = np.indices((64 * factor, 96 * factor)) / factor
    disc = Image.fromarray((np.hypot(rows - 30, columns - 40) < 21) * np.uint8(255)).reduce(factor)
    assert (read_mask(save(disc, tmp_path / "mask.png")) == (np.asarray(disc) > 127)).all()


AMBIGUOUS = {
    "ids or shades.png": (np.maximum(WHITE, box(5) * np.uint8(60)), "ids"),
    "void or object.png": (paletted(WHITE, VOC), "threshold"),
    "alpha against grey.png": (np.dstack([WHITE, box(2) * np.uint8(255)]), "alpha"),
    "colour on white.png": (np.dstack([OPAQUE, ~WHITE, ~WHITE]), "threshold"),
    "a photo.jpg": (texture(0), "threshold"),
    "a grey photo.png": (texture(0)[..., 0], "threshold"),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_an_ambiguous_mask_is_named_and_an_encoding_settles_it(name, tmp_path):
    picture, encoding = AMBIGUOUS[name]
    path = save(picture, tmp_path / name)
    with pytest.raises(BadFile, match=rf"{name} is ambiguous.*--mask-encoding"):
        read_mask(path)
    assert read_mask(path, encoding).any()


@pytest.mark.parametrize(
    ("encoding", "levels", "objects"),
    [
        ("threshold", [0, 1, 127, 128, 255], [0, 0, 0, 1, 1]),
        ("ids", [0, 1, 2, 255], [0, 1, 1, 0]),
        ("ids", [0, 255], [0, 1]),
        ("auto", [0, 0], [0, 0]),
        ("auto", [255, 255], [1, 1]),
    ],
)
def test_levels_under_each_encoding(encoding, levels, objects, tmp_path):
    path = save(np.array([levels], np.uint8), tmp_path / "mask.png")
    assert read_mask(path, encoding).tolist() == [objects]


def test_alpha_needs_an_alpha_channel(tmp_path):
    with pytest.raises(BadFile, match="no alpha"):
        read_mask(save(WHITE, tmp_path / "mask.png"), "alpha")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "declared"), [("DUTS/*/*-Mask/*", "threshold"), ("DAVIS/Ann*/*/*/*", "ids")]
)
def test_real_masks_read_as_their_owners_define_them(pattern, declared, shared):
    paths = list((shared / "data").glob(pattern))
    assert len(paths) >= 500
    for path in paths:
        truth = np.asarray(Image.open(path).convert("L")) > 127
        assert (read_mask(path, declared) == truth).all(), path
        assert (read_mask(path) == truth).all(), path


@pytest.mark.parametrize("encoding", ["auto", "ids"])
def test_real_davis_2017_masks_keep_their_objects_and_drop_void(encoding, shared):
    indices = {
        path: np.asarray(Image.open(path)) for path in (shared / "data/odd/davis2017-palette").iterdir()
    }
    assert any((ids == 255).any() for ids in indices.values())
    for path, ids in indices.items():
        assert (read_mask(path, encoding) == ((ids > 0) & (ids < 255))).all()
