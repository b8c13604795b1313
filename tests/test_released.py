"""What earlier releases wrote must open whole."""

import lzma
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file

from commands import evaluate, fit, in_process, pipeline
from datasets_on_disk import samples_of
from freeze_checkpoint import logits_of
from pipeline.shardset.reader import ShardSet

RELEASED = Path(__file__).parent / "released"


def each(name, pattern):
    return pytest.mark.parametrize(name, sorted(RELEASED.glob(pattern)), ids=lambda path: path.name)


@each("folder", "set-*")
def test_a_released_set_gives_every_member_that_tar_sees(folder):
    shard_set, expected = ShardSet(folder), samples_of(folder)
    pipeline("verify", folder).succeeded()
    for part in shard_set.located:
        for shard in part.shards():
            for entry in shard.entries:
                members = {name: shard.read(entry, name) for name in entry.members}
                info = shard.info(entry)
                assert members | {"json": info.model_dump()} == expected.pop(info.source)
    assert not expected


@each("folder", "set-*")
def test_a_released_set_mixes_with_a_new_one_and_trains(folder, sets):
    pipeline("mix", folder, sets / "stills", "--out", "both").succeeded()
    fit("both", "--still-flow", "fresh", "--steps", 8).succeeded()


@each("frozen", "checkpoint-*.xz")
def test_a_released_checkpoint_gives_its_logits_and_knows_its_training_data(frozen, sets):
    Path("model.safetensors").write_bytes(lzma.decompress(frozen.read_bytes()))
    expected = np.loadtxt(frozen.with_suffix(".logits")).reshape(2, 8, 8)
    np.testing.assert_allclose(
        logits_of("model.safetensors"), expected, atol=0.01 * expected.std((1, 2)).min()
    )
    evaluate("--checkpoint", ".", "--shards", sets / "held-out").succeeded("J&F", "may be missed")
    evaluate("--checkpoint", ".", "--shards", RELEASED / "set-1").refused("trained on")
    in_process(
        "trainer.fit", "--shards", sets / "stills", "--init", ".", "--size=64", "--steps=1", "--batch-size=2"
    ).succeeded()


@each("frozen", "resume-*.xz")
def test_a_released_run_goes_on_with_its_optimisers_state(frozen):
    Path("run").mkdir()
    Path("run/resume.safetensors").write_bytes(lzma.decompress(frozen.read_bytes()))
    fit(RELEASED / "set-1", "--model=tsanet", "--backbone=lcnet_035", "--steps=3").succeeded(
        "resumed at step 2"
    )
    state = load_file("run/resume.safetensors")
    assert {tensor.item() for name, tensor in state.items() if name.startswith("adam.step/")} == {3}
