"""Every image and every label entry has one outcome, and no label lands on another's image."""

import json
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.sources.joining import join
from pipeline.sources.manifest import Description
from pipeline.sources.outcomes import Outcome, tally
from pipeline.sources.pairing import take_inventory
from pipeline.sources.roots import Location

NAMES = [folder + stem for folder, stem in product(["", "cam1/", "cam2/", "day/cam1/"], "456")]
OUTCOMES = {"outline": Outcome.USED, "other class": Outcome.NO_OBJECT, "box": Outcome.UNUSABLE}


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def as_coco(root, entries, lead):
    images = [{"id": n, "file_name": f"{lead}{name}.jpg"} for n, name in enumerate(entries)]
    annotations = [
        {
            "image_id": n,
            "category_id": int(kind == "other class"),
            "bbox": [1, 1, 5, 5],
            "segmentation": [] if kind == "box" else [[1, 1, 6, 1, 6, 6]],
        }
        for n, kind in enumerate(entries.values())
    ]
    return write(root / "labels.json", json.dumps({"images": images, "annotations": annotations}))


def as_yolo(root, entries, lead):
    lines = {"outline": "0 0 0 1 0 1 1", "other class": "1 0 0 1 0 1 1", "box": "0 .5 .5 .2 .2"}
    for name, kind in entries.items():
        write(root / f"labels/{lead}{name}.txt", lines[kind])
    return root / "labels"


@settings(max_examples=150)
@given(
    images=st.sets(st.sampled_from(NAMES)),
    entries=st.dictionaries(st.sampled_from(NAMES), st.sampled_from(list(OUTCOMES))),
    lead=st.sampled_from(["", "images/", "JPEGImages/", "home/me/export/"]),
    write_labels=st.sampled_from([as_coco, as_yolo]),
    kind=st.sampled_from(["stills", "videos"]),
)
def test_each_image_and_each_entry_has_its_one_true_outcome(images, entries, lead, write_labels, kind):
    images, entries = images | {"3"}, entries | {"3": "outline"}
    with tempfile.TemporaryDirectory() as folder:
        for name in images:
            write(Path(folder, f"images/{name}.jpg"))
        location = Location(Path(folder, "images"), write_labels(Path(folder), entries, lead))
        inventory = take_inventory(Description(dataset="d", kind=kind, object=(0,)), [location])

    counts = tally(inventory)
    assert counts.images == Counter(OUTCOMES.get(entries.get(name), Outcome.NO_LABEL) for name in images)
    assert counts.entries == Counter(
        OUTCOMES[kind] if name in images else Outcome.NO_IMAGE for name, kind in entries.items()
    )
    for key, source in inventory.claims.items():
        assert f"{inventory.entries[key].name}.jpg" == lead + source
    used = {item.name for item in inventory.items if item.label}
    assert used == {name for name in images if entries.get(name) == "outline"}
    assert tally(inventory, ["3.jpg"]).images[Outcome.USED] == len(used) - 1


@pytest.mark.parametrize(
    ("root", "images", "names", "expected"),
    [
        ("images", ["cam2/2"], ["cam1/2"], {}),
        ("images", ["a/0", "b/0"], ["JPEGImages/b/0", "JPEGImages/a/0"], {"a/0": [1], "b/0": [0]}),
        ("cam2", ["1", "2"], ["cam1/1", "cam1/2", "cam2/1"], {"1": [2]}),
        ("cam2", ["1"], ["cam3/1"], {}),  # a folder that lies beside the root
        ("images", ["a", "b"], ["C:/export/a", "../upload/3/b"], {"a": [0], "b": [1]}),
        ("images", ["cats/a", "dogs/b"], ["a", "b"], {"cats/a": [0], "dogs/b": [1]}),
        ("images", ["a", "cats/b"], ["a", "b"], {"a": [0]}),
        ("images", ["cats/a", "dogs/a"], ["a"], {"cats/a": [0], "dogs/a": [0]}),
        ("images", ["a"], ["x/a", "y/a"], {"a": [0, 1]}),
        ("images", ["a"], ["x" * 5000 + "/a", "\0/b"], {"a": [0]}),
    ],
)
def test_paths_join_where_one_ends_in_the_other_and_no_folder_disagrees(root, images, names, expected):
    for folder in (root, "cam3"):
        Path(folder).mkdir()
    assert join(set(images), names, Path(root), Path("labels")) == expected


def test_labels_in_a_folder_of_one_split_are_not_for_the_other():
    assert join({"train/a", "val/a", "val/b"}, ["a", "b"], Path("images"), Path("train")) == {"train/a": [0]}
