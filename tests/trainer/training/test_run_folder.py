"""A run replaces only what it wrote."""

import shutil
from pathlib import Path

import pytest

from commands import fit
from datasets_on_disk import flip_a_byte, hashes_under
from runs import log_of, step_of
from trainer.training.learner import Learner
from vits import save_vit


@pytest.fixture(scope="module")
def validated(sets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("validated")
    fit(sets / "mixed", "--val-shards", sets / "held-out", out=folder).succeeded()
    return folder


@pytest.fixture
def go_on(sets):
    return lambda *options: fit(sets / "mixed", "--val-shards", sets / "held-out", "--steps", 3, *options)


def copy_of(run, *, record):
    """Earlier releases kept no record, and `cp run/*` leaves it behind."""
    return Path(shutil.copytree(run, "run", ignore=None if record else shutil.ignore_patterns(".*")))


def visible():
    return {name: sha256 for name, sha256 in hashes_under("run").items() if not name.startswith(".")}


@pytest.mark.parametrize("record", [True, False])
@pytest.mark.parametrize("name", ["config.json", "recipe.toml", "log.jsonl", "best.safetensors"])
def test_an_edited_or_linked_file_is_refused_before_any_step(name, record, validated, go_on):
    file = copy_of(validated, record=record) / name
    original = file.rename(name)
    file.symlink_to(original.absolute())
    go_on().refused(name, "in the way")
    file.unlink()
    file.write_bytes(original.read_bytes() + b"# my note\n")
    before = visible()
    go_on().refused(name, "in the way")
    assert visible() == before
    file.unlink()
    go_on().succeeded("resumed at step 2")


def test_changed_weights_and_another_runs_are_kept(validated, go_on, sets):
    weights = copy_of(validated, record=True) / "model.safetensors"
    flip_a_byte(weights, weights.stat().st_size - 9)
    go_on().refused("model.safetensors", "in the way")
    Path("run/.flowshards").unlink()
    fit(sets / "mixed", "--seed", 1, out="other").succeeded()
    shutil.copy("other/model.safetensors", weights)
    go_on().refused("model.safetensors", "in the way")


def test_a_run_with_no_record_goes_on_and_leaves_other_files(validated, go_on):
    run = copy_of(validated, record=False)
    mine = [run / name for name in ("notes.txt", "events.out.tfevents.mine")]
    for file in mine:
        file.write_text("mine")
    with Path("run/log.jsonl").open("a") as log:
        log.write('{"step": 10, "loss": 1.0}\n{"ste')  # as a kill leaves it
    go_on().succeeded("resumed at step 2")
    go_on("--steps", 4).succeeded("resumed at step 3")
    assert [line["step"] for line in log_of("run")] == [2, 2, 3, 3, 4, 4]
    assert [file.read_text() for file in mine] == ["mine"] * 2


def test_a_file_that_appears_in_training_is_kept_and_so_is_the_step(sets, monkeypatch):
    learn = Learner.train_step
    with monkeypatch.context() as patch:
        patch.setattr(
            Learner, "train_step", lambda *given: Path("run/config.json").write_text("mine") and learn(*given)
        )
        fit(sets / "mixed").refused("config.json", "in the way")
    assert Path("run/config.json").rename("mine").read_text() == "mine"
    fit(sets / "mixed").succeeded("resumed at step 2")


def test_a_runs_own_recipe_resumes_it_and_is_not_rewritten(validated, go_on):
    recipe = copy_of(validated, record=True) / "recipe.toml"
    go_on("--recipe", recipe).refused("rewrite its input")
    recipe.write_text(edited := recipe.read_text().replace("\nsteps = 2", "\nsteps = 3  # more"))
    go_on("--recipe", recipe).succeeded()
    assert (step_of("run"), recipe.read_text()) == (3, edited)


def test_no_input_may_lie_in_the_run(sets):
    save_vit("run/.vit")
    fit(sets / "mixed", "--vit", "run/.vit").refused("holds the input")
