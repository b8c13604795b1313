"""SAM 2, which turns a box into masks and follows a mask through a video. `label` and `--refine` share it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from click import option

from pipeline.common.cli import group_of
from pipeline.common.errors import UserError, first_line, is_out_of_memory
from pipeline.common.files import sha256_of
from pipeline.common.weights import fetch_from_hub
from pipeline.estimators.protocols import GB, PromptedModel

DEFAULT_SAM_MODEL, DEFAULT_SAM_SIZE = "facebook/sam2.1-hiera-tiny", 1024
_SIZES = range(64, 2048 + 1, 32)
_FILES = ("config.json", "model.safetensors")
_REMEDY = f"Give --sam-model a hub name, or a folder with the {' and '.join(_FILES)} of a SAM 2 video model."


@dataclass(frozen=True)
class Sam:
    """A SAM 2 whose files are on disk. Tasks carry this, never the weights."""

    name: str
    folder: Path
    sha256: str
    size: int  # the side of the square that each picture is stretched to
    precision: str = "auto"  # float32 on a CPU, and half precision on a GPU
    uses_gpu = True

    @classmethod
    def locate(
        cls, name_or_folder: str | None = None, size: int | None = None, precision: str = "auto"
    ) -> Self:
        """Finds a hub name's or a folder's files, and downloads them if need be. None is the default."""
        name, size = str(name_or_folder or DEFAULT_SAM_MODEL), size or DEFAULT_SAM_SIZE
        if size not in _SIZES:
            raise UserError(f"--sam-size is a multiple of 32 from {_SIZES[0]} to {_SIZES[-1]}, not {size}.")
        folder = Path(name).expanduser()
        if folder.exists() or name.startswith((".", "/", "~")) or name.count("/") != 1:
            name = folder.resolve().name
        else:
            folder, *_ = [fetch_from_hub(name, [file], _REMEDY).parent for file in _FILES]
        if absent := [file for file in _FILES if not (folder / file).is_file()]:
            raise UserError(f"There is no {folder / absent[0]}. {_REMEDY}")
        sha256 = hashlib.sha256("".join(sha256_of(folder / file) for file in _FILES).encode()).hexdigest()
        return cls(name, folder.absolute(), sha256, size, precision)

    def __str__(self) -> str:
        return f"{self.name} at {self.size}"

    def memory(self, pixels: int) -> int:
        """Estimates the bytes that it needs, which depend on its own size and not on the picture's."""
        return GB + 500 * self.size**2 + 3 * (self.folder / _FILES[1]).stat().st_size

    def load(self, device: str) -> PromptedModel:
        """Loads the weights onto a device."""
        from pipeline.estimators.sam.model import Sam2

        try:
            return Sam2(self.folder, self.size, device, self.precision)
        except Exception as error:  # transformers has many errors for a file that it cannot use
            if is_out_of_memory(error):
                raise
            raise UserError(f"Cannot load {self.folder} as SAM 2: {first_line(error)}.\n{_REMEDY}") from None


sam_options = group_of(
    option("--sam-model", metavar="HUB_NAME|DIR", show_default=DEFAULT_SAM_MODEL),
    option(
        "--sam-size",
        type=int,
        metavar="N",
        show_default=str(DEFAULT_SAM_SIZE),
        help="The size at which SAM 2 sees each picture. 512 is about five times as quick.",
    ),
)
refine_options = group_of(
    option("--refine", is_flag=True, help="Track what the network finds with SAM 2, for better masks."),
    sam_options,
)
