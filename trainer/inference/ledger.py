"""Records what made each result in `predict`'s folder, so that a later run neither mixes nor loses any."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipeline.common.errors import UserError
from pipeline.common.files import sha256_of, stamp_of, text_hash
from pipeline.common.outputs import Draft, OwnedFolder
from pipeline.flow.finding import Source
from pipeline.sources.folders import Folder
from pipeline.sources.pictures import BadFile
from trainer.inference.output import Output

_COMMAND, _INPUT = "predict", "input "  # the keys of its notes


class _Entry(msgspec.Struct, frozen=True):
    """One input's results. Its input is known by hashes alone, since the folder may be shared."""

    path: str
    stamps: str  # of its files' sizes and times, which spare hashing them again
    content: str
    settings: str
    folder: str
    shares_folder: bool
    kinds: frozenset[str] = frozenset()
    files: tuple[str, ...] = ()


class Job(NamedTuple):
    """An input that has files to be written."""

    output: Output
    entry: _Entry
    kept: Collection[str]  # made of the same input, so they stay as they are, edited or not
    superseded: Collection[str]


class Ledger:
    """Compares a command's inputs and settings with those of the results that its folder holds."""

    def __init__(self, folder: OwnedFolder) -> None:
        self._folder = folder
        self._held = {
            key: msgspec.json.decode(text, type=_Entry)
            for key, text in folder.notes.items()
            if key.startswith(_INPUT)
        }
        self._owners = {name: key for key, entry in self._held.items() for name in entry.files}
        self._shared = {entry.folder: entry.shares_folder for entry in self._held.values()}
        if (folder.names or folder.notes) and _COMMAND not in folder.notes:
            raise self._taken(folder.path, "another command's")

    def plan(self, output: Output, settings: object, given: Sequence[Path]) -> Job | None:
        """Returns what is left to do for an input, or refuses if that would lose or mix results.

        `settings` and the `given` files are all that decides its masks, beside the input itself.
        """
        source, out = output.source, self._folder.path
        held = self._held.get(_key(source))
        entry = _entry_of(output, settings, given, held)
        if self._shared.get(source.folder, source.shares_folder) != source.shares_folder:
            raise self._taken(out / source.folder, "of another input")
        if held and held.path != entry.path and held.content not in (entry.content, ""):
            raise self._taken(out / source.folder, f"not of {source.path}")
        if held and held.settings != entry.settings:
            raise self._taken(out / source.folder, "from another checkpoint or model, or other options")
        kinds, files = (held.kinds, held.files) if held else (frozenset(), ())
        kept: set[str] = set()
        if held and held.content == entry.content:
            kept = {name for name in files if (out / name).is_file() and (out / name).stat().st_size}
            lost = (name for name in files if name not in kept)
            if kinds >= entry.kinds and not any(map(output.includes, lost)):
                self._record(source, msgspec.structs.replace(held, path=entry.path, stamps=entry.stamps))
                return None
        else:  # none of its old results may stay beside the new
            output = Output(source, entry.kinds | kinds)
        superseded = {*output.in_the_way(out), *files} - kept
        self._refuse_taken(source, superseded)
        self._folder.refuse_others(sorted(superseded))
        return Job(output, msgspec.structs.replace(entry, kinds=entry.kinds | kinds), kept, superseded)

    def commit(self, job: Job, drafts: Sequence[Draft]) -> None:
        """Puts all of an input's new files in place of its old ones. Any thread may call it."""
        source, names = job.output.source, [draft.name for draft in drafts]
        self._refuse_taken(source, names)
        entry = msgspec.structs.replace(job.entry, files=(*sorted(job.kept), *names))
        if not job.kept and (held := self._held.get(_key(source))):  # a kill would leave old beside new
            self._record(source, msgspec.structs.replace(held, stamps="", content=""))
        self._folder.commit([], notes={_COMMAND: ""})
        self._folder.commit(drafts, job.superseded, {_key(source): _text(entry)})
        self._owners |= dict.fromkeys(names, _key(source))

    def _record(self, source: Source, entry: _Entry) -> None:
        self._folder.commit([], notes={_key(source): _text(entry)})

    def _refuse_taken(self, source: Source, names: Iterable[str]) -> None:
        for name in names:
            if self._owners.get(name, _key(source)) != _key(source):
                raise self._taken(self._folder.path / name, "of another input")

    def _taken(self, place: Path, whose: str) -> UserError:
        return UserError(
            f"The results in {place} are {whose}. Give --out a new folder, so that nothing is lost."
        )


def _entry_of(output: Output, settings: object, given: Sequence[Path], held: _Entry | None) -> _Entry:
    source = output.source
    own = {"": [source.path]} if not source.path.is_dir() else Folder(source.path, nested=False).files
    named = [*((name, file) for name in own for file in own[name]), *((file.name, file) for file in given)]
    try:
        stamps = text_hash([(name, stamp_of(file)) for name, file in named])
        is_known = held and held.stamps == stamps
        content = (
            held.content if held and is_known else text_hash([(name, sha256_of(at)) for name, at in named])
        )
    except OSError as error:
        raise BadFile(Path(error.filename or source.path), f"cannot be read ({error.strerror})") from None
    path, kinds = text_hash(source.path.resolve()), frozenset(output.kinds)
    return _Entry(path, stamps, content, text_hash(settings), source.folder, source.shares_folder, kinds)


def _key(source: Source) -> str:
    return _INPUT + (source.name if source.shares_folder else f"{source.folder}/")


def _text(entry: _Entry) -> str:
    return msgspec.json.encode(entry, order="deterministic").decode()
