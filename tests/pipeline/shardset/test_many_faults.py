"""A listing or an index with millions of faults is refused by its first, in little memory."""

import json
import resource

import pytest

from commands import spawn
from damage import index_of, replace_file

HERE = "the faults"


def within_3_gb(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9, 3 * 10**9))

    return spawn("pipeline", *arguments, preexec_fn=cap)


def with_faults(document, path, count):
    *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
    inside = document
    for step in parents:
        inside = inside[step]
    is_array, inside[last] = isinstance(inside[last], list), HERE
    faults = (
        "[" + "{}," * count + "{}]" if is_array else "{" + ",".join(f'"{n}":[]' for n in range(count)) + "}"
    )
    return json.dumps(document).replace(f'"{HERE}"', faults).encode()


@pytest.mark.parametrize(
    "path",
    [
        "parts",
        "parts.0.videos",
        "parts.0.shards",
        "parts.0.shards.0.videos",
        "parts.0.shards.0.skipped",
        "parts.0.origin.settings",
        "parts.0.origin.estimator.settings",
    ],
)
def test_a_listing_is_refused_at_any_depth(path, mixed):
    file = mixed / "shardset.json"
    file.write_bytes(with_faults(json.loads(file.read_text()), path, 2_900_000))
    within_3_gb("inspect", mixed).refused(f"not a valid listing ({path}.0")


@pytest.mark.parametrize("path", ["samples", "samples.0.members"])
def test_an_index_is_refused_at_any_depth(path, mixed):
    replace_file(mixed, "index", with_faults(index_of(mixed), path, 2_900_000))
    within_3_gb("verify", mixed).refused(f"is damaged: {path}.0")


def test_a_listing_with_too_many_values_to_parse_is_refused_unparsed(tmp_path):
    (tmp_path / "shardset.json").write_bytes(with_faults({"format": 1, "parts": []}, "parts", 33_000_000))
    within_3_gb("inspect", tmp_path).refused("over the limit of 6,000,000 JSON values")
