"""Fetches a dataset's public archives. The root appears whole and checked, or not at all."""

import logging
import shutil
import zlib
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

from pipeline.common.console import note, progress_bar
from pipeline.common.errors import UserError, first_line
from pipeline.sources.manifest import Archive, DatasetManifest
from pipeline.sources.pairing import take_inventory
from pipeline.sources.roots import holds, locate


def download(manifest: DatasetManifest, root: Path) -> None:
    """Downloads, checks and unpacks a manifest's archives as `root`."""
    remedy = f"Run the command again, or unpack {manifest.dataset} yourself and give its folder as --root."
    note(f"There is no {root}, so it is downloaded. Its terms: {manifest.terms or 'none stated'}.")
    root = root.resolve()  # it may be a link to an empty folder on another disk
    root.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".download-", dir=root.parent) as scratch:
        unpacked = Path(scratch, "unpacked")
        try:
            for archive in manifest.archives:
                file = _fetch(archive, Path(scratch))
                _unpack(file, archive, unpacked)
                file.unlink()
            inner = _checked_root(manifest, unpacked)
        except UserError as fault:
            raise UserError(f"{fault}\n{remedy}") from None
        if not holds(manifest, root):  # unless a build beside this one was quicker
            inner.rename(root)


def _fetch(archive: Archive, folder: Path) -> Path:
    import pooch
    from requests import RequestException

    note(f"Downloading {archive.url}")
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        return Path(pooch.retrieve(archive.url, archive.sha256, "archive.zip", folder, progressbar=True))
    except RequestException as error:
        raise UserError(f"Cannot download {archive.url}: {first_line(error)}.") from None
    except ValueError:
        raise UserError(f"{archive.url} does not have the published SHA-256.") from None


def _unpack(file: Path, archive: Archive, folder: Path) -> None:
    try:
        with ZipFile(file) as zipped:
            members = zipped.infolist()
            for path in (PureWindowsPath(member.filename) for member in members):  # reads both kinds of slash
                if path.anchor or ".." in path.parts:
                    raise UserError(f"{archive.url} names a file outside itself: {path.as_posix()}.")
            if (size := sum(member.file_size for member in members)) > shutil.disk_usage(file).free:
                raise UserError(f"{archive.url} unpacks to {size / 1e9:.1f} GB, more than the disk has free.")
            with progress_bar(len(members), "file") as bar:
                for member in members:
                    zipped.extract(member, folder)
                    bar.update()
    except (BadZipFile, zlib.error, EOFError):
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
