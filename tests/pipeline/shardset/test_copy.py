import shutil
import signal
import threading
from pathlib import Path

import boto3
import pytest

from commands import pipeline, running, wait_for
from damage import DAMAGE
from datasets_on_disk import hashes_under, truncate


@pytest.fixture
def objects(bucket):
    """The bucket, as Amazon's own client sees it."""
    return boto3.resource("s3").Bucket(bucket.removeprefix("s3://"))


def contents_of(objects):
    return {each.key: each.get()["Body"].read() for each in objects.objects.all()}


def test_a_set_goes_to_s3_and_back_byte_for_byte(mixed, bucket, objects):
    with (mixed / "README.md").open("a") as card:
        card.write("Ask us before you pass this on.\n")
    pipeline("copy", mixed, f"{bucket}/team/mixed").succeeded("10 of its 10")
    assert contents_of(objects) == {
        f"team/mixed/{name}": (mixed / name).read_bytes() for name in hashes_under(mixed)
    }
    pipeline("copy", f"{bucket}/team/mixed", f"{bucket}/team/mixed-2").succeeded()
    pipeline("copy", f"{bucket}/team/mixed-2", "back").succeeded()
    assert hashes_under("back") == hashes_under(mixed)
    pipeline("copy", mixed, f"{bucket}/team/mixed").succeeded("0 of its 10")


def test_any_fsspec_store_will_do(mixed, tmp_path):
    pipeline("copy", mixed, url := f"memory://{tmp_path.name}").succeeded()
    pipeline("copy", url, "back").succeeded()
    assert hashes_under("back") == hashes_under(mixed)
    pipeline("verify", f"zip://::file://{shutil.make_archive('set', 'zip', mixed)}").succeeded()


def test_an_upload_that_failed_has_no_listing_and_goes_on(site, bucket, objects):
    site.fault = lambda name, nth: 500 if name.startswith("stills/00002") else None
    pipeline("copy", site.url, bucket).refused("stills/00002")
    assert len(contents_of(objects)) == 8
    pipeline("inspect", bucket).refused("not a complete shard set")
    site.fault, site.requests = lambda name, nth: None, []
    pipeline("copy", site.url, bucket).succeeded("2 of its 10")
    assert len(site.tars()) == 1
    pipeline("verify", bucket).succeeded()


@pytest.mark.slow
def test_a_killed_download_goes_on_and_keeps_a_second_copy_out_meanwhile(site):
    released = threading.Event()

    def stall(name, nth):
        if name.startswith("stills/00002"):
            released.wait()

    site.fault = stall
    with running("pipeline", "copy", site.url, "fetched") as copy:
        wait_for(copy, "fetched", lambda folder: len(list(folder.glob("[!.]*/*"))) == 8)
        pipeline("copy", site.folder, "fetched").refused("Another command")
        copy.send_signal(signal.SIGKILL)
    released.set()
    assert not Path("fetched/shardset.json").exists()
    pipeline("copy", site.url, "fetched").succeeded("2 of its 10")
    assert hashes_under("fetched") == hashes_under(site.folder)


@pytest.mark.parametrize("how", DAMAGE)
def test_damage_is_not_passed_on_and_copying_again_mends_it(how, sets, mixed):
    path = DAMAGE[how](mixed)
    pipeline("copy", mixed, "onward").refused(path.name)
    assert not Path("onward/shardset.json").exists()
    truncate(mixed / "shardset.json")
    pipeline("copy", sets / "mixed", mixed).succeeded("1 of its 10")
    assert hashes_under(mixed) == hashes_under(sets / "mixed")


def test_copying_again_mends_a_store(mixed, bucket, objects):
    pipeline("copy", mixed, bucket).succeeded()
    tar = next(mixed.glob("videos/*.tar"))
    objects.put_object(Key=f"videos/{tar.name}", Body=bytes(tar.stat().st_size))
    pipeline("verify", bucket).refused(tar.name)
    pipeline("copy", mixed, bucket).succeeded("1 of its 10")
    pipeline("verify", bucket).succeeded()


def test_a_place_that_holds_something_else_is_left_alone(sets, mixed, bucket, objects):
    pipeline("copy", sets / "stills", bucket).succeeded()
    before = contents_of(objects)
    pipeline("copy", mixed, bucket).refused("another shardset.json")
    pipeline("copy", sets / "videos", bucket).refused("not part of this set")
    assert contents_of(objects) == before
    Path("project").mkdir()
    Path("project/README.md").write_text("Mine")
    pipeline("copy", mixed, "project").refused("README.md")
    assert [path.name for path in Path("project").iterdir()] == ["README.md"]


def test_a_bucket_is_never_created(mixed, bucket):
    pipeline("copy", mixed, f"{bucket}-typo/set").refused("no bucket")


def test_a_card_that_links_to_a_private_file_is_written_anew(sets, mixed, tmp_path):
    (tmp_path / "private").write_text("My keys")
    (mixed / "README.md").unlink()
    (mixed / "README.md").symlink_to(tmp_path / "private")
    pipeline("copy", mixed, "public").succeeded()
    assert hashes_under("public") == hashes_under(sets / "mixed")
