"""Other platforms and Pythons. Windows is imitated here by its documented refusals, not run."""

import errno
import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from packaging.specifiers import SpecifierSet

from pipeline.build import cluster
from pipeline.common import files
from pipeline.shardset.schema import File
from pipeline.shardset.storage import cache

CHECKOUT = Path(__file__).resolve().parents[1]


@pytest.fixture
def windows(monkeypatch):
    def for_closed_files(function):
        def refusing(path, *arguments, **options):
            if str(Path(path).absolute()) in [file.path for file in psutil.Process().open_files()]:
                raise PermissionError(errno.EACCES, "The file is being used by another process")
            return function(path, *arguments, **options)

        return refusing

    def fsync(descriptor):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")

    for module in (cluster, files, cache):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform="win32"), raising=False)
    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, for_closed_files(getattr(Path, name)))
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(cluster, "resource_tracker", None)
    monkeypatch.setattr(cluster, "signal", SimpleNamespace(SIGINT=signal.SIGINT))


@pytest.mark.slow
def test_a_cluster_starts_without_signal_masks(windows):
    with cluster.local_cluster(1) as client:
        assert client.submit(abs, -1).result() == 1


def test_a_file_is_flushed_through_a_handle_that_may_write(windows):
    files.write_atomically(Path("file"), b"whole", Path())
    assert Path("file").read_bytes() == b"whole"


def test_the_cache_neither_renames_nor_trips_over_an_open_file(windows):
    def opened(data):
        file = File(name=f"00000-{'0' * 16}.tar", size=len(data), sha256=hashlib.sha256(data).hexdigest())
        return cache.Cache(Path("cache"), 4).open(file, lambda stream: stream.write(data), insist=True)

    with opened(b"one") as one, opened(b"two") as two:
        assert (one.read(), two.read()) == (b"one", b"two")
    opened(b"six").close()
    assert len(list(Path("cache").glob("*.shard"))) == 1


@pytest.mark.parametrize("minor", range(10, 16))
def test_pip_and_make_take_only_the_pythons_that_ptlflow_installs_on(minor):
    supported = 11 <= minor <= 13
    ours = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["requires-python"]
    assert (f"3.{minor}.1" in SpecifierSet(ours)) == supported
    Path("python.py").write_text(f"import sys\nsys.version_info = (3, {minor}, 1)\nexec(sys.argv[2])")
    Path("pyproject.toml").touch()
    Path(".venv").mkdir()
    make = [
        "make",
        "-f",
        CHECKOUT / "Makefile",
        "setup",
        f"PYTHON={sys.executable} python.py",
        f"RUN={shutil.which('true')}",
    ]
    done = subprocess.run(make, capture_output=True, text=True)
    assert (done.returncode == 0, "needs Python 3.11 to 3.13" in done.stderr) == (supported, not supported)
