"""What the benchmarks work on: real pictures and trained weights, or else scenes composed at their sizes."""

import shutil
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demo.scenes import Scene, View

_STILL, _FRAME = (400, 300), (854, 480)  # as in DUTS and DAVIS
_SCENES = 32  # more stills or videos than this repeat
_DEPTH_SIDE = 384


@dataclass(frozen=True)
class Material:
    scratch: Path
    shared: Path | None

    def stills(self, count: int) -> Path:
        """A folder of `images` and `masks`."""
        root = self.scratch / f"stills-{count}"
        if self.shared:
            folder = self.shared / "data/DUTS/DUTS-TR"
            images = sorted((folder / "DUTS-TR-Image").iterdir())
            spread = images[:: max(len(images) // count, 1)]
            pairs = [(image, folder / f"DUTS-TR-Mask/{image.stem}.png") for image in spread]
        else:
            pairs = [self._saved(_scene(n).view(), _STILL, f"still-{n}") for n in range(min(count, _SCENES))]
        for number, pair in enumerate(islice(cycle(pairs), count)):
            _copy(pair, root, f"{number:05d}")
        return root

    def videos(self, count: int, frames: int) -> Path:
        """A folder of `images` and `masks`, each with a folder for each video."""
        root = self.scratch / f"videos-{count}-{frames}"
        for number in range(count):
            if self.shared:
                folders = sorted((self.shared / "data/DAVIS/JPEGImages/480p").iterdir())
                folder = folders[number % len(folders)]
                masks = self.shared / "data/DAVIS/Annotations/480p" / folder.name
                pairs = [(image, masks / f"{image.stem}.png") for image in sorted(folder.iterdir())]
            else:
                views = (_scene(number).view(time / 4) for time in range(min(frames, _SCENES)))
                pairs = [self._saved(view, _FRAME, f"frame-{time}") for time, view in enumerate(views)]
            for frame, pair in enumerate(islice(cycle(pairs + pairs[-2:0:-1]), frames)):  # to and fro
                _copy(pair, root, f"{number:02d}/{frame:05d}")
        return root

    def depths(self, stills: Path) -> list[NDArray[np.float32]]:
        """For each image in order, a map such as a depth model gives."""
        images, size = sorted((stills / "images").iterdir()), (_DEPTH_SIDE, _DEPTH_SIDE)
        if not self.shared:
            maps = [Image.fromarray(_scene(n).view().depth.astype(np.float32)) for n in range(_SCENES)]
            return [np.array(depth.resize(size)) for depth in islice(cycle(maps), len(images))]
        import onnxruntime

        session = onnxruntime.InferenceSession(self.shared / "models/depth-small/model.onnx")
        pixels = (np.asarray(Image.open(file).convert("RGB").resize(size), np.float32) for file in images)
        inputs = ({session.get_inputs()[0].name: rgb.transpose(2, 0, 1)[None] / 255} for rgb in pixels)
        return [session.run(None, given)[0].reshape(size) for given in inputs]

    def scored_masks(self) -> tuple[Path, Path]:
        """Predictions and truth, as VIDEO/FRAME.png."""
        if self.shared:
            return self.shared / "reference/davis-scores/tsanet", self.shared / "reference/davis-scores/truth"
        truth = self.videos(4, 30) / "masks"
        for file in truth.glob("*/*"):
            guess = self.scratch / "predictions" / file.relative_to(truth)
            guess.parent.mkdir(parents=True, exist_ok=True)
            Image.open(file).rotate(3).save(guess)
        return self.scratch / "predictions", truth

    def flow_weights(self, name: str) -> Path | None:
        file = self.shared / "models" / name / "model.safetensors" if self.shared else None
        return file if file and file.exists() else None

    def _saved(self, view: View, size: tuple[int, int], name: str) -> tuple[Path, Path]:
        self.scratch.mkdir(parents=True, exist_ok=True)
        image, mask = self.scratch / f"{name}.jpg", self.scratch / f"{name}.png"
        Image.fromarray(view.image).resize(size).save(image, quality=95)
        Image.fromarray(view.mask).convert("L").resize(size).point(lambda grey: 255 * (grey > 127)).save(mask)
        return image, mask


def _scene(number: int) -> Scene:
    return Scene(np.random.default_rng(number))


def _copy(pair: tuple[Path, Path], root: Path, name: str) -> None:
    for file, folder in zip(pair, ("images", "masks"), strict=True):
        copy = root / folder / f"{name}{file.suffix}"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
