"""Photos, depth maps and flow as cameras and tools really save them."""

import struct
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps

from commands import build_stills, own_folders, pipeline
from datasets_on_disk import box, depth_of, distance, pixels, samples_of, save, texture, write_still
from pipeline.estimators import depth_model
from pipeline.motion import colour_wheel, normalise_depth
from pipeline.sources.photos import without_metadata
from trainer.inference import Segmenter

PHOTO, MASK = texture(0), box()


@pytest.fixture
def root(tmp_path):
    write_still(tmp_path, "a", 0)
    (tmp_path / "images/a.jpg").unlink()
    return tmp_path


def built(root, *options):
    build_stills(root, *options).succeeded()
    (sample,) = samples_of("set").values()
    return sample


def tagged(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize(
    "way",
    [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"keep_rgb": True, "subsampling": 0}],
    ids=str,
)
def test_a_jpeg_keeps_its_pixels_and_loses_all_else(way, root):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "SECRET"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = b"SECRET"
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    extras = {"exif": exif, "xmp": b"SECRET", "comment": b"\xff\xd9SECRET", "icc_profile": srgb}
    file = save(PHOTO, root / "images/a.jpg", **extras, **way)
    file.write_bytes(file.read_bytes() + b"ftypmp4SECRET\xff\xd9")
    stored = built(root)["image.jpg"]
    assert stored == save(PHOTO, root / "plain.jpg", **way).read_bytes()
    assert b"SECRET" not in b"".join(path.read_bytes() for path in Path("set").rglob("*.*"))


@pytest.mark.parametrize("way", [{}, {"restart_marker_rows": 1}, {"progressive": True}], ids=str)
@pytest.mark.parametrize(
    "appended",
    [
        b"SECRET" * 9,
        b"SECRET" * 9 + b"\xff\xd9",
        b"SECRET\xff\xfe\0\x08SECRET\xff\xd9",
        b"SECRET\xff\xd8SECRET",
    ],
    ids=["text", "an end marker", "a comment", "a picture"],
)
def test_a_jpeg_with_no_end_marker_loses_what_is_appended(appended, way):
    plain = save(PHOTO, Path("plain.jpg"), **way).read_bytes()
    assert without_metadata(plain[:-2] + appended) == without_metadata(plain) == plain


def test_a_second_picture_and_a_jfif_thumbnail_are_dropped():
    plain = save(PHOTO, Path("plain.jpg")).read_bytes()
    pair = save(PHOTO, Path("a.mpo"), save_all=True, append_images=[Image.fromarray(texture(1))]).read_bytes()
    thumbnail = plain[:4] + struct.pack(">H", 19) + plain[6:18] + b"\1\1RGB" + plain[20:]
    assert without_metadata(pair) == without_metadata(thumbnail) == plain


def test_what_lies_under_transparency_is_not_stored(root):
    save(np.dstack([PHOTO, MASK * np.uint8(255)]), root / "images/a.png")
    image = pixels(built(root)["image.jpg"])
    assert distance(image, np.where(MASK[..., None], PHOTO, 255)).mean() < 1.5


def test_a_colour_profile_is_applied(root):
    """sRGB with its red and blue primaries swapped."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    save(PHOTO[..., ::-1], root / "images/a.jpg", icc_profile=swapped, quality=95, subsampling=0)
    assert distance(pixels(built(root)["image.jpg"]), PHOTO).mean() < 4


def test_heic_builds(root):
    pillow_heif.from_pillow(Image.fromarray(PHOTO)).save(root / "images/a.heic", quality=95, chroma=444)
    assert distance(pixels(built(root)["image.jpg"]), PHOTO).mean() < 8


def test_damaged_exif_counts_as_none(root):
    save(PHOTO, root / "images/a.png", exif=b"Exif\0\0II*\0\x08")
    assert distance(pixels(built(root)["image.jpg"]), PHOTO).mean() < 4


def test_deep_pictures_are_scaled_or_named(root, run):
    grey = PHOTO[..., 0]
    save(grey / np.float32(250), root / "images/a.tif")
    assert distance(pixels(built(root)["image.jpg"])[..., 0], grey).mean() < 4
    save(grey * np.uint16(16), root / "images/a.tif")
    build_stills(root, "--out", "dim").refused("unclear what is white")
    cv2.imwrite(root / "images/a.tif", PHOTO * np.uint16(16))
    build_stills(root, "--out", "dim").refused("unclear what is white")
    save(depth_of(MASK), root / "given/image.png")
    segmenter = Segmenter(run, device="cpu", depth_from=root / "given")
    plain, deep = (segmenter.image(Image.fromarray(each)).margin for each in (grey, grey * np.uint16(257)))
    assert np.array_equal(plain, deep)


def test_an_animation_is_no_still(root):
    save(PHOTO, root / "images/a.webp", save_all=True, append_images=[Image.fromarray(texture(1))])
    build_stills(root).refused("holds 2 frames")


@pytest.mark.parametrize("extension", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("drawn_on", ["stored", "upright", "upright, with the tag copied"])
def test_a_mask_lines_up_with_a_turned_photo_or_is_named(extension, orientation, drawn_on, root):
    def shown(stored):
        return np.asarray(
            ImageOps.exif_transpose(Image.open(save(stored, Path("x.png"), exif=tagged(orientation))))
        )

    save(PHOTO, root / f"images/a.{extension}", exif=tagged(orientation))
    copied = {"exif": tagged(orientation)} if "," in drawn_on else {}
    for folder, stored in (("masks", MASK * np.uint8(255)), ("depth", depth_of(MASK))):
        save(stored if drawn_on == "stored" else shown(stored), root / folder / "a.png", **copied)
    way, options = drawn_on.partition(",")[0], []
    if orientation < 5:
        build_stills(root).refused("--masks-drawn-on upright or stored")
        build_stills(root, "--masks-drawn-on", way).refused("--maps-made-on upright or stored")
        options = ["--masks-drawn-on", way, "--maps-made-on", way]
    sample = built(root, *options)
    assert distance(pixels(sample["image.jpg"]), shown(PHOTO)).mean() < 15
    assert np.array_equal(pixels(sample["mask.png"]) > 0, shown(MASK))
    assert np.array_equal(pixels(sample["depth.png"]) > 127, shown(MASK))


@pytest.mark.parametrize(("name", "sky"), [("a.npy", 1e10), ("a.npy", np.inf), ("a.png", 65535)])
def test_metric_depth_with_a_far_sky_is_named_and_then_inverted(name, sky, root):
    save(PHOTO, root / "images/a.jpg")
    (root / "depth/a.png").unlink()
    centimetres = np.where(MASK, 200, np.linspace(900, 400, 64)[:, None])
    centimetres[:2] = sky
    if name == "a.npy":
        np.save(root / "depth" / name, centimetres)
    else:
        cv2.imwrite(root / "depth" / name, np.dstack([centimetres] * 3).astype(np.uint16))
    build_stills(root).refused(name, "--depth-kind metric")
    depth = pixels(built(root, "--depth-kind", "metric")["depth.png"])
    assert distance(depth[2:] / 255, 200 / centimetres[2:]).max() < 0.25
    assert depth[MASK].min() == 255 and len(np.unique(depth[~MASK])) > 30


def test_a_metric_models_depth_is_inverted(tmp_path):
    import transformers as hf

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
    backbone = hf.Dinov2Config(**sizes, out_indices=[1, 2, 3, 4], reshape_hidden_states=False)
    neck = {"reassemble_hidden_size": 16, "neck_hidden_sizes": [8] * 4, "initializer_range": 0.1}
    config = hf.DepthAnythingConfig(
        backbone_config=backbone, depth_estimation_type="metric", max_depth=20, **neck
    )
    hf.DepthAnythingForDepthEstimation(config).save_pretrained(tmp_path)
    hf.DPTImageProcessor(size={"height": 70, "width": 70}).save_pretrained(tmp_path)
    image = texture(0, 70, 70)
    metres = hf.pipeline("depth-estimation", model=str(tmp_path), device="cpu")(Image.fromarray(image))
    for kind, expected in ((None, 1 / metres["predicted_depth"]), ("inverse", metres["predicted_depth"])):
        (ours,) = depth_model(str(tmp_path), kind).load("cpu")([image])
        assert distance(normalise_depth(ours.numpy()), normalise_depth(expected.numpy())).max() < 0.01


@pytest.mark.parametrize(
    ("depth", "cause"),
    [
        (np.pad(depth_of(MASK), [(16, 16), (0, 0)]), "has bars"),
        (np.pad(depth_of(MASK), [(0, 32), (0, 0)], constant_values=114), "has bars"),
        (np.pad(depth_of(MASK), [(0, 0), (4, 4)]), "has bars"),
        (np.vstack([PHOTO[:16, :, 0] // 30, 100 + depth_of(MASK) // 2, PHOTO[:16, :, 1] // 30]), "has bars"),
        (depth_of(MASK).T, "is 64x96, but its image is 96x64"),
        (np.hstack([PHOTO[..., 0], depth_of(MASK)]), "is 192x64"),
        (
            np.dstack([np.pad(depth_of(MASK)[6:-6, 9:-9], [(6, 6), (9, 9)], constant_values=255)] * 3),
            "like a plot",
        ),
    ],
)
def test_a_depth_map_of_another_picture_is_named(depth, cause, root):
    save(PHOTO, root / "images/a.jpg")
    save(depth, root / "depth/a.png")
    build_stills(root).refused(cause)


def test_a_depth_map_that_was_squeezed_to_a_square_is_stretched_back(root):
    save(PHOTO, root / "images/a.jpg")
    save(Image.fromarray(depth_of(MASK)).resize((384, 384)), root / "depth/a.png")
    assert ((pixels(built(root)["depth.png"]) > 127) != MASK).mean() < 0.01


@pytest.mark.parametrize("name", ["a.flo", "a.png", "a.npy"])
def test_flow_vectors_are_coloured(name, root):
    save(PHOTO, root / "images/a.jpg")
    flow = np.where(MASK[..., None], np.float32([3, -1.5]), np.float32([-1, 0.5]))
    (root / "flow").mkdir()
    if name == "a.flo":
        cv2.writeOpticalFlow(str(root / "flow" / name), flow)
    elif name == "a.npy":
        np.save(root / "flow" / name, flow.transpose(2, 0, 1))
    else:
        cv2.imwrite(
            root / "flow" / name, np.dstack([np.ones((64, 96)), flow[..., ::-1] * 64 + 2**15]).astype("u2")
        )
    pipeline(*own_folders("stills", root), "--flow-from", root / "flow", "--out", "set").succeeded()
    assert distance(pixels(samples_of("set")["a.jpg"]["flow.jpg"]), colour_wheel(flow)).mean() < 1.5
