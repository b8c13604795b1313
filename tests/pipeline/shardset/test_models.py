"""Publishing a model, its card, and taking it from a URL."""

import json
import lzma
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from commands import fit, in_process, pipeline
from datasets_on_disk import edit_listing, flip_a_byte, hashes_under, sliding, truncate
from hub_server import Hub
from pipeline.common.errors import UserError
from pipeline.shardset import models
from pipeline.shardset.models import weights_file
from pipeline.shardset.storage.cache import Cache
from runs import log_of, same_weights
from servers import hub_environment
from stores import Site
from trainer.checkpoints.checkpoint import load_checkpoint, read_config
from trainer.inference import Segmenter
from vits import save_vit

FILES = {"model.safetensors", "model.json", "README.md"}


@pytest.fixture
def published(run, site):
    """The run, published at `url`. `site` is there so that retries do not wait."""
    pipeline("copy", run, "published").succeeded()
    with Site(Path("published")) as serving:
        yield serving


def downloads(site):
    return [name for name, _ in site.requests].count("model.safetensors")


def forget_downloads():
    models._downloads.cache_clear()  # as a new process would


def test_a_run_is_published_with_its_card_and_nothing_of_its_machine(mixed, sets, tmp_path):
    edit_listing(mixed, lambda listing: listing["parts"][1]["origin"].update(credit="Ann <b>", terms="CC0"))
    pipeline("select", mixed, "--match", "*", "--match", "l[o]ng", "--out", "data").succeeded()
    save_vit("secret-project/vit")
    fit("data", "--vit", "secret-project/vit", "--val-shards", sets / "held-out").succeeded()
    with safe_open("run/model.safetensors", "pt") as stored:
        metadata = stored.metadata() | {"saved by": str(tmp_path)}
    save_file(load_file("run/model.safetensors"), "run/model.safetensors", metadata)
    pipeline("copy", tmp_path / "run", tmp_path / "public").succeeded()
    assert set(hashes_under("public")) == FILES and same_weights("run", "public")
    for private in ("secret-project", tmp_path.name, "l[o]ng"):
        assert not any(private.encode() in Path("public", name).read_bytes() for name in FILES)
    assert read_config(Path("public/model.safetensors")).trained_on[0].images
    load_checkpoint("public")

    score = f"{log_of('run')[-1]['val_J_mean']:.4f}"
    facts = [
        "backbone test",
        "CC0",
        "Credit",
        "12 stills",
        "flow by dis",
        score,
        "flowshards predict --checkpoint",
    ]
    assert all(fact in Path("public/README.md").read_text() for fact in [*facts, r"Ann \<b\>"])
    for location in ("run", "run/best.safetensors", "public"):
        pipeline("inspect", location).succeeded(*facts, f"--checkpoint {location} ")


def test_a_released_checkpoint_is_published_whole():
    frozen = Path(__file__).parents[2] / "released/checkpoint-1-tsanet-lcnet_035.safetensors.xz"
    Path("old.safetensors").write_bytes(lzma.decompress(frozen.read_bytes()))
    pipeline("copy", "old.safetensors", "public").succeeded()
    assert load_checkpoint("public")[1] == load_checkpoint("old.safetensors")[1]


def test_only_a_whole_checkpoint_is_published(run):
    shutil.copy(run / "resume.safetensors", "renamed.safetensors")
    pipeline("copy", "renamed.safetensors", "public").refused("resume file")
    truncate(shutil.copy(run / "model.safetensors", Path("cut.safetensors")))
    for file in ("cut.safetensors", run / "log.jsonl"):
        pipeline("copy", file, "public").refused("damaged")
    assert not Path("public").exists()


def test_no_other_model_is_replaced(run):
    pipeline("copy", run, "public").succeeded()
    Path("mine").mkdir()
    Path("mine/model.safetensors").write_text("mine")
    shutil.copytree(run, "run")
    before = hashes_under(".")
    pipeline("copy", run, "public").succeeded()
    pipeline("copy", run, "mine").refused("another model.safetensors")
    pipeline("copy", "run", "run").refused("not part of this model")
    assert hashes_under(".") == before


def test_a_url_is_fetched_once_and_a_spoilt_cache_is_mended(published):
    published.login, published.query = "me:s3cr3t", "sig=s3cr3t"
    url = published.url.replace("://", "://me:s3cr3t@")
    expected = Path("published/model.safetensors").read_bytes()
    for address in (f"{url}?sig=s3cr3t", f"{url}/model.safetensors?sig=s3cr3t"):
        forget_downloads()
        assert weights_file(address, Cache.of("cache")).read_bytes() == expected
        assert "s3cr3t" not in pipeline("inspect", address).succeeded(published.url, "flow by dis").text
    assert downloads(published) == 1
    flip_a_byte(next(Path("cache").glob("*.shard")), 5000)
    for cache in (Cache.of("cache"), Cache.of("tiny", 1e-9)):
        forget_downloads()
        assert weights_file(address, cache).read_bytes() == expected


def test_other_bytes_are_refused_from_a_url_and_a_folder(published):
    forget_downloads()
    flip_a_byte(Path("published/model.safetensors"), -1)
    for location in (published.url, "published"):
        with pytest.raises(UserError, match=r"model\.safetensors is damaged: it does not match its SHA-256"):
            load_checkpoint(location)
        pipeline("copy", location, "onward").refused("SHA-256")
    Path("published/model.json").unlink()
    with pytest.raises(UserError, match=r"not a published model.*flowshards copy"):
        load_checkpoint(published.url)
    pipeline("inspect", published.url).refused("flowshards copy RUN")


@pytest.mark.parametrize(
    "command",
    [
        "evaluate --shards {sets}/held-out --device cpu",
        "predict {sets}/other/images/two --device cpu",
        pytest.param("compare {sets}/stills {sets}/videos --samples 4 --device cpu", marks=pytest.mark.slow),
        pytest.param("onnx", marks=pytest.mark.slow),
    ],
    ids=lambda command: command.split()[0],
)
def test_every_command_takes_a_url_through_its_cache(command, published, sets):
    forget_downloads()
    words = [word.format(sets=sets) for word in command.split()]
    in_process(
        "trainer.cli", *words, "--checkpoint", published.url, "--cache-dir=cache", "--out=out"
    ).succeeded()
    assert Path("out").exists() and len(list(Path("cache").glob("*.shard"))) == downloads(published) == 1


def test_the_segmenter_gives_the_runs_masks_from_a_url(published, run):
    far, near = (
        [each.low_res_logits for each in Segmenter(location, device="cpu").video(sliding(0, 2))]
        for location in (published.url, run.as_uri())
    )
    np.testing.assert_array_equal(far, near)


def test_training_goes_on_from_a_url_as_from_the_folder(published, sets):
    fit(sets / "stills", "--init", published.url, out="far").succeeded()
    fit(sets / "stills", "--init", "published", out="near").succeeded()
    assert same_weights("far", "near")


def test_a_server_that_forbids_missing_files_still_shows_its_model(published):
    Path("published/shardset.json").touch()
    published.fault = lambda name, nth: 403 if name == "shardset.json" else None
    pipeline("inspect", published.url).succeeded("Architecture")


def test_a_card_gives_its_own_address_unless_it_was_edited(run, bucket):
    pipeline("copy", run, f"{bucket}/model").succeeded()
    pipeline("copy", f"{bucket}/model", "fetched").succeeded()
    assert same_weights(run, "fetched") and "--checkpoint . " in Path("fetched/README.md").read_text()
    Path("fetched/README.md").write_text("Ours")
    pipeline("copy", "fetched", "onward").succeeded()
    assert hashes_under("onward") == hashes_under("fetched")


@pytest.mark.slow
def test_a_model_goes_to_the_hub_and_back_with_no_torch(run, tmp_path):
    with Hub("team/model") as hub:
        environment = hub_environment(hub.url, tmp_path / "hf")
        environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_TOKEN": "test"}
        for arguments in ([run, "hf://team/model"], ["hf://team/model", "back"]):
            command = [sys.executable, "-X", "importtime", "-m", "pipeline", "copy", *arguments]
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert done.returncode == 0 and " torch\n" not in done.stderr, done.stderr[-500:]
        fetch = (
            "import pipeline.shardset.models as m; print(m.weights_file('hf://team/model').stat().st_size)"
        )
        size = subprocess.check_output([sys.executable, "-c", fetch], env=environment)
    assert int(size) == len(hub.files["model.safetensors"])
    assert hub.commits == [["model.safetensors"], ["README.md", "model.json"]]
    assert b"--checkpoint hf://team/model " in hub.files["README.md"]
    assert json.loads(hub.files["model.json"])["weights"]["sha256"] in hub.blobs
    assert same_weights(run, "back")
