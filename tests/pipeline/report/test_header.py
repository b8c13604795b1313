"""`datasets.load_dataset(SET)`, with the real library."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from commands import build_stills, build_videos, pipeline
from datasets_on_disk import edit_listing, samples_of, write_videos

LOAD = """
import json, sys
from datasets import load_dataset

for arguments, options in json.loads(sys.argv[1]):
    rows = load_dataset(*arguments, **options)["train"]
    members = ("image.jpg", "flow.jpg", "mask.png", "depth.png")
    found = [[row["json"]["source"], [m for m in members if row.get(m) and row[m].size]] for row in rows]
    print(json.dumps(found))
"""


def expected(folder):
    members = ("image.jpg", "flow.jpg", "mask.png", "depth.png")
    return [
        [source, [name for name in members if name in held]] for source, held in samples_of(folder).items()
    ]


@pytest.mark.slow
def test_one_line_loads_stills_sparse_videos_and_mixes(sets, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    root = write_videos(tmp_path / "footage", {"clip": 4})
    (root / "masks/clip/00000.png").unlink()
    build_videos(root, out="sparse").succeeded()
    pipeline("mix", "sparse", sets / "stills", "--out", "mix").succeeded()
    # The library's cache goes by a folder's last name, which these two share.
    pipeline("select", sets / "stills", "--count", 2, "--out", "few/stills").succeeded()
    stills, sparse = expected(sets / "stills"), expected("sparse")
    cases = [
        ([str(sets / "stills")], {}, stills),
        (["few/stills"], {}, expected("few/stills")),
        (["sparse"], {}, sparse),
        (["mix"], {}, sparse + stills),
        (["mix"], {"streaming": True}, sparse + stills),
        (["mix", "stills"], {}, stills),
    ]
    calls = json.dumps([case[:2] for case in cases])
    printed = subprocess.check_output([sys.executable, "-c", LOAD, calls], text=True)
    assert list(map(json.loads, printed.splitlines())) == [rows for *_, rows in cases]


@pytest.mark.parametrize(
    ("name", "config"),
    [("no", "no"), ("010", "010"), ("2024-01-01", "2024-01-01"), ("default", "default.part")],
)
def test_users_words_stay_text(mixed, name, config):
    def edit(listing):
        listing["parts"][0]["name"] = name
        listing["parts"][0]["origin"].update(split="a: [b\n---\n", terms="!!binary x\n---\nconfigs: []")

    edit_listing(mixed, edit)
    shutil.move(mixed / "videos", mixed / name)
    (mixed / "README.md").unlink()
    pipeline("copy", mixed, "again").succeeded()
    header, _ = Path("again/README.md").read_text().removeprefix("---\n").split("\n---\n")
    configs = yaml.safe_load(header)["configs"]
    assert [each["config_name"] for each in configs] == ["default", config, "stills"]
    assert configs[1]["data_files"] == [{"split": "train", "path": [f"{name}/*.tar"]}]


def test_a_build_writes_a_deleted_card_again_and_keeps_the_identity(stills):
    build_stills(stills).succeeded()
    listing = Path("set/shardset.json").read_bytes()
    Path("set/README.md").unlink()
    build_stills(stills).succeeded("0 of 1 shards")
    assert Path("set/README.md").read_text().startswith("---\nconfigs:")
    assert Path("set/shardset.json").read_bytes() == listing
