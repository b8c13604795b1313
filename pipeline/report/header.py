"""The card's YAML header, from which Hugging Face `datasets` and the hub learn a set's files and columns."""

import hashlib
import json
from collections.abc import Sequence

from pipeline.shardset.schema import DEPTH, FLOW, IMAGE, INFO, MASK, Listing, Part


def card_header(listing: Listing) -> str:
    """Returns the header. The configuration `default` has every part, and in a mix each has its own too."""
    configs = {"default": listing.parts}
    if listing.parts[1:]:
        # No part's name has a dot.
        configs |= {f"{part.name}{'.part' * (part.name == 'default')}": [part] for part in listing.parts}
    lines = ["configs:"]
    for name, parts in configs.items():
        # `datasets` caches by the folder's name and this header, so the header must change with the shards.
        content = hashlib.sha256("".join(part.fingerprint for part in parts).encode()).hexdigest()
        lines += [
            f"- config_name: {_quoted(name)}",
            f"  description: {_quoted(f'Shards {content[:16]}')}",
            "  data_files:",
            "  - split: train",
            f"    path: [{', '.join(_quoted(f'{part.name}/*.tar') for part in parts)}]",
        ]
    lines.append("dataset_info:")
    for name, parts in configs.items():
        lines += [f"- config_name: {_quoted(name)}", "  features:"]
        lines += [f"  - {{name: {column}, dtype: {kind}}}" for column, kind in _columns(parts).items()]
    return "\n".join(["---", *lines, "---\n"])


def _columns(parts: Sequence[Part]) -> dict[str, str]:
    """Left to guess them, `datasets` refuses samples that differ in their members."""
    depth = [DEPTH] if any(part.origin.estimator.kind == "depth" for part in parts) else []
    return dict.fromkeys([IMAGE, FLOW, MASK, *depth], "image") | {INFO: "json", "__key__": "string"}


def _quoted(text: str) -> str:
    """A JSON string is a YAML string. Bare, a part called `no` or `1e3` would not be text."""
    return json.dumps(text)
