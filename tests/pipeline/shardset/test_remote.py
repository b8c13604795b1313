"""Reading a set at a URL, from servers that fail in passing and for good."""

from pathlib import Path
from urllib.parse import quote

import pytest

from commands import SMALL_NETWORK, evaluate, fit, in_process, pipeline
from damage import DAMAGE
from datasets_on_disk import hashes_under
from pipeline.shardset.errors import ShardSetError
from pipeline.shardset.storage.cache import Cache
from stores import free_port
from streams import read_everything

each_cache = pytest.mark.parametrize("gigabytes", [1, 1e-9], ids=["whole shards", "single members"])


@each_cache
@pytest.mark.parametrize("fault", ["cut", "cut with no length", "hang up", "flip", 503, 429])
def test_passing_faults_change_no_byte(fault, gigabytes, site):
    site.fault = lambda name, nth: fault if nth % 2 and name != "shardset.json" else None
    assert read_everything(site.url, Cache.of("cache", gigabytes)) == read_everything(site.folder)


def test_a_server_that_drops_every_connection_still_delivers(site):
    site.fault = lambda name, nth: "cut after 2 kB"
    assert read_everything(site.url, Cache.of()) == read_everything(site.folder)
    assert len(site.tars()) > 100


def test_a_cut_transfer_starts_again_on_a_server_without_ranges(site):
    site.ranges, site.fault = False, lambda name, nth: "cut" if nth < 3 else None
    assert read_everything(site.url, Cache.of()) == read_everything(site.folder)


@pytest.mark.parametrize("fault", ["cut", "cut with no length", "endless", "flip", 500, 403])
def test_a_lasting_fault_names_the_shard_and_leaves_none_of_it(fault, site):
    tar = next(site.folder.glob("videos/00000-*.tar"))
    site.ranges, site.fault = False, lambda name, nth: fault if name.endswith(tar.name) else None
    pipeline("verify", site.url).refused(f"{site.url}/videos/{tar.name}", "1 of 5")
    fit(site.url, "--steps", 12, "--cache-dir", "cache").refused(f"{site.url}/videos/{tar.name}")
    assert not list(Path("cache").glob(f"{tar.stem[-16:]}*.shard"))


@each_cache
@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_shard_on_the_server_is_named(how, gigabytes, site):
    path = DAMAGE[how](site.folder)
    with pytest.raises(ShardSetError, match=f"{site.url}/stills/{path.name}"):
        read_everything(site.url, Cache.of("cache", gigabytes))


def test_every_reader_takes_a_url(site, run, bucket):
    pipeline("copy", site.url, f"{bucket}/mixed").succeeded()
    for number, location in enumerate([site.folder, site.folder.as_uri(), f"{site.url}/", f"{bucket}/mixed"]):
        out = Path(f"out{number}")
        pipeline("verify", location).succeeded("5 shards, 22 samples")
        pipeline("export", location, "--out", out / "export").succeeded()
        evaluate(
            "--checkpoint", run, "--shards", location, "--allow-overlap", "--out", out / "masks"
        ).succeeded()
        assert hashes_under(out) == hashes_under("out0")


def test_a_wrong_address_is_explained(site, bucket):
    pipeline("inspect", f"{site.url}/nothing").refused("not a complete shard set")
    pipeline("inspect", f"{bucket}/nothing").refused("not a complete shard set")
    pipeline("inspect", f"http://127.0.0.1:{free_port()}/set").refused(
        "Connection refused", "Check the address"
    )
    pipeline("inspect", "nosuch://set").refused("nosuch", "Check the address")
    pipeline("inspect", "http://[127.0.0.1/set").refused("not a valid URL")
    pipeline("export", site.url, "--out", f"{bucket}/out").refused("local path")


SECRET = "s3cr3t/p@ss"


def assert_no_secret(*outcomes):
    written = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    names = [str(path).encode() for path in Path().rglob("*")]
    for data in [*written, *names, *(outcome.text.encode() for outcome in outcomes)]:
        assert b"s3cr3t" not in data


@pytest.mark.parametrize("where", ["login", "query", "s3"])
def test_credentials_in_a_url_work_and_reach_no_log_listing_or_checkpoint(where, site, sets, bucket):
    if where == "login":
        site.login = f"me:{SECRET}"
        url = site.url.replace("://", f"://me:{quote(SECRET, safe='')}@")
    elif where == "query":
        site.query = "sig=s3cr3t&v=1"
        url = f"{site.url}?{site.query}"
    else:
        url = f"{bucket}/mixed".replace("://", f"://me:{quote(SECRET, safe='')}@")
        assert_no_secret(pipeline("copy", site.folder, url).succeeded())
    assert_no_secret(
        in_process(
            "trainer.fit",
            "--shards",
            url,
            *SMALL_NETWORK,
            "--steps=1",
            "--val-shards",
            url,
            "--allow-overlap",
        ).succeeded("runs/depthflow-mixed"),
        evaluate("--checkpoint", "runs/depthflow-mixed", "--shards", url).refused("trained on"),
        pipeline("inspect", url, "--html", "page.html").succeeded(),
        pipeline("verify", url).succeeded(),
        pipeline("copy", url, "fetched").succeeded(),
        pipeline("mix", url, sets / "held-out", "--out", "mix").succeeded(),
    )


def test_credentials_reach_no_error_message(site):
    url = site.url.replace("://", "://me:s3cr3t@") + "?sig=s3cr3t"
    refusals = [
        pipeline("verify", url).refused("HTTP 401", "credentials"),
        pipeline("verify", url.replace(str(site.server_port), str(free_port()))).refused("refused"),
        pipeline("verify", url.replace(str(site.server_port), "port")).refused(),
        pipeline("verify", url.replace("http", "nosuch")).refused(),
        pipeline("verify", url.replace("s3cr3t@", f"{SECRET}@")).refused("%2F"),
        pipeline("verify", url.replace("s3cr3t@", "1234/s3cr3t@")).refused("%2F"),
        pipeline("verify", "set", url).refused("unexpected extra argument"),
        pipeline("copy", site.folder, url).refused("can only be read"),
        pipeline("mix", "a", "b", "--out", url).refused("local path"),
    ]
    site.login, site.query = "me:s3cr3t", "sig=s3cr3t"
    site.fault = lambda name, nth: "hang up" if name.endswith(".tar") else None
    assert_no_secret(*refusals, fit(url).refused(".tar"))
