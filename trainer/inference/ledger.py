"""Records what made each result in `predict`'s folder, so that a later run neither mixes nor loses any."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from pipeline.common.errors import UserError
from pipeline.common.files import SCRATCH, locked, refuse_used, write_atomically
from pipeline.shardset.schema import Kind
from pipeline.sources.folders import Folder
from trainer.inference.output import MASKS, Output

_FILE = ".predictions.json"


class _Entry(NamedTuple):
    """Hashes alone, since the folder may be shared."""

    path: str
    content: str  # of the files' names, sizes and times
    settings: str


_ENTRIES = TypeAdapter(dict[str, _Entry])


class Ledger:
    """Compares a command's inputs and settings with those of the results that its folder holds."""

    def __init__(self, out: Path, outputs: Sequence[Output], settings: Mapping[Kind, object]) -> None:
        """Refuses a folder that holds other results. `settings` is all that decides each kind's masks."""
        self._out = out
        self._held = self._read()
        self._entries = dict(self._held)
        self._outdated: list[Output] = []  # their input has changed
        self.pending: list[Output] = []
        for output in outputs:
            path = output.source.path
            entry = _Entry(*map(_hash, (path.resolve(), _stamp(path), settings[output.source.kind])))
            if self._is_outdated(output, entry):
                self._outdated.append(output)
                self.pending.append(output)
            elif not output.is_complete():
                self.pending.append(output)
            self._entries[_key(output)] = entry

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Locks the folder, removes outdated results, and records the inputs before any result is written."""
        with locked(self._out):
            if self._read() != self._held:
                raise UserError(f"Another command has just written to {self._out}. Run this one again.")
            (scratch := self._out / SCRATCH).mkdir(exist_ok=True)
            outdated = [file for output in self._outdated for file in output.existing()]
            for file in [*scratch.iterdir(), *outdated]:
                file.unlink()
            write_atomically(self._out / _FILE, _ENTRIES.dump_json(self._entries), scratch)
            yield
            scratch.rmdir()

    def _is_outdated(self, output: Output, entry: _Entry) -> bool:
        source, masks = output.source, output.folder / MASKS
        if source.shares_folder and f"{source.folder}/" in self._entries:
            if any(masks.glob("*")):
                raise self._taken(masks, "of another input")
            del self._entries[f"{source.folder}/"]  # that input gave nothing
        held, file = self._held.get(_key(output)), next(output.existing(), None)
        if file is None:
            return False
        if held is None or (held.path != entry.path and held.content != entry.content):
            raise self._taken(file, f"not of {source.path}")
        if held.settings != entry.settings:
            raise self._taken(file, "from another checkpoint, or other motion options")
        return held.content != entry.content

    def _taken(self, file: Path, whose: str) -> UserError:
        return UserError(
            f"{self._out} is not empty: {file} is {whose}. Give --out a new folder, so that nothing is lost."
        )

    def _read(self) -> dict[str, _Entry]:
        try:
            return _ENTRIES.validate_json((self._out / _FILE).read_bytes())
        except (FileNotFoundError, ValidationError):
            refuse_used(self._out)
            return {}


def _key(output: Output) -> str:
    return output.source.name if output.source.shares_folder else f"{output.source.folder}/"


def _stamp(path: Path) -> list[tuple[str, int, int]]:
    files = [path]
    if path.is_dir():
        files = [file for twins in Folder(path, nested=False).files.values() for file in twins]
    stats = ((file.name, file.stat()) for file in files if file.exists())  # a broken link is named later
    return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
