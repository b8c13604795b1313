"""An ablation's list: its arms, its seeds and the sets to score on."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeInt

from pipeline.common.errors import UserError
from pipeline.common.toml_files import Table, read_toml, validate
from pipeline.shardset.schema import PART_NAME

_SHIPPED = Path(__file__).parent / "lists"


def _plain(name: str) -> str:
    """Safe in a path, a table and a plot."""
    if not re.fullmatch(PART_NAME, name):
        raise ValueError("a name is an ASCII letter or digit, and then up to 99 of those, - and _")
    return name


Name = Annotated[str, AfterValidator(_plain)]


class Arm(Table):
    """One row of an ablation: the options that set it apart."""

    name: Name
    options: str = ""  # of `trainer.fit`, after the list's own
    init: Name | None = None  # an earlier arm, whose run with the same seed this one starts from
    paper: dict[Name, float] = Field(default={})  # published scores in per cent, by set


class Ablation(Table):
    """A list of arms, with their seeds and test sets."""

    seeds: Annotated[list[NonNegativeInt], Field(min_length=1, max_length=100)]
    options: str = ""
    score_on: Annotated[dict[Name, str], Field(min_length=1)]
    arms: Annotated[list[Arm], Field(min_length=1, max_length=40)]


def read_ablation(name_or_file: str) -> Ablation:
    """Reads and checks a list that ships, or a TOML file."""
    where = f"the list {name_or_file}"
    ablation = validate(Ablation, read_toml(name_or_file, _SHIPPED, "list"), where)
    if fault := _contradiction(ablation):
        raise UserError(f"Fix {where}: {fault}.")
    return ablation


def _contradiction(ablation: Ablation) -> str | None:
    if len(set(ablation.seeds)) < len(ablation.seeds):
        return "a seed stands twice, which would understate the spread"
    earlier: list[str] = []
    for arm in ablation.arms:
        if arm.name.lower() in map(str.lower, earlier):
            return f"two arms are called {arm.name}"
        if arm.init and arm.init not in earlier:
            return f"{arm.name} starts from {arm.init}, which is no arm above it"
        if unknown := arm.paper.keys() - ablation.score_on.keys():
            return f"{arm.name} has a paper's score for {min(unknown)}, which is not in score_on"
        earlier.append(arm.name)
    return None
