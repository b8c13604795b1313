"""Two machines whose names resolve to loopback: network namespaces, joined by a cable of their own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

RANK = """
import click, torch
from pipeline.common import cli
from trainer.runtime.distributed import Distributed
@click.command()
def main():
    dist = Distributed.from_environment()
    with dist.connected(torch.device("cpu")):
        print("ranks", dist.all_gather(dist.rank))
cli.run(main)
"""
CABLE = """
set -e
hostname localhost
ip link set lo up
unshare --net sleep 60 >/dev/null 2>&1 &
far=$!
trap 'kill $far' EXIT
sleep 0.5
ip link add name near type veth peer name far netns $far
ip address add 192.0.2.1/24 dev near
ip link set dev near up
there="nsenter --target $far --net"
$there sh -c 'ip link set lo up && ip address add 192.0.2.2/24 dev far && ip link set dev far up'
export WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 LOCAL_RANK=0 MASTER_PORT=29500
unset GLOO_SOCKET_IFNAME
"""


def on_two_machines(commands):
    script = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-c", CABLE + commands]
    return subprocess.run(script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.fixture
def rank():
    if not shutil.which("unshare") or on_two_machines("").returncode:
        pytest.skip("needs network namespaces")
    Path("rank.py").write_text(RANK)
    return f"timeout 50 {sys.executable} rank.py"


def test_they_connect_by_the_route_to_the_master(rank):
    done = on_two_machines(f"export MASTER_ADDR=192.0.2.1; RANK=1 $there {rank} & RANK=0 {rank}; wait $!")
    assert done.stdout.count("ranks [0, 1]") == 2, done.stdout


@pytest.mark.parametrize(
    "setting", ["MASTER_ADDR=127.0.1.1", "MASTER_ADDR=192.0.2.1 GLOO_SOCKET_IFNAME=slip"]
)
def test_otherwise_the_variable_to_set_is_named(setting, rank):
    done = on_two_machines(f"export {setting}; RANK=1 $there {rank} & RANK=0 {rank} || wait $!")
    assert done.stdout.count("set GLOO_SOCKET_IFNAME") == 2 and "Traceback" not in done.stdout, done.stdout
