"""The files for contributors agree with the code."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipeline.estimators.sam import DEFAULT_SAM_MODEL

CHECKOUT = Path(__file__).resolve().parents[1]


def test_the_tested_versions_meet_every_requirement():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    lines = (CHECKOUT / "constraints.txt").read_text().splitlines()
    pins = (line.split("==") for line in lines if not line.startswith("#"))
    tested = {canonicalize_name(name): version for name, version in pins}
    for wanted in map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["dev"]]):
        assert tested[canonicalize_name(wanted.name)] in wanted.specifier, wanted


def test_ci_downloads_the_sam_that_the_tests_look_for():
    assert f"download {DEFAULT_SAM_MODEL} config.json model.safetensors" in (CHECKOUT / ".ci/run").read_text()
