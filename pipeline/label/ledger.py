"""Records what made each mask in `label`'s folder, and puts it among the kept or the left out."""

import os
from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import NamedTuple

import msgspec

from pipeline.common.errors import UserError
from pipeline.common.files import text_hash
from pipeline.common.outputs import Draft, OwnedFolder
from pipeline.estimators.sam import Sam
from pipeline.label.options import LabelOptions
from pipeline.label.plan import Fingerprint, Unit
from pipeline.label.work import Labelled, Scores
from pipeline.sources.labels.marks import FINISHED, FIRST_FRAME, STATE

LEFT_OUT = ".left-out"  # hidden, so that no build reads it
_SETTINGS, _UNIT = "settings", "masks of "  # the keys of its notes


class Verdict(StrEnum):
    """What became of a mask, as the summary words it."""

    GIVEN = "given"
    KEPT = "model-labelled"
    CORRECTED = "corrected or put back"
    UNSURE = "left out as unsure"
    UNFILLED = "left out for not filling their boxes"
    EMPTY = "left out with no object found"


class Judged(NamedTuple):
    """A mask in the folder."""

    name: str
    file: str  # relative to the folder
    verdict: Verdict
    scores: Scores | None


class _Entry(msgspec.Struct, frozen=True):
    """One unit's masks. Its inputs are known by hashes alone, since the folder may be shared."""

    paths: str = ""
    fingerprint: Fingerprint | None = None
    scores: dict[str, Scores | None] = {}
    faults: dict[str, str] = {}
    left_out: frozenset[str] = frozenset()  # so a file in such a mask's own place was put there by a person


class Ledger:
    """Never replaces or removes a mask that is not as it was written."""

    def __init__(self, folder: OwnedFolder, options: LabelOptions, sam: Sam) -> None:
        self._folder, self._options = folder, options
        self._paths = text_hash([options.images.resolve(), options.masks.resolve()])
        if (folder.names or folder.notes) and STATE not in folder.notes:
            raise self._taken("another command's results")
        self._held = {
            key.removeprefix(_UNIT): msgspec.json.decode(text, type=_Entry)
            for key, text in folder.notes.items()
            if key.startswith(_UNIT)
        }
        self._settings = f"{'videos' if options.videos else 'stills'} by SAM {sam.sha256[:12]} at {sam.size}"
        if self._held and (held := folder.notes[_SETTINGS]) != self._settings:
            raise self._taken(f"masks of {held}, not of {self._settings}")

    def is_done(self, unit: Unit, fingerprint: Fingerprint) -> bool:
        """Whether the folder has all of a unit's masks. It refuses if they are of another image."""
        held = self._held.get(unit.name)
        if not held or not held.fingerprint:
            return False
        if held.paths != self._paths and held.fingerprint.images != fingerprint.images:
            raise self._taken(f"the masks of another {unit.name}")
        return held.fingerprint == fingerprint and all(
            any(self._has(file) or self._is_theirs(file) for file in _files(name)) for name in held.scores
        )

    def start(self, units: Collection[Unit], done: Collection[str]) -> None:
        """Applies the thresholds to the masks that are done, and leaves out those whose label is gone."""
        firsts = {FIRST_FRAME + at.name: str(_first_number(at)) for at in units if at.file}
        self._folder.commit([], notes={STATE: "", _SETTINGS: self._settings, **firsts})
        names = {unit.name for unit in units}
        for name, held in list(self._held.items()):
            if name in done:
                self._put(name, msgspec.structs.replace(held, paths=self._paths), {})
            elif name not in names and held.paths == self._paths:
                self._put(name, _Entry(), {})

    def commit(self, result: Labelled, fingerprint: Fingerprint) -> None:
        """Puts a unit's new masks in place of its old ones."""
        self._put(result.name, _Entry(self._paths, fingerprint, result.scores, result.faults), result.drafts)

    def finish(self) -> None:
        """Lets a build take the folder with the masks that it has."""
        self._folder.commit([], notes={STATE: FINISHED})

    def masks_of(self, unit: Unit) -> Iterator[Judged]:
        """Yields what became of each mask of a unit that is done."""
        held = self._held[unit.name]
        return (self._judge(*each, held) for each in held.scores.items())

    def faults_of(self, unit: Unit) -> dict[str, str]:
        """Returns why each of a unit's unusable images is so, by its source."""
        return self._held[unit.name].faults

    def count_others(self) -> int:
        """Returns the number of masks that came from other folders than this run's."""
        return sum(len(held.scores) for held in self._held.values() if held.paths != self._paths)

    def _judge(self, name: str, scores: Scores | None, held: _Entry) -> Judged:
        kept, left_out = _files(name)
        if self._is_theirs(kept) or (name in held.left_out and self._has(kept)):
            return Judged(name, kept, Verdict.CORRECTED, None)
        if not scores:
            return Judged(name, kept, Verdict.GIVEN, None)
        for verdict, fails in (
            (Verdict.EMPTY, scores.is_empty),
            (Verdict.UNFILLED, scores.fill < self._options.min_fill),
            (Verdict.UNSURE, scores.confidence < self._options.min_confidence),
        ):
            if fails:
                return Judged(name, left_out, verdict, scores)
        return Judged(name, kept, Verdict.KEPT, scores)

    def _put(self, unit: str, entry: _Entry, new: dict[str, Draft]) -> None:
        """Gives each mask its place, from its new draft or else from its other place."""
        held = self._held.get(unit, _Entry())
        drafts, superseded, left_out = [], [], set[str]()
        for name in held.scores | entry.scores:
            judged = self._judge(name, entry.scores.get(name), held)
            if judged.verdict == Verdict.CORRECTED:
                left_out |= held.left_out & {name}
                continue
            place, other = _files(name)
            if name not in entry.scores or judged.file != place:
                place, other = other, place
                left_out.add(name)
            moves = self._folder.is_ours(other)
            superseded += [other] * moves
            if (name in new or moves) and not self._is_theirs(place):
                draft = new.get(name) or self._folder.draft(place, (self._folder.path / other).read_bytes())
                drafts.append(draft._replace(name=place))
        self._held[unit] = entry = msgspec.structs.replace(entry, left_out=frozenset(left_out))
        text = msgspec.json.encode(entry, order="deterministic").decode()
        self._folder.commit(drafts, superseded, {_UNIT + unit: text})
        self._folder.discard(new.values())

    def _has(self, file: str) -> bool:
        path = self._folder.path / file
        return path.is_file() and path.stat().st_size > 0  # a power cut empties files

    def _is_theirs(self, file: str) -> bool:
        return os.path.lexists(self._folder.path / file) and not self._folder.is_ours(file)

    def _taken(self, what: str) -> UserError:
        return UserError(
            f"{self._folder.path} holds {what}. Give --out a new folder, so that nothing is lost."
        )


def _first_number(video: Unit) -> int:
    return int(video.frames[0].name.rpartition("/")[2])


def _files(name: str) -> tuple[str, str]:
    return f"{name}.png", f"{LEFT_OUT}/{name}.png"
