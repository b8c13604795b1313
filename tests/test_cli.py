"""The console command, and how failures reach the user."""

import errno
import os
import subprocess
import sysconfig
from importlib.metadata import version
from pathlib import Path

import pytest

from commands import SMALL_NETWORK, Outcome, in_process, own_folders, pipeline

COMMANDS = [
    "build",
    "mix",
    "select",
    "flow",
    "copy",
    "verify",
    "inspect",
    "export",
    "fit",
    "evaluate",
    "predict",
    "ablate",
    "compare",
]


def flowshards(*arguments):
    script = Path(sysconfig.get_path("scripts"), "flowshards")
    done = subprocess.run([script, *map(str, arguments)], capture_output=True, text=True)
    return Outcome(done.returncode, done.stdout + done.stderr)


def test_every_command_is_under_it_and_it_knows_its_version():
    flowshards("--help").succeeded(*(f"\n  {name} " for name in COMMANDS))
    flowshards("--version").succeeded(version("flowshards"))


@pytest.mark.parametrize(
    ("command", "defaults"),
    [
        ("fit", ["64000; for tsanet 256000", "1e-05", "runs/MODEL-SET"]),
        ("build", ["Intel/dpt-", "256 stills, 128 frames"]),
        ("compare", ["default: 1000"]),
    ],
)
def test_help_shows_the_defaults(command, defaults):
    text = " ".join(in_process("trainer.cli", command, "-h").succeeded().text.split())
    assert [default for default in defaults if default not in text] == []


@pytest.mark.slow
def test_it_works_beside_a_users_own_pipeline_and_trainer(stills, sets):
    for name in ("pipeline.py", "trainer.py"):
        Path(name).write_text("raise SystemExit('the user\\'s own file ran')")
    flowshards(*own_folders("stills", stills), "--depth-from", stills / "depth").succeeded("7 stills")
    Path("list.toml").write_text(
        f"seeds = [0]\n[score_on]\ntest = '{sets}/held-out'\n[[arms]]\nname = 'one'\n"
        f"options = '--shards shards/stills --steps 1 {' '.join(SMALL_NETWORK)}'"
    )
    flowshards("ablate", "list.toml", "--device", "cpu").succeeded("1 of 1 runs are finished")


@pytest.mark.parametrize(
    "words",
    [
        ["URL"],
        ["fit", "--shards", "set", "--steps", "URL"],
        ["fit", "--shards", "set", "--precision", "URL"],
        ["fit", "--shards", "set", "--cache-size", "URL"],
        ["fit", "--shards", "set", "--weights", "URL"],
        ["fit", "--shard=URL"],
        ["fit", "URL"],
        ["evaluate", "--truth", "URL"],
    ],
    ids=" ".join,
)
def test_a_usage_error_shows_no_password(words):
    url = "https://me:s3 cr3t@127.0.0.1/set?sig=cr3t"
    outcome = in_process("trainer.cli", *(word.replace("URL", url) for word in words)).refused("Error")
    assert "cr3t" not in outcome.text


@pytest.mark.parametrize(
    "pair",
    [["--depth-model", "--depth-from"], ["--flow-from", "--flow-model"], ["--workers", "--scheduler"]],
    ids=" ".join,
)
def test_options_that_exclude_each_other_are_refused(pair):
    one, other = ([flag, {"--flow-model": "dis"}.get(flag, "1")] for flag in pair)
    pipeline("build", "stills", *one, *other).refused("not allowed with", *pair)


@pytest.mark.parametrize(
    ("number", "remedy"),
    [
        (errno.EACCES, "permissions"),
        (errno.ENOSPC, "Free some space"),
        (errno.EMFILE, "FLOWSHARDS_TRACEBACK=1"),
    ],
)
def test_an_os_error_gets_its_own_remedy_or_on_request_its_traceback(number, remedy, monkeypatch):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("pipeline.commands.sets.ShardSet", fail)
    outcome = pipeline("verify", "set").refused(os.strerror(number), remedy)
    assert ("permissions" in outcome.text) == (number == errno.EACCES)
    monkeypatch.setenv("FLOWSHARDS_TRACEBACK", "1")
    with pytest.raises(OSError, match=os.strerror(number)):
        pipeline("verify", "set")
