"""Writes small datasets, and reads sets back with nothing but the standard library and Pillow."""

import hashlib
import io
import json
import tarfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 96, 64
SPEED = 2  # pixels a frame, to the right
SPLITS = {"train": ["bear", "bus"], "val": ["camel"]}


def save(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def texture(seed, width=WIDTH, height=HEIGHT):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 6 + 2, width // 6 + 2, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def box(seed=0, width=WIDTH, height=HEIGHT):
    """A rectangle that lies off centre, so that a flip or a turn shows."""
    mask = np.zeros((height, width), bool)
    left, top = 3 + seed * 7 % (width // 2), 2 + seed * 5 % (height // 3)
    mask[top : top + height // 3, left : left + width // 3] = True
    return mask


def depth_of(mask):
    return (np.linspace(10, 90, len(mask))[:, None] + 150 * mask).astype(np.uint8)


def write_still(root, name, seed, width=WIDTH, height=HEIGHT):
    mask = box(seed, width, height)
    save(texture(seed, width, height), root / f"images/{name}.jpg", quality=95)
    save(mask * np.uint8(255), root / f"masks/{name}.png")
    save(depth_of(mask), root / f"depth/{name}.png")


def write_stills(root, count, seed=0, **size):
    for number in range(count):
        write_still(root, f"{number:03d}", seed + number, **size)
    return root


def sliding(seed, frames, width=WIDTH, height=HEIGHT):
    strip = texture(seed, width + SPEED * frames, height)
    return [strip[:, SPEED * (frames - frame) :][:, :width] for frame in range(frames)]


def write_videos(root, lengths, seed=100, name="{:05d}", images="images", masks="masks", **size):
    for number, (video, frames) in enumerate(lengths.items()):
        for frame, pixels in enumerate(sliding(seed + number, frames, **size)):
            stem = name.format(frame)
            save(pixels, root / images / video / f"{stem}.jpg", quality=95)
            save(box(frame, **size) * np.uint8(255), root / masks / video / f"{stem}.png")
    return root


def write_davis(root, year=2016):
    names = ["bear", "bus", "camel", *(["only-in-2017"] if year == 2017 else [])]
    write_videos(root, dict.fromkeys(names, 3), images="JPEGImages/480p", masks="Annotations/480p")
    for split, videos in SPLITS.items():
        frames = [f"480p/{video}/{frame:05d}" for video in videos for frame in range(3)]
        lines = videos if year == 2017 else [f"/JPEGImages/{at}.jpg /Annotations/{at}.png " for at in frames]
        path = root / "ImageSets" / ("2016" if year == 2017 else "480p") / f"{split}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n")
    if year == 2017:
        for path in (root / "Annotations").rglob("*.png"):
            ids = box(int(path.stem)) * np.uint8(2)
            ids[-1] = 255
            image = Image.fromarray(ids)
            image.putpalette([0, 0, 0, *[0, 128, 0] * 254, 224, 224, 192])
            image.save(path)
    return root


def write_duts(root):
    for seed, split in enumerate(("TR", "TE")):
        folder = root / f"DUTS-{split}"
        save(texture(seed), folder / f"DUTS-{split}-Image/same-name.jpg")
        save(box(seed) * np.uint8(255), folder / f"DUTS-{split}-Mask/same-name.png")
    return root


def write_depth_of_masks(root):
    for mask in (root / "masks").glob("*/*"):
        save(depth_of(pixels(mask.read_bytes()) > 0), root / "depth" / mask.parent.name / mask.name)
    return root / "depth"


def listing_of(folder):
    return json.loads(Path(folder, "shardset.json").read_text())


def edit_listing(folder, change):
    listing = listing_of(folder)
    change(listing)
    Path(folder, "shardset.json").write_text(json.dumps(listing))


def samples_of(folder):
    """Each sample's members by its source, in stored order."""
    samples = defaultdict(dict)
    for path in sorted(Path(folder).glob("*/*.tar")):
        with tarfile.open(path) as tar:
            for member in tar:
                key, _, name = member.name.partition(".")
                data = tar.extractfile(member).read()
                samples[path, key][name] = json.loads(data) if name == "json" else data
    return {sample["json"]["source"]: sample for sample in samples.values()}


def pixels(data):
    return np.array(Image.open(io.BytesIO(data)))


def distance(ours, theirs):
    return np.abs(np.asarray(ours, float) - np.asarray(theirs, float))


def hashes_under(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def flip_a_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0xFF
    path.write_bytes(data)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
