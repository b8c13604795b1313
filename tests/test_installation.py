"""A newcomer's first minutes: the demo, and the commands installed away from the checkout."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import pytest
import requests
from PIL import Image

from commands import SMALL_NETWORK, finish, fit, own_folders, running, spawn
from runs import log_of, same_weights
from stores import free_port

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).resolve().parents[1]


@pytest.mark.timeout(1200)
def test_the_demo_shows_learning():
    outcome = spawn("demo", "--out", Path("demo").absolute(), cwd=CHECKOUT).succeeded()
    scores = dict(re.findall(r"(\w+) (0\.\d+)", outcome.text.partition("J on held-out videos:")[2]))
    assert float(scores["untrained"]) < 0.3
    assert float(scores["depthflow"]) > 0.5 and float(scores["tsanet"]) > 0.5
    assert Image.open("demo/demo.png").width > 900


@pytest.mark.timeout(120)
def test_tensorboard_starts_and_shows_a_runs_curve(run):
    shutil.copytree(run, "runs/first")
    port = free_port()
    curve = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run=first&tag=train/loss"
    points = []
    with running("tensorboard.main", "--logdir", "runs", "--host", "127.0.0.1", "--port", port) as process:
        while len(points) < len(log_of(run)):
            assert process.poll() is None, finish(process).text
            time.sleep(0.2)
            with contextlib.suppress(requests.RequestException):  # until it has started, and read the run
                points = requests.get(curve).json()
    assert [loss for _, _, loss in points] == pytest.approx([line["loss"] for line in log_of(run)])


@pytest.fixture
def repository(tmp_path):
    """The files that a commit would hold now, in a repository of their own."""
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=CHECKOUT, text=True).split("\0"):
        if (CHECKOUT / name).is_file():
            (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, tmp_path / "clone" / name)
    git = ["git", "-C", "clone", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    return tmp_path / "clone"


@pytest.mark.parametrize("way", ["wheel", "git URL"])
def test_the_main_job_runs_once_installed_and_a_url_trains_as_its_folder(
    way, repository, stills, videos, sets, bucket, tmp_path
):
    source = f"git+{repository.as_uri()}"
    if way == "wheel":
        subprocess.run(
            [sys.executable, "-m", "build", "--no-isolation", "-o", "dist", repository], check=True
        )
        (source,) = Path("dist").glob("*.whl")
    venv.create("env", symlinks=True)
    python = tmp_path / "env/bin/python"
    packages = next(Path("env").glob("lib/*/site-packages"))
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", packages]
    subprocess.run([*pip, source], check=True)
    # Borrows the libraries. A path file does not run the path files of its target, so the checkout stays out.
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(repository)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*arguments):
        return spawn(*arguments, python=python, env=environment)

    where = subprocess.check_output(
        [python, "-c", "import trainer; print(trainer.__file__)"], env=environment
    )
    assert Path(where.decode()).is_relative_to(tmp_path / "env")
    script = packages / "bin/flowshards"
    assert b"fit" in subprocess.check_output([python, script, "--help"], env=environment)
    run("pipeline", "build", "duts", "--root", ".").refused("DUTS-TR/DUTS-TR-Image")
    run("pipeline", *own_folders("stills", stills), "--depth-from", stills / "depth").succeeded()
    run("pipeline", *own_folders("videos", videos), "--flow-model", "dis").succeeded()
    run("pipeline", "mix", "shards/videos", "shards/stills", "--out", "shards/mixed").succeeded()
    run("pipeline", "copy", "shards/mixed", f"{bucket}/mixed").succeeded()
    run("pipeline", "inspect", f"{bucket}/mixed", "--html", "mixed.html").succeeded()
    training = [*SMALL_NETWORK, "--steps", 6, "--device", "cpu"]
    run("trainer.fit", "--shards", f"{bucket}/mixed", *training).succeeded()
    fit("shards/mixed", *training).succeeded()
    assert same_weights("runs/depthflow-mixed", "run")
    run("trainer.evaluate", "--checkpoint", "runs/depthflow-mixed", "--shards", sets / "held-out").succeeded(
        "J&F"
    )
