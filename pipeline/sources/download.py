"""Fetches a dataset's public archives. The root appears whole and checked, or not at all."""

import hashlib
import shutil
import zlib
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from zipfile import BadZipFile, ZipFile

from pipeline.common.console import note, progress_bar
from pipeline.common.errors import UserError
from pipeline.common.files import acquire_lock, sha256_of
from pipeline.shardset.storage.remote import download_file
from pipeline.sources.manifest import Archive, DatasetManifest
from pipeline.sources.pairing import take_inventory
from pipeline.sources.roots import holds, locate


class _Unsafe(UserError):
    """An archive would write outside its folder."""


def download(manifest: DatasetManifest, root: Path) -> None:
    """Downloads, checks and unpacks a manifest's archives as `root`.

    After a failure, the archives that may be sound stay beside `root`, whole or in part, for the next call.
    """
    note(f"There is no {root}, so it is downloaded. Its terms: {manifest.terms or 'none stated'}.")
    root = root.resolve()  # it may be a link to an empty folder on another disk
    scratch = root.with_name(f".download-{root.name}")
    lock = root.with_name(f"{scratch.name}.lock")  # outside the folder, which goes while others still wait
    if scratch.exists():
        note(f"Going on from {scratch}, once no other command is downloading there.")
    with acquire_lock(lock):
        try:
            if not holds(manifest, root):  # unless a build beside this one was quicker
                _make_root(manifest, root, scratch)
        except UserError as fault:
            kept = f" What has arrived is kept in {scratch}." if _has_archives(scratch) else ""
            raise UserError(
                f"{fault}\nRun the command again, or unpack {manifest.dataset} yourself "
                f"and give its folder as --root.{kept}"
            ) from None
        finally:
            if holds(manifest, root) or not _has_archives(scratch):
                shutil.rmtree(scratch, ignore_errors=True)
            with suppress(OSError):  # Windows deletes no open file
                lock.unlink()


def _has_archives(scratch: Path) -> bool:
    return any(scratch.glob("*.zip")) or any(scratch.glob("*.arriving"))


def _make_root(manifest: DatasetManifest, root: Path, scratch: Path) -> None:
    unpacked = scratch / "unpacked"
    shutil.rmtree(unpacked, ignore_errors=True)  # of a command that was killed
    scratch.mkdir(exist_ok=True)
    files = [_fetch(archive, scratch) for archive in manifest.archives]
    try:
        for file, archive in zip(files, manifest.archives, strict=True):
            _unpack(file, archive, unpacked)
        try:
            inner = _checked_root(manifest, unpacked)
        except UserError:
            for file in files:
                file.unlink(missing_ok=True)
            raise
        with suppress(FileNotFoundError):
            root.rmdir()  # Windows renames nothing onto an empty folder
        inner.rename(root)
    finally:
        shutil.rmtree(unpacked, ignore_errors=True)


def _fetch(archive: Archive, folder: Path) -> Path:
    file = folder / f"{hashlib.sha256(archive.url.encode()).hexdigest()[:16]}.zip"
    if not file.exists():
        note(f"Downloading {archive.url}")
        with progress_bar(None, "B") as bar:

            def show(done: int, size: int | None) -> None:
                bar.total = size
                bar.update(done - bar.n)

            download_file(archive.url, file, show)
    if archive.sha256 and sha256_of(file) != archive.sha256:
        file.unlink()
        raise UserError(f"{archive.url} does not have the published SHA-256.")
    return file


def _unpack(file: Path, archive: Archive, folder: Path) -> None:
    """Deletes an archive that is at fault, so that the next run fetches it again."""
    try:
        with ZipFile(file) as zipped:
            members = zipped.infolist()
            for path in (PureWindowsPath(member.filename) for member in members):  # reads both kinds of slash
                if path.anchor or ".." in path.parts:
                    raise _Unsafe(f"{archive.url} names a file outside itself: {path.as_posix()}.")
            if (size := sum(member.file_size for member in members)) > shutil.disk_usage(file).free:
                raise UserError(f"{archive.url} unpacks to {size / 1e9:.1f} GB, more than the disk has free.")
            with progress_bar(len(members), "file") as bar:
                for member in members:
                    zipped.extract(member, folder)
                    bar.update()
    except _Unsafe:
        file.unlink()
        raise
    except (BadZipFile, zlib.error, EOFError):
        file.unlink()
        raise UserError(f"What came from {archive.url} is not a whole zip archive.") from None


def _checked_root(manifest: DatasetManifest, unpacked: Path) -> Path:
    """An archive may wrap the dataset in one folder."""
    root = next((at for at in (unpacked, *sorted(unpacked.glob("*/"))) if holds(manifest, at)), None)
    if root is None:
        raise UserError(f"The download has no {manifest.folders[0].images}.")
    if not all(archive.sha256 for archive in manifest.archives):
        inventory = take_inventory(manifest, locate(manifest, root))
        labelled = sum(1 for item in inventory.items if item.label)
        if shortfall := manifest.published.shortfall(videos=len(inventory.videos), labelled=labelled):
            raise UserError(f"The download has {shortfall}.")
    return root
