"""Public archives, served from loopback under the shipped manifests."""

import hashlib
import io
import re
import shutil
import threading
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import manifests
from commands import finish, pipeline, running, wait_for
from datasets_on_disk import box, hashes_under, save, texture, write_davis, write_duts, write_videos
from pipeline.shardset.storage import remote
from servers import Archives, Cut, serve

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


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0,) * len(remote.PAUSES))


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


def test_a_server_that_always_cuts_and_ignores_ranges_is_given_up_on(hosted, davis):
    with hosted({DAVIS: Cut(davis)}, hashlib.sha256(davis).hexdigest()) as downloaded:
        pipeline("build", "davis", *DIS).refused("Cannot download", "--root", "is kept in")
    assert len(downloaded) == 1 + len(remote.PAUSES)
    assert not Path("data/davis").exists()


BIRDS = ("build", "birds.toml", *DIS)


@pytest.fixture
def birds():
    """Serves the two archives of `birds.toml`, which gives no SHA-256."""
    write_videos(Path("theirs"), {"swift": 3, "swan": 2})
    with Archives({f"/{name}.zip": zipped("theirs", name) for name in ("masks", "images")}) as site:
        Path("birds.toml").write_text(
            'dataset = "birds"\nkind = "videos"\n[[folders]]\nimages = "images"\nmasks = "masks"\n'
            + "".join(f'[[archives]]\nurl = "{site.url}{path}"\n' for path in site.files)
        )
        yield site


def assert_only_the_root_is_left():
    assert list(Path("data").iterdir()) == [Path("data/birds")]
    assert hashes_under("data/birds") == hashes_under("theirs")


def fail_within_the_images(site):
    sent = iter([1000])
    site.most = lambda path: next(sent, 0) if path == "/images.zip" else None
    pipeline(*BIRDS).refused("Cannot download", "images.zip", "is kept in")
    assert not Path("data/birds").exists()
    site.most, site.requests = lambda path: None, []


def test_cut_transfers_go_on_where_they_stopped(birds):
    birds.most = lambda path: 500
    pipeline(*BIRDS).succeeded("2 videos")
    assert birds.requests == [
        (path, start) for path, body in birds.files.items() for start in range(0, len(body), 500)
    ]
    assert_only_the_root_is_left()


@pytest.mark.parametrize(("ranges", "start"), [(True, 1000), (False, 0)])
def test_the_next_run_keeps_whole_and_partial_archives(ranges, start, birds):
    fail_within_the_images(birds)
    birds.ranges = ranges
    pipeline(*BIRDS).succeeded()
    assert birds.requests == [("/images.zip", start)]
    assert_only_the_root_is_left()


@pytest.mark.parametrize("change", ["same size", "longer, with no ETag", "shorter than what arrived"])
def test_an_archive_that_changed_is_not_joined_to_the_old_one(change, birds):
    images = birds.files["/images.zip"]
    birds.etags = "ETag" not in change
    birds.files["/images.zip"] = bytes(len(images) - (0 if change == "same size" else 1))
    fail_within_the_images(birds)
    if change.startswith("shorter"):
        next(Path("data").rglob("*.arriving")).write_bytes(bytes(len(images) + 1))
    birds.files["/images.zip"] = images
    pipeline(*BIRDS).succeeded()
    assert_only_the_root_is_left()


def test_a_change_that_the_server_hides_is_caught_and_costs_only_that_archive(birds):
    images, birds.etags = birds.files["/images.zip"], False
    birds.files["/images.zip"] = bytes(len(images))
    fail_within_the_images(birds)
    birds.files["/images.zip"] = images
    pipeline(*BIRDS).refused("not a whole zip")
    pipeline(*BIRDS).succeeded()
    assert birds.requests == [("/images.zip", 1000), ("/images.zip", 0)]
    assert_only_the_root_is_left()


@pytest.mark.slow
@pytest.mark.parametrize("killed", [False, True])
def test_a_second_command_waits_for_the_first_or_goes_on_after_its_kill(killed, birds):
    go_on = threading.Event()
    birds.most = lambda path: 1000 if len(birds.requests) < 3 else go_on.wait() and None
    birds.files["/masks.zip"] = zipped(".")
    birds.files["/images.zip"] = zipped("theirs", "images", "masks")
    with running("pipeline", *BIRDS, "--workers", 1, "--out", "first") as first:
        wait_for(first, "data/.*/*.arriving", lambda file: len(birds.requests) == 3)
        if killed:
            first.kill()
        threading.Timer(1, go_on.set).start()
        pipeline(*BIRDS).succeeded("Going on from")
        if not killed:
            finish(first).succeeded()
    assert [start for _, start in birds.requests] == [0, 0, 1000] + [1000] * killed
    assert_only_the_root_is_left()
