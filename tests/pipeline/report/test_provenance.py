from dataclasses import replace
from pathlib import Path

from commands import build_stills, evaluate, pipeline
from datasets_on_disk import edit_listing, listing_of
from pipeline.build import fill
from pipeline.shardset.reader import ShardSet
from pipeline.shardset.writer import write_shard

RELEASED = Path(__file__).parents[2] / "released" / "set-1"


def test_the_model_labelled_share_follows_the_samples(stills, run, monkeypatch):
    def marked(sample):
        return replace(sample, labelled_by="sam") if sample.info.source < "002" else sample

    monkeypatch.setattr(fill, "write_shard", lambda slot, samples: write_shard(slot, map(marked, samples)))
    build_stills(stills, "--shard-size", 3).succeeded()
    pipeline("inspect", "set").succeeded("Model-labelled", "2 of 7 masks (29%), by sam")
    assert "Model-labelled: 2 of 7 masks" in Path("set/README.md").read_text()
    pipeline("select", "set", "--match", "00[12].jpg", "--out", "few").succeeded()
    evaluate("--checkpoint", run, "--shards", "few", "--allow-overlap").succeeded("model-labelled: 1 of 2")


def test_a_part_with_other_flow_says_where_its_pictures_came_from(mixed):
    earlier = {"source": "theirs", "identity": "a" * 64, "estimator": {"kind": "flow", "name": "raft"}}
    edit_listing(mixed, lambda listing: listing["parts"][0]["origin"].update(reflows=[earlier]))
    pipeline("inspect", mixed).succeeded(f"theirs (identity {'a' * 64}), which had flow by raft")


def test_a_set_with_neither_is_written_as_before():
    written = ShardSet(RELEASED).listing.model_dump(mode="json")["parts"][0]
    released = listing_of(RELEASED)["parts"][0]
    assert "model_labelled" not in written["shards"][0] and "reflows" not in written["origin"]
    assert written["origin"].keys() - released["origin"].keys() <= {"partial"}
