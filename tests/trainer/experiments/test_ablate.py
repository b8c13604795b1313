"""`python -m trainer.ablate`: its lists, its real runs, and its table and curves."""

import json
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from commands import SMALL_NETWORK, evaluate, finish, fit, in_process, running, wait_for
from runs import config_of, log_of, same_weights, step_of
from trainer.experiments.ablation import schedule
from trainer.experiments.ablation.curves import loss_curve, score_curve
from trainer.experiments.ablation.definition import read_ablation
from trainer.experiments.ablation.runs import plan_runs
from trainer.training.logger import last_logged_step

TWO_ARMS = """
[[arms]]
name = "stills"
options = "--shards 'my sets/stills'"
paper = { test = 79.5 }

[[arms]]
name = "then-videos"
init = "stills"
options = "--shards 'my sets/videos'"
"""


@pytest.fixture(autouse=True)
def _sets_at_hand(sets):
    Path("my sets").symlink_to(sets)


@pytest.fixture
def commands_run(monkeypatch):
    """Runs `fit` and `evaluate` in this process, which spares each the import of torch, and names them."""
    names = []

    class Finished:
        def __init__(self, command, stdout, **_):
            names.append(command[2].removeprefix("trainer."))
            self.returncode, text = in_process(*command[2:])
            stdout.write(text.encode())

        def poll(self):
            return self.returncode

    monkeypatch.setattr(schedule, "Popen", Finished)
    monkeypatch.setattr(schedule, "_POLL_SECONDS", 0)
    return names


def write_list(arms=TWO_ARMS, options="--steps 2", seeds=(3, 5), scored="held-out"):
    head = f'seeds = {list(seeds)}\noptions = "{" ".join(SMALL_NETWORK)} --lr 0.01 {options}"\n'
    Path("mine.toml").write_text(f'{head}[score_on]\ntest = "my sets/{scored}"\n{arms}')


def ablate(*options):
    return in_process("trainer.ablate", "mine.toml", "--device", "cpu", *options)


def table():
    lines = [line for line in Path("runs/mine/table.md").read_text().splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def test_the_table_holds_the_mean_and_spread_of_runs_made_by_hand(commands_run):
    write_list(options="--steps 1 --lr 1e-6")  # more would lead both seeds to empty masks
    ablate().succeeded("4 of 4 runs are finished", "| then-videos")
    by_hand = []
    for seed in (3, 5):
        options = ["--steps", 1, "--lr", 1e-6, "--seed", seed]
        fit("my sets/stills", *options, out=f"first-{seed}").succeeded()
        fit("my sets/videos", *options, "--init", f"first-{seed}", out=f"second-{seed}").succeeded()
        assert same_weights(f"second-{seed}", f"runs/mine/then-videos/seed-{seed}")
        evaluate("--checkpoint", f"second-{seed}", "--shards", "my sets/held-out", "--json", "j").succeeded()
        by_hand.append(json.loads(Path("j").read_text())["J_mean"])
    assert by_hand[0] != by_hand[1]
    row = table()["then-videos"]
    assert row["J"] == f"{100 * np.mean(by_hand):.1f} ± {100 * np.std(by_hand, ddof=1):.1f}"
    assert (row["Seeds"], row["Paper"], table()["stills"]["Paper"]) == ("2", "", "79.5")
    by_seed = json.loads(Path("runs/mine/ablation.json").read_text())["test"]["then-videos"]
    assert [by_seed[seed]["J_mean"] for seed in "35"] == by_hand
    assert score_curve(log_of("runs/mine/then-videos/seed-5"), "val_J_mean") == {1: 100 * by_hand[1]}
    colours = {colour for _, colour in Image.open("runs/mine/curves.png").convert("RGB").getcolors(2**20)}
    assert {(31, 119, 180), (255, 127, 14)} <= colours  # one for each arm


def test_running_again_does_only_what_the_list_adds(commands_run):
    arm = TWO_ARMS.partition("\n\n")[0]

    def again(**changes):
        commands_run.clear()
        write_list(arm, **{"seeds": [3]} | changes)
        return ablate()

    again().succeeded()
    assert commands_run == ["fit", "evaluate"] and "±" not in table()["stills"]["J"]
    again(options="--steps 2 --micro-batch 1").succeeded("1 of 1")
    assert commands_run == []
    again(options="--steps 3").succeeded()
    assert commands_run == ["fit", "evaluate"] and step_of("runs/mine/stills/seed-3") == 3
    Path("runs/mine/stills/seed-3/resume.safetensors").unlink()
    again(options="--steps 3", scored="videos").succeeded()
    assert commands_run == ["evaluate"]
    again(options="--steps 3", seeds=[3, 4]).succeeded("2 of 2")
    assert commands_run == ["fit", "evaluate"]


def test_a_sequential_arm_finishes_and_can_be_lengthened(commands_run):
    arm = "[[arms]]\nname = 'one'\noptions = '--shards \"my sets/mixed\" --schedule sequential'"
    for steps in (2, 4, 4):
        write_list(arm, f"--steps {steps}", seeds=[3])
        ablate().succeeded("1 of 1")
    assert commands_run == ["fit", "evaluate"] * 2


@pytest.mark.parametrize("record", [True, False])
def test_edited_results_are_kept_and_the_rest_is_rewritten(record, commands_run):
    arm = TWO_ARMS.partition("\n\n")[0]
    write_list(arm, seeds=[3])
    ablate().succeeded()
    if not record:  # as earlier releases left it
        Path("runs/mine/.flowshards").unlink()
    written = (file := Path("runs/mine/table.md")).read_bytes()
    file.write_bytes(edited := written.replace(b"| stills", b"| Stills"))
    write_list(seeds=[3])
    for options in ([], ["--report"]):
        ablate(*options).refused("table.md", "in the way")
    assert file.read_bytes() == edited and commands_run == ["fit", "evaluate"]
    file.write_bytes(written)
    ablate("--report").succeeded("1 of 2")


def test_scores_of_other_settings_never_reach_the_table(commands_run):
    write_list(seeds=[3])
    ablate().succeeded()
    write_list(seeds=[3], options="--steps 2 --lr 0.02")
    ablate("--report").succeeded("0 of 2")
    ablate().refused("lr 0.01, not 0.02", "2 of 2 runs did not finish")
    write_list(TWO_ARMS.replace("stills'", "stills' --still-flow image"), seeds=[3])
    ablate("--report").succeeded("0 of 2")  # the second arm's own settings are the same
    write_list(seeds=[3])
    ablate("--report").succeeded("2 of 2")


def test_a_run_that_fails_holds_up_only_those_that_start_from_it(commands_run):
    other = "[[arms]]\nname = 'other'\noptions = '--shards \"my sets/mixed\"'"
    write_list(TWO_ARMS.replace("stills'", "stills' --lr 1e30") + other, seeds=[3])
    ablate().refused("stills, seed 3: The loss is not finite", "2 of 3 runs did not finish")
    assert [row["Seeds"] for row in table().values()] == ["0", "0", "1"]
    assert commands_run == ["fit", "fit", "evaluate"]


def test_a_set_that_was_trained_on_is_scored_only_on_request(commands_run):
    write_list(seeds=[3], scored="videos")
    ablate().refused("then-videos, seed 3: The network is trained on")
    write_list(seeds=[3], scored="videos", options="--steps 2 --allow-overlap")
    ablate().succeeded("2 of 2")


@pytest.mark.slow
def test_two_processes_at_a_time_stop_on_a_signal_and_go_on():
    arm = TWO_ARMS.partition("\n\n")[0]
    write_list(arm, "--steps 100000 --save-every 100000")
    with running("trainer.ablate", "mine.toml", "--device", "cpu", "--jobs", 2) as process:
        for seed in (3, 5):
            wait_for(process, f"runs/mine/stills/seed-{seed}", last_logged_step)
        ablate().refused("Another command is writing")
        process.terminate()
        assert finish(process).refused("same command again").code == 128 + signal.SIGTERM
    steps = max(step_of(f"runs/mine/stills/seed-{seed}") for seed in (3, 5)) + 1
    write_list(arm, f"--steps {steps}", seeds=[5])
    ablate().succeeded("1 of 1")
    assert "resumed at step" in Path("runs/mine/stills/seed-5.txt").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("videos'", "videos' --sead 1", "In the arm then-videos: No such option"),
        ("videos'", "videos' --seed=1", "--seed is set for each run"),
        ("videos'", "videos' --out x", "--out is set"),
        ("videos'", "videos' --init x", "--init is set"),
        ("videos'", "videos' --width 9", "--init has width 8, not 9"),
        ("videos'", "videos' s3://me:secret@bucket", "<URL>"),
        ("videos'", "videos", "No closing quotation"),
        ("videos'", "nowhere'", "There is no folder"),
        ("--shards 'my sets/videos'", "", "Missing option '--shards'"),
        ('init = "stills"', 'init = "then-videos"', "no arm above it"),
        ('"then-videos"', '"Stills"', "two arms are called"),
        ('"then-videos"', '"../x"', "arms.1.name: a name is an ASCII letter"),
        ("{ test", "{ tset", "not in score_on"),
        ("[3, 5]", "[3, 3]", "a seed stands twice"),
        ("seeds", "seed", "seed: unknown key"),
    ],
)
def test_a_mistake_in_the_list_is_named_before_any_run(old, new, message):
    write_list()
    Path("mine.toml").write_text(Path("mine.toml").read_text().replace(old, new))
    ablate().refused(message)
    assert not Path("runs").exists()


def test_a_folder_of_other_files_is_left_alone():
    write_list()
    Path("paper").mkdir()
    Path("paper/table.md").write_text("mine")
    ablate("--out", "paper").refused("not an ablation's")
    ablate("--out", "paper", "--report").refused("holds no ablation")
    assert Path("paper/table.md").read_text() == "mine"


def test_each_gpu_gets_a_run(monkeypatch):
    monkeypatch.setattr(schedule, "find_devices", lambda choice: ["cuda:0", "cuda:1"])
    assert [slot.device for slot in schedule.choose_slots("auto", None)] == ["cuda:0", "cuda:1"]
    assert [slot.device[-1] for slot in schedule.choose_slots("auto", 3)] == list("010")


def test_the_loss_is_averaged_over_equal_stretches():
    log = [{"step": step, "loss": step} for step in range(10, 801, 10)] + [{"step": 800, "val_S": 1}]
    assert loss_curve(log) == {step: step - 5 for step in range(20, 801, 20)}


@pytest.fixture
def shipped(sets):
    """The first seed's runs of a shipped list, on stand-ins for its sets."""
    Path("shards").mkdir()
    scored = dict.fromkeys(("davis-val", "fbms", "youtube-objects", "long-videos", "visal"), "held-out")
    trained = {"davis": "videos", "ytvos": "videos", "duts": "stills", "mixed": "mixed"}
    for name, stand_in in (scored | trained).items():
        Path("shards", name).symlink_to(sets / stand_in)

    def first_seed(name):
        runs = plan_runs(read_ablation(name), Path("runs"))
        assert [run.recipe.seed for run in runs] == sorted([0, 1, 2] * (len(runs) // 3))
        return runs[: len(runs) // 3]

    return first_seed


def stages(run):
    own = (Path(*run.flags.shards).name, run.recipe.steps)
    return [*stages(run.after), own] if run.after else [own]


def test_the_shipped_lists_are_the_rows_of_depthflows_tables(shipped):
    pre, last = ("ytvos", 128_000), [(name, 64_000) for name in ("davis", "duts", "mixed")]
    table6, table7 = shipped("depthflow-table6"), shipped("depthflow-table7")
    assert list(map(stages, table6)) == [*([row] for row in last), [pre], *([pre, row] for row in last)]
    assert list(map(stages, table7)) == [[pre], [pre, last[2]]] * 3
    assert [run.recipe.backbone for run in table7] == sorted(["mit-b0", "mit-b1", "mit-b2"] * 2)
    assert table7[-1].recipe == table6[-1].recipe


def test_the_shipped_list_is_the_rows_of_tsanets_table_3(shipped):
    recipes = [run.recipe for run in shipped("tsanet-table3")]
    assert [(r.taf, r.sad, r.backbone.split(".")[0], max(r.size), r.schedule) for r in recipes] == [
        (False, False, "resnet50", 384, "joint"),
        (False, False, "resnet101", 384, "joint"),
        (True, False, "resnet50", 384, "sequential"),
        (True, False, "resnet50", 384, "joint"),
        (True, False, "resnet101", 384, "joint"),
        (True, True, "resnet50", 384, "joint"),
        (True, False, "resnet101", 512, "joint"),
        (True, True, "resnet101", 512, "joint"),
    ]


def test_the_small_lists_arms_differ_in_their_data_alone(shipped):
    runs = shipped("small")
    assert [(*stages(run)[0], run.recipe.still_flow) for run in runs[1:]] == [
        ("duts", 400, "stored"),
        *(("mixed", 400, flow) for flow in ("stored", "image")),
        ("duts", 400, "image"),
    ]
    assert (
        len({run.recipe.model_copy(update={"still_flow": "stored"}).model_dump_json() for run in runs}) == 1
    )


def test_the_manuals_list_runs(shipped, commands_run):
    manual = (Path(__file__).parents[3] / "docs/ablations.md").read_text()
    (example,) = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    small = f'seeds = [0]\noptions = "{" ".join(SMALL_NETWORK)} --steps 1"'
    Path("mine.toml").write_text(re.sub(r"seeds = .*\noptions = .*", small, example))
    ablate().succeeded("2 of 2")
    parts = config_of("runs/mine/then-real/seed-0")["trained_on"]
    assert [part["inherited"] for part in parts] == [False, True]
