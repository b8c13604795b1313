"""Which part of the project may import what: in the source, and in fresh processes."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from commands import SMALL_NETWORK

CHECKOUT = Path(__file__).resolve().parents[1]
HEAVY = {"cv2", "dask", "distributed", "onnxruntime", "ptlflow", "timm", "torch", "transformers"}
BASE = {"pipeline.common", "pipeline.motion", "pipeline.shardset"}


def imports_of(file):
    """Late imports too. A name is given with its module, since it may be a module itself."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def our_packages(modules):
    return {".".join(name.split(".")[:2]) for name in modules if name.startswith(("pipeline.", "trainer."))}


@pytest.fixture(scope="module")
def uses():
    """For each folder, the others that it imports. A subfolder belongs to its parent."""
    found = defaultdict(set)
    for file in [*CHECKOUT.glob("pipeline/*/**/*.py"), *CHECKOUT.glob("trainer/*/**/*.py")]:
        folder = ".".join(file.relative_to(CHECKOUT).parts[:2])
        found[folder] |= our_packages(imports_of(file)) - {folder}
    return found


def test_no_folders_import_each_other_even_by_way_of_others(uses):
    order = list(TopologicalSorter(uses).static_order())
    assert order.index("trainer.inference") < order.index("trainer.scores") < order.index("trainer.training")


def test_the_trainer_takes_only_the_base_of_the_pipeline_but_for_inference(uses):
    for folder in [folder for folder in uses if folder.startswith("trainer.")]:
        allowed = BASE | (
            {"pipeline.estimators", "pipeline.flow", "pipeline.sources"}
            if folder == "trainer.inference"
            else set()
        )
        assert {name for name in uses[folder] if name.startswith("pipeline.")} <= allowed, folder


def test_the_base_and_the_models_stand_alone(uses):
    assert uses["pipeline.common"] == uses["pipeline.motion"] == uses["trainer.models"] == set()
    assert uses["pipeline.shardset"] == {"pipeline.common"}


def test_the_pipeline_never_imports_the_trainer():
    names = {name for file in CHECKOUT.glob("pipeline/**/*.py") for name in imports_of(file)}
    assert "trainer" not in {name.partition(".")[0] for name in names}


def test_the_format_leaves_the_network_to_its_storage():
    names = {name for file in CHECKOUT.glob("pipeline/shardset/*.py") for name in imports_of(file)}
    assert not {"fsspec", "requests"} & {name.partition(".")[0] for name in names}


def loaded_by(code):
    script = f"import atexit, sys\natexit.register(lambda: print('\\n', *sys.modules))\n{code}"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    return set(printed.splitlines()[-1].split())


def loaded_by_command(*arguments):
    argv = ["flowshards", *map(str, arguments)]
    return loaded_by(f"sys.argv = {argv}\nimport trainer.cli\ntrainer.cli.run()")


def test_help_waits_for_no_heavy_library():
    modules = loaded_by_command("fit", "--help")
    assert {"pipeline.__main__", "trainer.predict", "trainer.ablate"} <= modules
    assert not HEAVY & modules


@pytest.mark.parametrize("package", ["pipeline.motion", "pipeline.shardset"])
def test_motion_and_the_format_load_no_heavy_library(package):
    assert not HEAVY & loaded_by(
        f"import importlib, pkgutil, {package}\n"
        f"for module in pkgutil.walk_packages({package}.__path__, '{package}.'):\n"
        "    importlib.import_module(module.name)"
    )


@pytest.mark.slow
def test_the_dataset_for_other_trainers_needs_only_the_base():
    assert our_packages(loaded_by("import trainer.data")) <= BASE | {"trainer.data"}


@pytest.mark.slow
def test_fit_and_evaluate_import_neither_dask_nor_ptlflow(sets):
    network = [*SMALL_NETWORK, "--backbone", "mit-b0"]
    modules = loaded_by_command("fit", "--shards", sets / "mixed", *network, "--steps", 1, "--out", "run")
    modules |= loaded_by_command("evaluate", "--checkpoint", "run", "--shards", sets / "held-out")
    assert "torch" in modules
    assert not {"dask", "distributed", "ptlflow"} & modules
