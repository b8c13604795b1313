"""Public archives, served from loopback under the shipped manifests."""

import hashlib
import io
import re
import shutil
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import manifests
from commands import pipeline
from datasets_on_disk import box, hashes_under, save, texture, write_davis, write_duts
from servers import Cut, serve

DIS = ("--flow-model", "dis")
DAVIS = "/DAVIS-2017-trainval-480p.zip"


def zipped(root, *folders, more=()):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for file in (file for folder in folders for file in sorted(Path(root, folder).rglob("*"))):
            archive.write(file, file.relative_to(root))
        for name in more:
            archive.writestr(name, "x")
    return stream.getvalue()


@pytest.fixture
def hosted(tmp_path, monkeypatch):
    """Points a copy of the shipped manifests at these files, with their hash and their counts."""

    @contextmanager
    def host(files, sha256="0" * 64, counts=None):
        with serve(files) as (address, downloaded), monkeypatch.context() as patch:
            copies = shutil.copytree(manifests.FOLDER, tmp_path / "manifests", dirs_exist_ok=True)
            for file in copies.glob("*.toml"):
                text = re.sub(r'url = "https://.*/', f'url = "{address}/', file.read_text())
                text = re.sub(r'sha256 = ".*"', f'sha256 = "{sha256}"', text)
                file.write_text(re.sub(r"published = .*", f"published = {counts}", text) if counts else text)
            patch.setattr(manifests, "FOLDER", copies)
            patch.setenv("NO_PROXY", "127.0.0.1")
            yield downloaded

    return host


@pytest.fixture
def davis():
    return zipped(write_davis(Path("theirs/DAVIS"), 2017).parent, "DAVIS")


def test_davis_is_fetched_once_for_both_splits(hosted, davis):
    with hosted({DAVIS: davis}, hashlib.sha256(davis).hexdigest()) as downloaded:
        pipeline("build", "davis", *DIS).succeeded("Downloading", "CC BY-NC", "100%", "of 2 videos")
        pipeline("build", "davis-val", *DIS).succeeded("of 1 video")
    assert downloaded == [DAVIS]
    assert list(Path("data").iterdir()) == [Path("data/davis")]
    assert hashes_under("data/davis") == hashes_under("theirs/DAVIS")


def test_duts_is_fetched_as_two_archives_and_checked_by_its_count(hosted, shared):
    write_duts(Path("theirs"))
    files = {f"/{split}.zip": zipped("theirs", split) for split in ("DUTS-TR", "DUTS-TE")}
    model = ("--depth-model", shared / "models/depth-small")
    with hosted(files):
        pipeline("build", "duts", *model).refused("has 2 of 15,572", "--root")
    assert not any(Path("data").iterdir())
    with hosted(files, counts="{ labelled = 2 }"):
        pipeline("build", "duts", *model).succeeded("2 stills")


def test_fbms_is_fetched_into_an_empty_root(hosted):
    save(texture(0), Path("theirs/Testset/cars1/cars1_01.jpg"))
    save(box().astype("uint8") * 255, Path("theirs/Testset/cars1/GroundTruth/cars1_01.pgm"))
    Path("data/fbms").mkdir(parents=True)
    with hosted({"/FBMS_Testset.zip": zipped("theirs", "Testset")}, counts="{ videos = 1 }"):
        pipeline("build", "fbms", *DIS).succeeded("1 video")


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (Cut, "Cannot download"),
        (lambda data: None, "404"),
        (lambda data: data[:-1] + b"!", "published SHA-256"),
    ],
)
def test_a_failed_download_leaves_nothing(harm, message, hosted, davis):
    with hosted({DAVIS: harm(davis)} if harm(davis) else {}, hashlib.sha256(davis).hexdigest()):
        pipeline("build", "davis", *DIS).refused(message, "--root")
    assert not any(Path("data").iterdir())


@pytest.mark.parametrize(
    "name", ["../../../escaped", "Testset/../../escaped", "..\\escaped", "/escaped", None]
)
def test_an_archive_that_is_unsafe_or_no_archive_leaves_nothing(name, hosted):
    body = zipped(".", more=["Testset/fine", name]) if name else b"<html>Moved</html>"
    with hosted({"/FBMS_Testset.zip": body}):
        pipeline("build", "fbms", *DIS).refused("outside itself" if name else "not a whole zip")
    assert not any(Path("data").iterdir())
    assert not list(Path().rglob("*escaped"))


def test_nothing_is_fetched_for_a_named_root_or_without_a_model(hosted, davis):
    with hosted({DAVIS: davis}) as downloaded:
        pipeline("build", "davis", "--root", "slip", *DIS).refused("no folder slip")
        pipeline("build", "duts").refused("Intel/dpt-hybrid-midas")
    assert not downloaded and not Path("data").exists()
