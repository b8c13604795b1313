"""The cache of remote shards, and training through it."""

import shutil
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from commands import SMALL_NETWORK, build_stills, finish, fit, pipeline, running, wait_for
from damage import repack
from datasets_on_disk import flip_a_byte, write_stills
from pipeline.shardset.storage import cache
from pipeline.shardset.storage.cache import Cache
from runs import assert_close_weights, same_weights
from stores import Site
from streams import read_everything, stream_of
from trainer.data.fetching import prefetch_shards


def bytes_in(folder):
    total = 0
    for path in Path(folder).glob("*.*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size * path.is_file()
    return total


@contextmanager
def never_above(most, folder):
    """Looks under the cache's own lock, or a file that replaces another could count beside it."""
    sizes, done = [], threading.Event()

    def watch():
        while not done.wait(0.005):
            with Cache.of(folder)._lock("room"):
                sizes.append(bytes_in(folder))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert 0 < max(sizes) <= most


def two_shards_of(site):
    return 2 * max(path.stat().st_size for path in site.folder.glob("*/*.tar"))


def test_each_shard_is_fetched_once_and_a_second_run_fetches_none(site, run):
    for out in ("first", "second"):
        assert "cache" not in fit(site.url, "--steps", 12, "--workers", 2, out=out).succeeded().text
        assert same_weights(out, run)
    assert len(site.tars()) == len(set(site.tars())) == 5
    assert bytes_in(".cache/flowshards") == sum(path.stat().st_size for path in site.folder.glob("*/*"))


def test_a_small_cache_gives_the_same_weights_without_fetching_a_shard_for_each_sample(site, run):
    size = two_shards_of(site)
    with never_above(size, "cache"):
        fit(site.url, "--steps", 12, "--cache-dir", "cache", "--cache-size", size / 1e9).succeeded(
            "--cache-size"
        )
    assert same_weights("run", run)
    assert site.bytes_asked() < 1.5 * sum(path.stat().st_size for path in site.folder.glob("*/*"))


@pytest.mark.slow
def test_two_ranks_of_two_workers_share_a_small_cache_on_a_server_without_ranges(site, torchrun):
    site.ranges, size = False, two_shards_of(site)
    site.fault = lambda name, nth: "cut" if nth % 3 == 1 else None
    training = ["--batch-size=4", "--steps=8", "--freeze-batch-norm"]
    caching = ["--workers=2", "--cache-dir=cache", f"--cache-size={size / 1e9}"]
    with never_above(size, "cache"), torchrun(site.url, *training, *caching) as dist:
        finish(dist).succeeded("2 processes")
    fit(site.folder, *training, out="alone").succeeded()
    assert_close_weights("run", "alone")
    assert len(site.tars()) > 10


@pytest.mark.slow
def test_a_run_killed_inside_a_download_leaves_no_process_and_goes_on(site, run):
    released = threading.Event()

    def stall(name, nth):
        if name.endswith(".tar"):
            released.wait()

    site.fault = stall
    training = ["--shards", site.url, *SMALL_NETWORK, "--steps=12", "--device=cpu", "--out=run"]
    with running("trainer.fit", *training) as killed:
        wait_for(killed, "*", lambda _: len(site.tars()) > 1)  # the second is the fetcher's
        killed.kill()
        finish(killed)  # returns when no process holds its output open
    released.set()
    fit(site.url, "--steps", 12).succeeded()
    assert same_weights("run", run)
    assert not list(Path(".cache").rglob("*.arriving"))


def test_loader_workers_read_s3_past_a_cache_that_holds_no_shard(sets, bucket, run):
    pipeline("copy", sets / "mixed", bucket).succeeded()
    fit(bucket, "--steps", 12, "--workers", 2, "--cache-size", 1e-5).succeeded()
    assert same_weights("run", run)


def test_a_shard_larger_than_the_cache_is_refused_where_it_cannot_be_read_in_parts(site):
    site.ranges = False
    fit(site.url, "--cache-size", 1e-5).refused("Raise --cache-size")


def test_a_run_starts_on_the_first_shards_and_the_next_come_before_it_asks(tmp_path):
    build_stills(write_stills(tmp_path / "many", 40), "--shard-size", 4).succeeded()
    with Site(tmp_path / "set") as site:
        stream = stream_of(site.url, cache=Cache.of(), window=2, batch_size=4)

        def shards_of(steps):
            places = (stream.order[position] for position in range(4 * steps.start, 4 * steps.stop))
            return {f"stills/{stream.located[0].part.shards[place.shard].tar.name}" for place in places}

        def fetched_in_time(expected):
            deadline = time.monotonic() + 60
            while set(site.tars()) != expected and time.monotonic() < deadline:
                time.sleep(0.01)
            return set(site.tars())

        with prefetch_shards(stream, range(10)) as followed:
            assert fetched_in_time(first_window := shards_of(range(2))) == first_window
            next(iter(followed([stream.batch(0, range(4))])))
            assert fetched_in_time(two_windows := shards_of(range(3))) == two_windows
        assert (len(first_window), len(two_windows), len(site.tars())) == (2, 4, 4)


def test_idle_shards_make_way_and_other_files_stay(site, monkeypatch):
    monkeypatch.setattr(cache, "IN_USE_SECONDS", -1)
    Path("cache").mkdir()
    Path("cache/notes").write_bytes(bytes(10**6))
    Path(f"cache/{'0' * 64}.arriving").write_bytes(bytes(size := two_shards_of(site)))  # of a killed run
    assert read_everything(site.url, Cache.of("cache", size / 1e9)) == read_everything(site.folder)
    assert len(site.tars()) == 5
    assert bytes_in("cache") <= size
    assert Path("cache/notes").exists()


def test_a_shard_that_rots_in_the_cache_is_fetched_again(site):
    expected = read_everything(site.url, Cache.of("cache"))
    for path in Path("cache").glob("*.shard"):
        flip_a_byte(path, min(600, path.stat().st_size - 1))
    assert read_everything(site.url, Cache.of("cache")) == expected
    assert len(site.tars()) == 10


def test_two_teams_sets_with_equal_file_names_do_not_collide(site, tmp_path):
    theirs = shutil.copytree(site.folder, tmp_path / "theirs")
    repack(theirs, lambda members: members.update({"image.jpg": members["flow.jpg"]}))
    with Site(theirs) as their_site:
        for each in (site, their_site, site):
            assert read_everything(each.url, Cache.of()) == read_everything(each.folder)
        pipeline("mix", site.url, their_site.url, "--out", "both").succeeded()
    assert read_everything(theirs) != read_everything(site.folder)
    assert read_everything("both") == read_everything(site.folder) + read_everything(theirs)
