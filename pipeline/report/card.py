"""The dataset card: a set's `README.md`."""

import re

from pipeline.common.console import one_line
from pipeline.report.facts import facts_of
from pipeline.report.header import card_header
from pipeline.shardset.mix import estimator_notes
from pipeline.shardset.schema import Listing, Part

_MEMBERS = """\
| Member | Content |
|---|---|
| `KEY.image.jpg` | The image, upright RGB |
| `KEY.flow.jpg` | Its optical flow on the Middlebury colour wheel, scaled by its own largest vector |
| `KEY.mask.png` | 0 or 255; absent on an unlabelled frame |
| `KEY.depth.png` | The depth that the flow was made from, where it is synthetic |
| `KEY.json` | Source, size, split, video, frame and motion |
"""

_LOADING = """\
From this folder, with stock `webdataset`:

```python
from glob import glob

import webdataset

shards = sorted(glob("./*/*.tar"))
inert = lambda name: name.endswith((".jpg", ".png", ".json"))  # decode() would unpickle some others
samples = webdataset.WebDataset(shards, shardshuffle=False, select_files=inert).decode("pil")
triplets = samples.select(lambda sample: "mask.png" in sample).to_tuple("image.jpg", "flow.jpg", "mask.png")
image, flow, mask = next(iter(triplets))
```

With Hugging Face `datasets` 4.7 or newer, `load_dataset("path/to/this/folder", split="train")` gives every
sample, and an unlabelled frame's mask is `None`. For one part of a mix, add its name as the second argument.
Or name the files and the columns yourself:

```python
from datasets import Features, Image, Json, load_dataset

pictures = {name: Image() for name in ("image.jpg", "flow.jpg", "mask.png", "depth.png")}
features = Features({**pictures, "json": Json()})
rows = load_dataset("webdataset", data_files="PART/*.tar", features=features, split="train")
image, flow, mask = (rows[0][name] for name in ("image.jpg", "flow.jpg", "mask.png"))
```

Stock readers ignore the parts' weights, and do not notice damage. `shardset.json` lists every file with its
SHA-256, and `flowshards verify .` checks them all.
"""


def dataset_card(listing: Listing) -> str:
    """Returns a set's README as Markdown, under a YAML header."""
    return "\n".join(
        [
            card_header(listing),
            f"# {' + '.join(as_text(part.name) for part in listing.parts)}\n",
            f"(Image, flow, mask) triplets as WebDataset shards: flowshards format {listing.format}.",
            "This page is generated. Once it is edited, the set cannot change until the page is moved.\n",
            *(_describe(part, listing) for part in listing.parts),
            *(f"{as_text(line)}\n" for line in estimator_notes(listing.parts)),
            "## Samples\n",
            _MEMBERS,
            "## Loading\n",
            _LOADING.replace("PART", listing.parts[0].name),
        ]
    )


def _describe(part: Part, listing: Listing) -> str:
    return f"## {as_text(part.name)}\n\n{as_list(facts_of(part, listing))}"


def as_list(facts: dict[str, str]) -> str:
    """Returns facts as a Markdown list."""
    return "".join(f"- {label}: {as_text(value)}\n" for label, value in facts.items())


def as_text(words: str) -> str:
    """Keeps a user's words on one line, and from being read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>&|~#])", r"\\\1", one_line(words))
