"""Masks that `auto` must not guess at, and the options that read them."""

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_dilation

from commands import build_stills, evaluate, pipeline
from datasets_on_disk import box, pixels, samples_of, save, texture, write_still

ONE, OTHER = box(0), np.roll(box(0), (30, 50), (0, 1))
BOTH = ONE | OTHER
RIM = (np.roll(BOTH, 2, 0) | np.roll(BOTH, 2, 1)) & ~BOTH


def painted(*regions, on=0, dtype=np.uint8):
    canvas = np.full((*ONE.shape, *np.shape(regions[0][1])), on, dtype)
    for region, value in regions:
        canvas[region] = value
    return canvas


def resized(colours):
    return Image.fromarray(colours).resize((288, 192), Image.Resampling.NEAREST).rotate(0.4).resize((96, 64))


def mask_from(picture, name, tmp_path, *options):
    write_still(tmp_path, "a", 0)
    (tmp_path / "masks/a.png").unlink()
    save(picture, tmp_path / "masks" / name)
    outcome = build_stills(tmp_path, *options)
    return outcome, None if outcome.code else pixels(samples_of("set")["a.jpg"]["mask.png"]) > 0


THIN = np.zeros_like(ONE)
THIN[10:12, 5:80] = True
THIN_RIM = np.roll(THIN, 2, 0) | np.roll(THIN, -2, 0)
ROUND = {width: binary_dilation(ONE, np.ones((3, 3)), width) & ~ONE for width in (1, 3)}


def turned(picture):
    return picture.convert("RGBA").rotate(4)


TURNED = np.asarray(Image.fromarray(ONE).rotate(4))
BLUE, YELLOW = (0, 0, 200), (253, 231, 36)
DOUBTFUL = {
    "unknown rim.png": (painted((ONE, 255), (ROUND[3], 170)), "--object 255", ONE),
    "hairline rim.png": (painted((ONE, 255), (ROUND[1], 128)), "--object 255", ONE),
    "half a rim.png": (painted((ONE, 255), (RIM & ROUND[3], 170)), "--object 255", ONE),
    "resized rim.jpg": (painted((ONE, 255), (ROUND[3], 170)), "--object 255", ONE),
    "clear corners.png": (turned(Image.fromarray(painted((ONE, BLUE)))), "--object #0000c8", TURNED),
    "clear corners, ids.png": (turned(Image.fromarray(painted((ONE, 1)))), "--object 1", TURNED),
    "clear corners, a colour map.png": (
        turned(Image.fromarray(painted((ONE, YELLOW), on=(68, 1, 84)))),
        "--object #fde724",
        TURNED,
    ),
    "opaque black on white.png": (
        Image.fromarray(painted((ONE, 0), on=255)).convert("RGBA"),
        "--object 0",
        ONE,
    ),
    "resized colours.png": (
        resized(painted((ONE, (200, 90, 9)), (OTHER, (0, 40, 90)))),
        "--background 0",
        BOTH,
    ),
    "ids.jpg": (painted((ONE, 60), (OTHER, 180)), "--object 60,180", BOTH),
    "cut-out.png": (np.maximum(texture(1), 1) * BOTH[..., None], "--background #000000", BOTH),
    "ignore.png": (
        painted((ONE, 1001), (OTHER, 2001), (RIM, 10000), dtype="u2"),
        "--background 0,10000",
        BOTH,
    ),
    "black on white.png": (painted((ONE, 0), on=255), "--object 0", ONE),
    "thin.png": (painted((THIN, 1), (THIN_RIM, 255)), "--object 1", THIN),
    "trimap.png": (painted((BOTH, 1), (RIM, 3), on=2), "--object 1", BOTH),
    "matting trimap.png": (painted((ONE, 255), (OTHER, 128)), "--object 255", ONE),
    "classes.png": (painted((ONE, 26), (OTHER, 0), on=7), "--object 26", ONE),
    "brown.png": (painted((ONE, (9, 200, 9)), on=(120, 70, 30)), "--background #78461E", ONE),
    "white rim.png": (painted((BOTH, (128, 0, 0)), (RIM, (255, 255, 255))), "--object #800000", BOTH),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubtful_mask_is_named_with_its_values_and_a_list_reads_it(name, tmp_path):
    picture, remedy, expected = DOUBTFUL[name]
    file = f"a.{name.partition('.')[2]}"
    mask_from(picture, file, tmp_path)[0].refused(file, "ambiguous", "%)", "--object or --background")
    _, mask = mask_from(picture, file, tmp_path, *remedy.split())
    assert (mask ^ expected).sum() <= (0.03 * expected.sum() if "resized" in name else 0)


@pytest.mark.parametrize("void", [(224, 224, 192), (192, 224, 224)], ids=["RGB", "BGR"])
@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_the_void_colour_is_background_at_any_index(void, mode, tmp_path):
    picture = Image.fromarray(painted((ONE, 1), (OTHER, 2), (RIM, 3)))
    picture.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, *void])
    assert (mask_from(picture.convert(mode), "a.png", tmp_path)[1] == BOTH).all()
    if mode == "P":
        assert (mask_from(picture, "a.png", tmp_path, "--object", 2, "--out", "two")[0]).succeeded()
        assert ((pixels(samples_of("two")["a.jpg"]["mask.png"]) > 0) == OTHER).all()


def test_a_palettes_transparent_index_is_never_an_object(tmp_path):
    picture = Image.fromarray(painted((ONE, 1), (OTHER, 2)))
    picture.putpalette([0, 0, 0, *BLUE, *YELLOW])
    picture.info["transparency"] = 2
    mask_from(picture, "a.png", tmp_path)[0].refused("ambiguous", "alpha and its colours")


def test_a_prediction_with_clear_corners_is_not_scored_by_its_alpha(tmp_path):
    for frame in range(3):
        save(painted((ONE, 255)), tmp_path / f"truth/v/{frame}.png")
        save(DOUBTFUL["clear corners.png"][0], tmp_path / f"guess/v/{frame}.png")
    evaluate("--predictions", "guess", "--truth", "truth").refused("ambiguous", "without alpha")


def test_a_faint_alpha_is_named_and_is_no_object(tmp_path):
    faint = np.dstack([texture(0), texture(1)[..., 0] % 3])
    mask_from(faint, "a.png", tmp_path)[0].refused("alpha reaches only 2")
    mask_from(faint, "a.png", tmp_path, "--mask-encoding", "alpha")[0].refused("Every mask is empty")


def test_a_set_of_full_masks_is_refused(tmp_path):
    mask_from(DOUBTFUL["trimap.png"][0], "a.png", tmp_path, "--mask-encoding", "ids")[0].refused("all object")


def test_a_manifest_lists_values_and_the_options_override_it(tmp_path):
    mask_from(DOUBTFUL["classes.png"][0], "a.png", tmp_path)
    (tmp_path / "m.toml").write_text(
        'dataset = "m"\nkind = "stills"\nobject = [26]\n[[folders]]\nimages = "images"\nmasks = "masks"'
    )
    for out, options, expected in (("own", [], ONE), ("other", ["--background", "7,26"], OTHER)):
        pipeline(
            "build", "m.toml", "--root", ".", "--depth-from", "depth", "--out", out, *options
        ).succeeded()
        assert ((pixels(samples_of(out)["images/a.jpg"]["mask.png"]) > 0) == expected).all()
    pipeline("build", "m.toml", "--root", ".", "--depth-from", "depth", "--object", "cat").refused("no class")


@pytest.mark.parametrize(
    ("truth", "options"),
    [
        (painted((ONE, (9, 9, 200)), on=255), ["--mask-encoding", "on-white"]),
        (painted((ONE, 1), (RIM, 3), on=2), ["--object", 1]),
        (painted((ONE, 255)), ["--mask-encoding", "threshold"]),
    ],
)
@pytest.mark.parametrize("level", [1, 255])
def test_the_truths_encoding_is_not_applied_to_predictions(truth, options, level, tmp_path):
    for frame in range(3):
        save(truth, tmp_path / f"truth/v/{frame}.png")
        save(painted((ONE, level)), tmp_path / f"guess/v/{frame}.png")
    evaluate("--predictions", "guess", "--truth", "truth", *options).succeeded("J 1.0000")
