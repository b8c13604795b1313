"""The one owner of an output folder or file: its lock, the record of what we wrote, and the atomic write.

A file is replaced or removed only if the record lists it and it still holds what was written, and only once
its replacement exists. Anything else in the way is a refusal.
"""

import hashlib
import json
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pipeline.common.errors import UserError, some_of
from pipeline.common.files import (
    LOCK,
    SCRATCH,
    acquire_lock,
    commit,
    is_system_file,
    locked,
    sha256_of,
    stamp_of,
)

RECORD = ".flowshards"


class Draft(NamedTuple):
    """A finished file that does not have its name yet."""

    name: str  # relative to the folder
    path: Path
    sha256: str


class OwnedFolder:
    """A locked folder, and what its record says. Get one from `claim_folder`. Any thread may write.

    The record has a JSON line for each file, `["file", NAME, SHA256]`, which is added before the file gets
    its name, and one for each of the command's own notes, `["note", KEY, TEXT]`.
    """

    def __init__(self, path: Path, record: Path, scratch: Path) -> None:
        self.path, self.scratch, self._record = path, scratch, record
        self.notes: dict[str, str] = {}
        self._hashes: dict[str, set[str]] = defaultdict(set)  # several while a file is being replaced
        self._written: dict[str, tuple[int, ...]] = {}  # stamps, which spare hashing what was just written
        self._drafts: set[Path] = set()
        self._writing = threading.Lock()
        for line in record.read_bytes().splitlines() if record.is_file() else ():
            with suppress(ValueError, TypeError):  # a kill can cut the last line
                self._learn(*map(str, json.loads(line)))

    @property
    def names(self) -> list[str]:
        """The files that the record lists. Some may be gone, or edited."""
        return list(self._hashes)

    def adopt(self, name: str, sha256: str) -> None:
        """Counts a file as ours on the word of another record, such as a set's listing."""
        self._hashes[name].add(sha256)

    def is_ours(self, name: str) -> bool:
        """Whether this is a plain file in the folder, reached by no link, that holds what we wrote."""
        file = self.path / name
        if name not in self._hashes or not self._is_inside(name) or file.is_symlink() or not file.is_file():
            return False
        if self._written.get(name) == stamp_of(file):
            return True
        return not file.stat().st_size or sha256_of(file) in self._hashes[name]  # a power cut empties files

    def refuse_others(self, names: Iterable[str]) -> None:
        """Refuses if writing or removing one of these would lose a file that is not as we wrote it."""
        if others := [self.path / name for name in names if not (self._is_free(name) or self.is_ours(name))]:
            raise UserError(
                "These are in the way, and were edited, linked or not written by this command: "
                f"{some_of(others, 3)}. Move them, or write elsewhere. Nothing of them was changed."
            )

    def draft_path(self) -> Path:
        """Returns a free path to write a draft at. A draft that is never committed is removed at the end."""
        self.scratch.mkdir(exist_ok=True)
        self._drafts.add(path := self.scratch.absolute() / f".{uuid.uuid4().hex}.draft")
        return path

    def draft(self, name: str, content: bytes | Path) -> Draft:
        """Returns the draft of a file, from its bytes or from a finished file at a `draft_path`."""
        if isinstance(content, Path):
            return Draft(name, content, sha256_of(content))
        (path := self.draft_path()).write_bytes(content)
        return Draft(name, path, hashlib.sha256(content).hexdigest())

    def commit(
        self, drafts: Sequence[Draft], superseded: Iterable[str] = (), notes: Mapping[str, str] | None = None
    ) -> None:
        """Names the drafts in order, removes the other files that they supersede, and records the notes."""
        names = [draft.name for draft in drafts]
        stale = sorted(set(superseded).difference(names))
        self.refuse_others([*names, *stale])
        self._append([("file", draft.name, draft.sha256) for draft in drafts])
        for name, path, _ in drafts:
            (file := self.path / name).parent.mkdir(parents=True, exist_ok=True)
            # A flush costs more than a small picture, so it is spent where an older file is at stake.
            (commit if stale or file.exists() else Path.replace)(path, file)
            self._written[name] = stamp_of(file)
            self._drafts.discard(path)
        for name in stale:
            (self.path / name).unlink(missing_ok=True)
        self._append(
            [("note", *note) for note in (notes or {}).items() if self.notes.get(note[0]) != note[1]]
        )

    def write(self, name: str, content: bytes | Path) -> None:
        """Writes one file, so that it is never seen half-written."""
        self.commit([self.draft(name, content)])

    def discard(self, drafts: Iterable[Draft] | None = None) -> None:
        """Removes these drafts, or all that are left."""
        for path in list(self._drafts) if drafts is None else [draft.path for draft in drafts]:
            path.unlink(missing_ok=True)
            self._drafts.discard(path)

    def _is_inside(self, name: str) -> bool:
        return (self.path / name).parent.resolve() == (self.path.resolve() / name).parent and not (
            Path(name).is_absolute()
        )

    def _is_free(self, name: str) -> bool:
        file = self.path / name
        nearest = next(each for each in (file, *file.parents) if each.is_symlink() or each.exists())
        return nearest != file and nearest.is_dir() and self._is_inside(name)

    def _learn(self, kind: str, key: str, value: str) -> None:
        if kind == "file":
            self.adopt(key, value)
        else:
            self.notes[key] = value

    def _append(self, lines: Sequence[tuple[str, str, str]]) -> None:
        if not lines:
            return
        with self._writing, self._record.open("a") as stream:
            stream.write("".join(f"\n{json.dumps(line)}" for line in lines))
            for line in lines:
                self._learn(*line)


@contextmanager
def claim_folder(
    path: Path, inputs: Iterable[Path | None] = (), *, new: bool = False, marks: Sequence[str] = ()
) -> Iterator[OwnedFolder]:
    """Locks a folder that is empty, or unless it must be `new`, one with our record or one of these `marks`.

    It is refused if an input lies in it.
    """
    _refuse_inputs(path, inputs)
    _refuse_used(path, () if new else (RECORD, *marks))  # before the lock leaves a trace
    is_new = not path.exists()
    with locked(path):
        _refuse_used(path, () if new else (RECORD, *marks))
        if (path / SCRATCH).is_symlink() or (path / RECORD).is_symlink():
            raise UserError(f"{path} has a link in place of {SCRATCH} or {RECORD}. Remove that link.")
        for killed in (path / SCRATCH).glob(".*.draft"):
            killed.unlink()
        folder = OwnedFolder(path, path / RECORD, path / SCRATCH)
        try:
            yield folder
        finally:
            folder.discard()
            with suppress(OSError):  # unless it holds work to resume
                folder.scratch.rmdir()
            if is_new and [entry.name for entry in path.iterdir()] == [LOCK]:  # a refusal leaves nothing
                with suppress(OSError):
                    (path / LOCK).unlink()
                    path.rmdir()


@contextmanager
def claim_file(path: Path, inputs: Iterable[Path | None] = ()) -> Iterator[Callable[[bytes], object]]:
    """Locks a file that is absent, empty or as we wrote it, and yields the function that writes it."""
    _refuse_inputs(path, inputs)
    if path.is_char_device() or path.is_fifo():  # such as /dev/stdout, which holds nothing to lose
        yield path.write_bytes
        return
    path = path.resolve() if path.is_symlink() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    record = path.with_name(f".{path.name}{RECORD}")
    refusal = f"Another command is writing {path}. Wait for it, or write elsewhere."
    with acquire_lock(lock := record.with_name(record.name + LOCK), refusal):
        folder = OwnedFolder(path.parent, record, path.parent)
        folder.adopt(path.name, hashlib.sha256().hexdigest())  # an empty file, as `mktemp` makes
        try:
            folder.refuse_others([path.name])
            yield lambda data: folder.write(path.name, data)
        finally:
            folder.discard()
            with suppress(OSError):  # Windows keeps a file that is open
                lock.unlink()


def _refuse_inputs(path: Path, inputs: Iterable[Path | None]) -> None:
    place = path.resolve()
    for each in filter(None, inputs):
        if each.resolve().is_relative_to(place):
            relation = "is" if each.resolve() == place else "holds"
            raise UserError(f"The output {path} {relation} the input {each}. Write elsewhere.")


def _refuse_used(path: Path, marks: Sequence[str]) -> None:
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file. Give --out a folder.")
    held = [entry.name for entry in path.glob("*")]
    if not (all(map(is_system_file, held)) or set(marks) & set(held)):
        raise UserError(f"{path} is not empty. Give --out a new folder, so that nothing is overwritten.")
