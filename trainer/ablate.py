"""The command `python -m trainer.ablate`."""

import sys
from pathlib import Path

import click
from click import option

from pipeline.common import cli
from pipeline.common.console import note
from pipeline.common.errors import UserError


@click.command("ablate", context_settings=cli.SETTINGS)
@click.argument("name", metavar="NAME|FILE.toml")
@option("--out", type=cli.path, metavar="DIR", show_default="runs/NAME")
@option("--report", is_flag=True, help="Only write the table and the plot, from the finished runs.")
@cli.device_option
@option("--jobs", type=click.IntRange(1, 256), show_default="1, or one a GPU", help="Runs at once.")
def main(name: str, out: Path | None, report: bool, device: str, jobs: int | None) -> None:
    """Trains and scores each arm of a list with each seed.

    It writes a table of means and spreads, and a plot of the learning curves. The same command again resumes.
    NAME is small, depthflow-table6, depthflow-table7 or tsanet-table3.
    """
    # Imported late, so that --help and a mistake in the list do not wait for torch.
    from trainer.experiments.ablation.definition import read_ablation

    ablation = read_ablation(name)
    out = out or Path("runs", Path(name).stem)

    from trainer.experiments.ablation.results import claim, holds_ablation, write_results
    from trainer.experiments.ablation.runs import plan_runs
    from trainer.experiments.ablation.schedule import choose_slots, run_all

    runs, slots = plan_runs(ablation, out), choose_slots(device, jobs)
    if report and not holds_ablation(out, runs):
        raise UserError(f"{out} holds no ablation. Check --out, or leave out --report.")
    with claim(out, ablation, runs) as folder:
        results = write_results(ablation, runs, folder)
        if report:
            print(results)
            return
        note(f"{len(runs)} runs in {out}, {len(slots)} at a time.")
        outcome = run_all(runs, slots, on_finish=lambda: write_results(ablation, runs, folder))
        print(write_results(ablation, runs, folder))
    if outcome.signal:
        print("Stopped. Run the same command again to resume.")
        sys.exit(128 + outcome.signal)
    if outcome.failed:
        raise UserError(
            f"{len(outcome.failed)} of {len(runs)} runs did not finish. Fix the causes above, and run the "
            "command again. To train a run anew, remove its folder."
        )


if __name__ == "__main__":
    cli.run(main)
