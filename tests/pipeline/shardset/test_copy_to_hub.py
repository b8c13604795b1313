"""The real `huggingface_hub`, in a process whose only hub is a server on loopback."""

import subprocess
import sys

import pytest

from commands import Outcome
from datasets_on_disk import hashes_under
from hub_server import REPOSITORY, Hub
from pipeline.shardset.schema import File
from pipeline.shardset.storage.hub import COMMIT_BYTES, commits_of
from servers import hub_environment

URL = f"hf://{REPOSITORY}"
FOUR_FILES_A_COMMIT = """
from pipeline.__main__ import cli, main
from pipeline.shardset.storage import hub
hub.COMMIT_FILES = 4
cli.run(main)
"""


@pytest.fixture
def hub():
    with Hub() as serving:
        yield serving


@pytest.fixture
def copy(hub, tmp_path):
    environment = hub_environment(hub.url, tmp_path / "hf")
    environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_TOKEN": "test"}

    def run(source, target):
        command = [sys.executable, "-c", FOUR_FILES_A_COMMIT, "copy", source, target]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return Outcome(done.returncode, done.stdout + done.stderr)

    return run


@pytest.mark.slow
def test_a_set_goes_up_in_few_commits_with_the_listing_last_and_comes_back(site, hub, copy):
    hub.refusal = lambda nth: 503 if nth == 2 else None
    copy(site.url, f"{URL}/v1").succeeded("10 of its 10")
    assert list(map(len, hub.commits)) == [4, 4, 2, 2]
    assert hub.commits[-1] == ["v1/README.md", "v1/shardset.json"]
    copy(f"{URL}/v1", "back").succeeded()
    assert hashes_under("back") == hashes_under(site.folder)


@pytest.mark.slow
def test_after_the_rate_limit_it_sends_only_what_is_missing_or_damaged(mixed, hub, copy):
    hub.refusal = lambda nth: 429 if nth == 2 else None
    copy(mixed, URL).refused("Refused with 429", "again later")
    assert "shardset.json" not in hub.files
    hub.files[hub.commits[0][0]] = b"damaged"
    copy(mixed, URL).succeeded("7 of its 10")
    assert all(hub.files[str(name)] == (mixed / name).read_bytes() for name in hashes_under(mixed))
    copy(mixed, URL).succeeded("0 of its 10")
    assert (len(hub.commits), len(hub.uploads)) == (4, 5)
    assert not [name for name in hub.downloads if name.endswith(".tar")]


@pytest.mark.slow
def test_each_refusal_has_its_remedy_and_leaves_no_listing(mixed, sets, hub, copy):
    copy(mixed, "hf://datasets/team/other").refused("Create it first")
    hub.refusal = lambda nth: 403 if nth == 1 else None
    copy(mixed, URL).refused("a token that may write")
    hub.ignores = lambda path: path.endswith(".tar")
    copy(mixed, URL).refused(".gitignore")
    copy(sets / "held-out", URL).refused("not part of this set")
    assert "shardset.json" not in hub.files


@pytest.mark.slow
def test_a_member_costs_its_own_bytes(mixed, hub, tmp_path):
    hub.files |= {name: (mixed / name).read_bytes() for name in hashes_under(mixed)}
    script = (
        "from pipeline.shardset.reader import ShardSet\n"
        f"shard = next(ShardSet('{URL}').located[1].shards())\n"
        "print(len(shard.read(shard.entries[0], 'flow.jpg')))"
    )
    length = subprocess.check_output([sys.executable, "-c", script], env=hub_environment(hub.url, tmp_path))
    assert hub.ranges[-1] == int(length)


@pytest.mark.parametrize(
    ("sizes", "commits"), [([1] * 250, [100, 100, 50]), ([2 * COMMIT_BYTES, 1, 1, COMMIT_BYTES], [1, 2, 1])]
)
def test_a_commit_is_limited_in_files_and_in_bytes(sizes, commits):
    files = {str(at): File.model_construct(name="", size=size, sha256="") for at, size in enumerate(sizes)}
    assert list(map(len, commits_of(files))) == commits
