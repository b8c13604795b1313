"""Commands work, and still exclude each other, on a file system that has no locks."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from commands import build_stills, fit, pipeline
from pipeline.common.errors import UserError
from pipeline.common.files import acquire_lock

HOLD = """
import fcntl, pathlib, sys
from pipeline.common.files import locked
def flock(*_):
    raise OSError(int(sys.argv[2]), "no locks")
fcntl.flock = flock
with locked(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


@pytest.fixture(params=["ENOLCK", "ENOSYS", "EOPNOTSUPP"])
def no_locks(request, monkeypatch):
    number = getattr(errno, request.param)

    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)
    return number


def test_a_set_is_built_and_one_at_a_url_is_cached_and_trained_on(site, stills, no_locks):
    build_stills(stills).succeeded()
    pipeline("verify", "set").succeeded()
    fit(site.url, "--cache-dir", "cache").succeeded()
    assert any(Path("cache").glob("*.shard")) and not any(Path().rglob("*.held"))


def test_a_second_command_is_refused_until_the_first_is_killed(stills, no_locks):
    command = [sys.executable, "-c", HOLD, "set", str(no_locks)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline()
        build_stills(stills).refused("Another command is writing", "delete set/.lock.held")
        first.kill()
    build_stills(stills).succeeded()


def test_a_wait_for_a_marker_ends_by_naming_it(no_locks, monkeypatch):
    monkeypatch.setattr("pipeline.common.files._MARKER_SECONDS", 0.05)
    with acquire_lock(Path("lock")), pytest.raises(UserError, match=r"delete lock\.held"):
        acquire_lock(Path("lock"))
