"""A set in other people's code: the card's examples, exported folders, and the PyTorch dataset."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from commands import build_stills, build_videos, pipeline
from damage import DAMAGE
from datasets_on_disk import distance, hashes_under, pixels, samples_of, write_still, write_videos
from pipeline.shardset.errors import ShardSetError
from streams import SIZE, identify, sample_at, stream_of
from trainer.data import ShardDataset


@pytest.fixture
def sparse(tmp_path):
    """Nine frames, four of them labelled, and the first not."""
    root = write_videos(tmp_path / "footage", {"clip": 12})
    for mask in root.glob("masks/clip/*"):
        if int(mask.stem) not in (1, 2, 8, 11):
            mask.unlink()
    build_videos(root, "--shard-size", 6, out="sparse").succeeded()
    return tmp_path / "sparse"


@pytest.mark.slow
def test_the_cards_examples_load_a_sparse_part_and_stills(sparse, sets):
    pipeline("mix", sparse, sets / "stills", "--out", "mix").succeeded()
    stock, hugging_face = re.findall(r"```python\n(.*?)```", Path("mix/README.md").read_text(), re.DOTALL)
    report = "print([(row['json']['source'], row['mask.png'] is None, row['flow.jpg'].size) for row in rows])"
    script = [
        stock,
        "print(len(list(triplets)))",
        hugging_face,
        report,
        hugging_face.replace("videos/", "stills/"),
        report,
    ]
    printed = subprocess.check_output([sys.executable, "-c", "\n".join(script)], cwd="mix", text=True)
    expected = [
        str([(source, "mask.png" not in sample, (96, 64)) for source, sample in samples_of(folder).items()])
        for folder in (sparse, sets / "stills")
    ]
    assert printed.splitlines() == ["16", *expected]


def paired_by_sorting(root, folder=""):
    """As research code reads the three folders."""
    lists = (sorted((root / top / folder).iterdir()) for top in ("JPEGImages", "JPEGFlows", "Annotations"))
    return [tuple(path.read_bytes() for path in paths) for paths in zip(*lists, strict=True)]


def triplets_of(folder):
    labelled = [sample for sample in samples_of(folder).values() if "mask.png" in sample]
    return [(sample["image.jpg"], sample["flow.jpg"], sample["mask.png"]) for sample in labelled]


def test_export_gives_folders_that_pair_by_sorting_whatever_the_names(sparse, stills):
    for seed, name in enumerate(["cats/000", "a", "A", "a.k", "a_k", "é " * 70], 20):
        write_still(stills, name, seed)
    build_stills(stills).succeeded()
    pipeline("mix", sparse, "set", "--out", "mix").succeeded()
    pipeline("export", "mix", "--out", "out").succeeded("17 samples", "5 unlabelled")
    assert paired_by_sorting(Path("out/videos"), "clip") == triplets_of(sparse)
    assert Path("out/videos/Annotations/clip/00008.png").exists()
    assert sorted(paired_by_sorting(Path("out/stills"))) == sorted(triplets_of("set"))


def test_an_export_builds_again_as_the_authors_own_set_does(sets):
    pipeline("export", sets / "stills", "--out", "out").succeeded()
    pipeline("build", "dutsv2", "--root", "out").succeeded("given flow pictures")
    again = zip(*(sorted(triplets_of(folder)) for folder in ("shards/dutsv2", sets / "stills")), strict=True)
    assert all(ours == theirs for ours, theirs in again)


def test_export_overwrites_nothing_and_leaves_no_half(sets, mixed):
    pipeline("export", mixed, "--out", "out").succeeded()
    pipeline("export", sets / "held-out", "--out", "out").refused("not empty")
    path = DAMAGE["flipped byte"](mixed)
    pipeline("export", mixed, "--out", "half").refused(path.name)
    assert not hashes_under("half")


def test_the_dataset_gives_each_labelled_sample_as_pillow_decodes_it(sparse):
    dataset = ShardDataset(sparse)
    assert [(sample["video"], sample["frame"]) for sample in dataset] == [("clip", n) for n in (1, 2, 8, 11)]
    assert dataset[-1]["frame"] == 11
    for sample in dataset:
        stored = samples_of(sparse)[sample["source"]]
        assert np.array_equal(sample["image"].permute(1, 2, 0), pixels(stored["image.jpg"]))
        assert np.array_equal(sample["flow"].permute(1, 2, 0), pixels(stored["flow.jpg"]))
        assert np.array_equal(sample["mask"] * 255, pixels(stored["mask.png"]))


def test_the_dataset_resizes_as_pillows_bicubic_does(sparse):
    sample = ShardDataset(sparse, size=50)[0]
    stored = samples_of(sparse)[sample["source"]]
    image, mask = (
        np.asarray(Image.fromarray(pixels(stored[name])).resize((50, 50)))
        for name in ("image.jpg", "mask.png")
    )
    assert distance(sample["image"].permute(1, 2, 0), image).max() <= 2
    assert np.array_equal(sample["mask"], mask > 127)


def test_the_datasets_sampler_shares_the_trainers_order_among_ranks(site):
    dataset, samples = ShardDataset(site.url, size=SIZE), samples_of(site.folder)
    stream = stream_of(site.folder, window=32, seed=3)
    expected = [identify(sample_at(stream, position).image, samples)[0] for position in range(4, 28)]
    for rank in (0, 1):
        sampler = dataset.sampler(29, start=4, seed=3, rank=rank, ranks=2)
        batches = list(DataLoader(dataset, batch_size=4, sampler=sampler, num_workers=2))
        assert [source for batch in batches for source in batch["source"]] == expected[rank::2]
        assert (batches[0]["image"].shape, batches[0]["mask"].dtype) == ((4, 3, SIZE, SIZE), torch.uint8)


def test_the_dataset_never_gives_damaged_bytes(mixed):
    path = DAMAGE["flipped byte"](mixed)
    with pytest.raises(ShardSetError, match=path.name):
        list(ShardDataset(mixed))
