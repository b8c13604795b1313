"""`inspect`, its page, and what the page measures."""

import base64
import hashlib
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.utils import flow_to_image

from commands import build_stills, pipeline
from datasets_on_disk import box, depth_of, distance, edit_listing, pixels, samples_of, save, write_still
from pipeline.motion import read_wheel
from pipeline.report import survey
from pipeline.shardset.reader import ShardSet


class Page(HTMLParser):
    def __init__(self, location):
        super().__init__()
        self.tags, self.text = [], ""
        pipeline("inspect", location, "--html", "page.html").succeeded()
        self.feed(Path("page.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def surveyed(folder):
    return survey.survey(ShardSet(folder).located[0], lambda samples: None)


def test_inspect_says_what_a_set_is_from_its_listing_alone(site):
    identity = hashlib.sha256((site.folder / "shardset.json").read_bytes()).hexdigest()
    facts = [
        "10 frames (10 labelled) of 2 videos",
        "flow by dis",
        "25%",
        "12 stills",
        "given depth maps",
        "seed 0",
    ]
    text = pipeline("inspect", site.url).succeeded(identity, *facts).text
    assert all(row in map(str.split, text.splitlines()) for row in (["long", "7", "7"], ["short", "3", "3"]))
    assert [name for name, _ in site.requests] == ["shardset.json"]


def test_the_page_holds_each_samples_own_pictures_and_loads_nothing(stills):
    build_stills(stills).succeeded()
    page, samples = Page("set"), list(samples_of("set").values())
    addresses = [
        value for _, attributes in page.tags for name, value in attributes.items() if name in ("src", "href")
    ]
    shown = [pixels(base64.b64decode(url.removeprefix("data:image/jpeg;base64,"))) for url in addresses]
    stored = [
        pixels(sample[name])
        for sample in samples
        for name in ("image.jpg", "depth.png", "flow.jpg", "mask.png")
    ]
    assert len(shown) == 2 * len(stored)  # as examples, then by separation
    assert all(distance(ours, theirs).mean() < 12 for ours, theirs in zip(shown, stored, strict=False))


def test_names_stay_text_on_the_page_the_card_and_the_terminal(stills):
    name, terms = (
        '<img src=x onerror="alert(1)"> {{7*7}} &amp;',
        "</dd><script>alert(1)</script>\x1b[2J [a](b)",
    )
    write_still(stills, name, seed=9)
    (stills / "images/<b>.jpg").write_bytes(b"")
    build_stills(stills, "--skip-bad").succeeded()
    edit_listing("set", lambda listing: listing["parts"][0]["origin"].update(terms=terms))
    page = Page("set")
    assert all(words in page.text for words in (f"{name}.jpg", terms, "<b>.jpg"))
    assert not [tag for tag, attributes in page.tags if tag in ("script", "b") or "onerror" in attributes]
    assert "\x1b" not in pipeline("inspect", "set").succeeded("\\x1b[2J").text
    Path("set/README.md").unlink()
    pipeline("copy", "set", "carded").succeeded()
    assert r"\</dd\>\<script\>" in Path("carded/README.md").read_text()


def test_the_stills_with_the_worst_depth_come_first(stills):
    save(np.full(box().shape, 7, np.uint8), stills / "depth/003.png")
    half = box(5)
    half[:, : np.flatnonzero(half.any(0)).mean().astype(int)] = False
    save(depth_of(half), stills / "depth/005.png")
    build_stills(stills, "--shard-size", 2).succeeded()
    text = Page("set").text.partition("separates the object worst")[2]
    assert 0 < text.index("003.jpg") < text.index("005.jpg") < text.index("000.jpg")
    flat, halved, *sharp = (sample.separation for sample in surveyed("set").worst)
    assert (flat, *sharp) == pytest.approx([0, 1, 1, 1, 1, 1])
    assert 0.5 < halved < 0.9


def test_an_object_between_near_and_far_counts_as_separated():
    depth = np.repeat(np.uint8([0, 128, 255]), 10)
    assert survey.separation(depth, depth == 128) == 1
    assert survey.separation(depth, depth > 255) is None


def test_the_charts_count_mask_areas_and_find_the_way_that_videos_slide(sets):
    found = surveyed(sets / "videos")
    assert found.areas[int(box().mean() * survey.AREA_BINS)] == found.areas.sum() == 10
    # Each video's last frame has flow to the frame before.
    right, left = (np.roll(found.directions, shift)[:3].sum() for shift in (1, 1 - survey.DIRECTIONS // 2))
    assert (right, left) == pytest.approx((8, 2), abs=0.3)


def test_reading_the_wheel_undoes_torchvisions():
    flow = np.random.default_rng(0).normal(size=(40, 40, 2))
    picture = flow_to_image(torch.tensor(flow).float().permute(2, 0, 1)).permute(1, 2, 0).numpy()
    assert distance(read_wheel(picture), flow / np.linalg.norm(flow, axis=-1).max()).max() < 0.03


def test_a_large_part_is_sampled_and_the_page_says_so(sets, monkeypatch):
    monkeypatch.setattr(survey, "_MOST_SURVEYED", 8)
    assert "7 of 12 labelled samples" in Page(sets / "stills").text
