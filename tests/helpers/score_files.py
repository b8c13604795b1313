"""Reads all that `evaluate` writes: its table, JSON, CSV and page."""

import base64
import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np

from commands import evaluate
from datasets_on_disk import pixels

FILES = ["--json", "scores.json", "--csv", "frames.csv", "--html", "errors.html"]


class Page(HTMLParser):
    """What a browser would find: the tags, the text, and each video's heading, curve and pictures."""

    def __init__(self, html=None):
        super().__init__()
        self.tags, self.text, self.videos, self._in_heading = set(), "", [], False
        self.feed(html or Path("errors.html").read_text())
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        assert "href" not in attributes and attributes.get("src", "data:").startswith("data:")
        self._in_heading |= tag == "h3"
        if tag == "article":
            self.videos.append({"name": "", "pictures": []})
        elif tag == "polyline":
            x, y = np.array([point.split(",") for point in attributes["points"].split()], float).T
            self.videos[-1] |= {"time": x / 100, "J": 1 - y / 100}
        elif tag == "img":
            self.videos[-1]["pictures"].append(pixels(base64.b64decode(attributes["src"].partition(",")[2])))

    def handle_endtag(self, tag):
        self._in_heading &= tag != "h3"

    def handle_data(self, data):
        self.text += data
        if self._in_heading:
            self.videos[-1]["name"] += data


def results(*arguments):
    text = evaluate(*arguments, *FILES).succeeded().text
    with Path("frames.csv").open(newline="") as stream:
        return text, json.loads(Path("scores.json").read_text()), list(csv.DictReader(stream)), Page()
