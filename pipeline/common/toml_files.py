"""Reads the TOML files that users write: manifests, recipes and ablation lists."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from pipeline.common.errors import UserError


class Table(BaseModel):
    """A TOML table in which an unknown key is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


T = TypeVar("T", bound=Table)


def names_a_file(name_or_file: str) -> bool:
    """Whether this is a TOML file's path, and not the name of one that ships."""
    return name_or_file.lower().endswith(".toml")


def read_toml(name_or_file: str, shipped: Path, what: str) -> dict[str, Any]:
    """Reads `FILE.toml`, or the file of that name among those shipped."""
    known = {file.stem: file for file in shipped.glob("*.toml")}
    file = Path(name_or_file).expanduser() if names_a_file(name_or_file) else known.get(name_or_file)
    if file is None or not file.is_file():
        raise UserError(
            f"There is no {what} {name_or_file}. Give a .toml file or one of: {', '.join(sorted(known))}."
        )
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{file} is not TOML in UTF-8: {error}. Fix it and try again.") from None
    if not values:
        raise UserError(f"The {what} {file} is empty. Save it again.")
    return values


def validate(table: type[T], values: Mapping[str, Any], where: str) -> T:
    """Parses values into a `Table`, or names each fault. `where` says whose they are."""
    try:
        return table.model_validate(values)
    except ValidationError as error:
        raise UserError(f"Fix {where}: {'; '.join(map(_fault, error.errors()))}.") from None


def _fault(fault: ErrorDetails) -> str:
    cause = (
        "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
    )
    cause = cause[0].lower() + cause[1:]
    return f"{'.'.join(map(str, fault['loc']))}: {cause}" if fault["loc"] else cause
