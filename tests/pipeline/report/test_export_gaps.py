from pathlib import Path

from commands import build_videos, pipeline
from datasets_on_disk import write_videos
from pipeline.shardset.exported import exported_places


def test_no_flow_is_estimated_between_exported_frames_that_were_not_neighbours(tmp_path):
    write_videos(tmp_path, {"sparse": 9, "dense": 3})
    for mask in tmp_path.glob("masks/sparse/0000[123567].png"):
        mask.unlink()
    build_videos(tmp_path).succeeded()
    pipeline("export", "set", "--out", "out").succeeded("frames of sparse are not neighbours", "reflow")
    places = {
        folder.name: exported_places(folder, [file.name for file in folder.iterdir()])
        for folder in Path("out/JPEGImages").iterdir()
    }
    assert places == {"dense": None, "sparse": {"00000.jpg": 0, "00004.jpg": 4, "00008.jpg": 8}}
    build = ["build", "videos", "--images", "out/JPEGImages", "--masks", "out/Annotations"]
    pipeline(*build, "--flow-model", "dis", "--out", "anew").refused("sparse/00004.jpg", "reflow")
    pipeline(*build, "--flow-from", "out/JPEGFlows", "--out", "given").succeeded("6 frames")
