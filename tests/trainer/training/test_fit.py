import json
import os
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from commands import SMALL_NETWORK, evaluate, fit, in_process, own_folders, pipeline, spawn
from datasets_on_disk import flip_a_byte
from runs import log_of, same_weights, weights_of
from servers import as_repository, hub_environment, serve
from trainer.training.optimiser import MovingAverage


def test_a_run_leaves_a_log_curves_and_pictures(run):
    log = log_of(run)
    assert [line["step"] for line in log] == [10, 12]
    board = EventAccumulator(str(run)).Reload()
    assert [point.value for point in board.Scalars("train/loss")] == pytest.approx(
        [line["loss"] for line in log]
    )
    picture = board.Images("train/image_flow_truth_prediction")[-1]
    assert (picture.step, picture.width, picture.height) == (12, 4 * 64, 2 * 64)


def test_a_seed_decides_the_weights_and_workers_do_not(sets):
    for out, options in (("first", []), ("again", ["--workers", 2]), ("other", ["--seed", 1])):
        fit(sets / "mixed", "--backbone", "mit-b0", *options, out=out).succeeded()
    assert same_weights("first", "again")
    assert not same_weights("first", "other")


def test_several_sets_train_as_their_mix_does(sets):
    fit(sets / "mixed", out="mix").succeeded()
    fit(sets / "videos", "--shards", sets / "stills", "--weights", "1:3", out="two").succeeded()
    assert same_weights("mix", "two")


def test_the_average_follows_weights_and_buffers_with_a_decay_that_warms_up():
    layer = torch.nn.BatchNorm1d(1)
    average, expected = MovingAverage(layer, decay=0.6), 1.0
    for step in range(1, 30):
        layer.weight.data.fill_(step)
        layer.running_var.fill_(step)
        average.update(step)
        decay = min(0.6, step / (step + 9))
        expected = decay * expected + (1 - decay) * step
    assert [average.tensors[name].item() for name in ("weight", "running_var")] == pytest.approx(
        [expected] * 2
    )


def test_the_checkpoint_is_the_average_unless_that_is_turned_off(sets):
    for out, steps, options in (("a1", 1, []), ("a2", 2, []), ("raw2", 2, ["--no-average"])):
        fit(sets / "mixed", "--lr", 0.01, "--steps", steps, *options, out=out).succeeded()
    a1, a2, raw2 = (weights_of(out)["decoder.predict.weight"] for out in ("a1", "a2", "raw2"))
    torch.testing.assert_close(a2, 2 / 11 * a1 + 9 / 11 * raw2)
    assert not torch.allclose(a2, raw2)


def test_a_folder_of_other_files_is_never_overwritten(sets):
    Path("notes").mkdir()
    Path("notes/log.jsonl").write_text("mine")
    fit(sets / "mixed", out="notes").refused("not ours")


def test_a_diverged_run_saves_nothing_and_its_folder_can_be_used_again(sets):
    fit(sets / "mixed", "--lr", 1e30, "--steps", 10).refused("not finite", "--lr")
    assert not Path("run/model.safetensors").exists()
    fit(sets / "mixed").succeeded()


@pytest.mark.parametrize("workers", [0, 2])
def test_damaged_bytes_stop_the_run_and_name_their_shard(workers, mixed):
    shard = next(mixed.glob("stills/00001-*.tar"))
    (entry, *_) = json.loads(next(mixed.glob("stills/00001-*.json")).read_text())["samples"]
    flip_a_byte(shard, entry["members"]["image.jpg"][0] + 900)
    fit(mixed, "--steps", 10, "--workers", workers).refused(shard.name, "damaged")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--backbone", "resnet81"], "Unknown backbone"),
        (["--model", "unet"], "depthflow"),
        (["--device", "cuda:99"], "no cuda:99 device"),
        (["--lr", "-1"], "lr: input should be greater than 0"),
        (["--recipe", "absent.toml"], "no recipe absent.toml"),
        (["--shards", "nowhere"], "no folder nowhere"),
        (["--shards", "."], "not a complete shard set"),
        (["--weights", "1:3"], "each set: 1, not 2"),
        (["--size", 32], "x>=64"),
    ],
)
def test_a_mistake_is_explained_and_saves_nothing(options, message, sets):
    fit(sets / "mixed", *options).refused(message)
    assert not Path("run/model.safetensors").exists()


def test_fresh_flow_needs_depth(stills):
    pipeline(*own_folders("stills", stills), "--flow-from", stills / "images").succeeded()
    fit("shards/stills", "--still-flow", "fresh").refused("holds none", "--still-flow stored")


def test_the_run_is_named_after_the_model_and_the_set(sets):
    in_process("trainer.fit", "--shards", sets / "mixed", *SMALL_NETWORK, "--steps", 1).succeeded()
    assert Path("runs/depthflow-mixed/model.safetensors").is_file()


@pytest.mark.slow
def test_a_run_that_scores_nothing_imports_no_scoring_or_other_backbones(sets):
    command = ["trainer.fit", "--shards", sets / "mixed", *SMALL_NETWORK, "--steps", 1]
    imported = spawn(*command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).succeeded().text.split()
    assert "timm" in imported
    assert not {"trainer.scores", "trainer.inference", "transformers", "cv2", "sklearn"} & set(imported)


@pytest.mark.slow
def test_the_papers_network_trains_from_the_hubs_weights_and_loads_without_them(sets, tmp_path):
    from transformers import SegformerConfig, SegformerForImageClassification

    config = SegformerConfig(hidden_sizes=[64, 128, 320, 512], depths=[3, 4, 6, 3])
    SegformerForImageClassification(config).save_pretrained("mit")
    published = weights_of("mit")
    torch.save(published, "mit/pytorch_model.bin")  # the only form in which the hub may have it
    files = as_repository("nvidia/mit-b2", Path("mit"))
    del files["/nvidia/mit-b2/resolve/main/model.safetensors"]
    command = ["trainer.fit", "--shards", sets / "mixed", "--steps", 1, "--batch-size", 1, "--out", "run"]

    with serve({}) as (address, _):
        refusal = spawn(*command, env=hub_environment(address, tmp_path / "empty cache"))
    refusal.refused("nvidia/mit-b2", "--backbone-weights", "--no-pretrained")
    with serve(files) as (address, _):
        spawn(*command, env=hub_environment(address, tmp_path / "cache")).succeeded("size 512")

    trained = weights_of("run")
    for name, tensor in published.items():
        if name.startswith("segformer."):
            ours = trained[name.replace("segformer.", "flow_encoder.backbone.")]
            torch.testing.assert_close(ours, tensor, rtol=0, atol=2e-5)
    evaluate("--checkpoint", "run", "--shards", sets / "held-out").succeeded("J&F")
