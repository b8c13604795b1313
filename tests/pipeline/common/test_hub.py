"""A download from the hub that fails is reported with its true cause."""

import subprocess
import sys

import pytest

from servers import Cut, Forbidden, hub_environment, serve

FETCH = """
import time, click
from pipeline.common import cli, weights
time.sleep = lambda seconds: None  # the hub's pauses between attempts
cli.run(click.command()(lambda: print(weights.fetch_from_hub("a/b", weights.WEIGHT_FILES, "Give a file."))))
"""


def fetch(files, cache, **variables):
    with serve({f"/a/b/resolve/main/{name}": body for name, body in files.items()}) as (address, _):
        environment = hub_environment(address, cache) | variables
        done = subprocess.run([sys.executable, "-c", FETCH], env=environment, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize(("harm", "cause"), [(Cut, "the transfer failed"), (Forbidden, "HTTP 403")])
def test_the_file_that_failed_is_named_with_its_cause(name, harm, cause, tmp_path):
    text = fetch({name: harm(bytes(1000))}, tmp_path)
    assert f"Cannot get {name} of a/b from the Hugging Face hub: {cause}" in text
    assert "Give a file." in text and "HTTP 404" not in text


def test_a_repository_with_none_of_the_files_is_reported_by_the_first(tmp_path):
    assert "model.safetensors of a/b from the Hugging Face hub: HTTP 404" in fetch({}, tmp_path)


def test_a_cached_alternative_is_found_offline(tmp_path):
    path = fetch({"pytorch_model.bin": b"weights"}, tmp_path).splitlines()[0]
    assert path.endswith("pytorch_model.bin")
    assert path in fetch({}, tmp_path, HF_HUB_OFFLINE="1")
