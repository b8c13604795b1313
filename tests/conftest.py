import os
import shutil
import signal
import socket
import uuid
from pathlib import Path

import hypothesis
import pytest
import requests
import torch

from commands import SMALL_NETWORK, build_stills, build_videos, fit, pipeline, running
from datasets_on_disk import write_stills, write_videos
from model_files import write_onnx
from pipeline.shardset.storage import remote
from pipeline.sources import download
from stores import Site, free_port, s3_server

# No test may reach a real hub. Those that download start a server of their own.
os.environ["HF_HUB_OFFLINE"] = "1"
# Nor a real store, with the developer's own keys. The `bucket` fixture points this at its server.
for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
    del os.environ[name]
os.environ.update(
    AWS_ENDPOINT_URL="http://127.0.0.1:1",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    NO_PROXY="127.0.0.1",
)

# A shell makes its background jobs ignore Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Real datasets, small trained models and reference results, which cannot be redistributed."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the real data and models in ../shared")
    return folder


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    """Commands default to `shards/` and `runs/` under the current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture(autouse=True)
def _downloads_from_loopback_alone(monkeypatch):
    def guard(module, name, url_of):
        def guarded(source, *rest):
            assert url_of(source).startswith("http://127.0.0.1:"), "this test would reach a real host"
            return fetch(source, *rest)

        fetch = getattr(module, name)
        monkeypatch.setattr(module, name, guarded)

    guard(download, "_fetch", lambda archive: archive.url)
    guard(torch.hub, "download_url_to_file", str)


@pytest.fixture
def stills(tmp_path):
    return write_stills(tmp_path / "my stills", 7)


@pytest.fixture(scope="session")
def onnx_depth(tmp_path_factory):
    """A folder for `--depth-model`."""
    return write_onnx(tmp_path_factory.mktemp("models") / "brightness")


@pytest.fixture
def videos(tmp_path):
    return write_videos(tmp_path / "my videos", {"walk": 4, "swim": 3})


@pytest.fixture(scope="session")
def sets(tmp_path_factory):
    """A folder of the sets `stills`, `videos`, `mixed` and `held-out`. Tests only read it."""
    folder = tmp_path_factory.mktemp("sets")
    training = write_videos(folder / "training", {"long": 7, "short": 3})
    held_out = write_videos(folder / "other", {"one": 4, "two": 3}, seed=50)
    build_stills(write_stills(folder / "photos", 12), "--shard-size", 5, out=folder / "stills").succeeded()
    build_videos(training, "--shard-size", 5, out=folder / "videos").succeeded()
    build_videos(held_out, out=folder / "held-out").succeeded()
    pipeline(
        "mix", folder / "videos", folder / "stills", "--weights", "1:3", "--out", folder / "mixed"
    ).succeeded()
    return folder


@pytest.fixture
def mixed(sets, tmp_path):
    """A copy that a test may damage."""
    return shutil.copytree(sets / "mixed", tmp_path / "copy")


@pytest.fixture
def site(mixed, monkeypatch):
    """Serves `mixed` at `site.url`. Retries do not wait."""
    monkeypatch.setattr(remote, "PAUSES", (0,) * len(remote.PAUSES))
    with Site(mixed) as serving:
        yield serving


@pytest.fixture(scope="session")
def s3():
    with s3_server() as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3, monkeypatch):
    """The URL of a new, empty bucket."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3)
    requests.put(f"{s3}/{(name := uuid.uuid4().hex)}").raise_for_status()
    return f"s3://{name}"


@pytest.fixture
def torchrun():
    meeting = ["--master-addr", "127.0.0.1", "--master-port", free_port()]

    def launch(shards, *options, layout=("--nproc-per-node", 2), module="trainer.fit", **popen):
        command = ["-m", module, "--shards", shards, *SMALL_NETWORK, "--device", "cpu", "--out", "run"]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}  # loopback
        return running(
            "torch.distributed.run", *layout, *meeting, *command, *options, env=environment, **popen
        )

    return launch


@pytest.fixture(scope="session")
def run(sets, tmp_path_factory):
    """A short training run on the mix, too short to learn. Tests only read it."""
    folder = tmp_path_factory.mktemp("run")
    fit(sets / "mixed", "--steps", 12, out=folder).succeeded()
    return folder


@pytest.fixture(scope="session")
def learnt(sets, tmp_path_factory):
    """A run that has learnt to find what flow from depth outlines. Tests only read it."""
    folder = tmp_path_factory.mktemp("learnt")
    options = ["--steps", 300, "--width", 24, "--batch-size", 4, "--lr", 2e-3, "--still-flow", "fresh"]
    fit(sets / "stills", *options, out=folder).succeeded()
    return folder
