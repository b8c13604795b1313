"""No set holds flow across a scene cut."""

from pathlib import Path

import pytest

from commands import build_videos, in_process, own_folders, pipeline
from datasets_on_disk import SPEED, box, depth_of, samples_of, save, sliding
from video_files import write_video

# Three shots in different light. The second has one frame.
FRAMES = [
    *(frame // 3 for frame in sliding(0, 3)),
    sliding(1, 1)[0] // 3 + 170,
    *(at // 3 + 85 for at in sliding(2, 3)),
]


def assert_flow_stays_in_its_shot(folder):
    motions = [sample["json"]["motion"] for sample in samples_of(folder).values()]
    assert [motion["step"] for motion in motions] == [1, 1, -1, 0, 1, 1, -1]
    assert [motion["peak"] for motion in motions] == pytest.approx([*[SPEED] * 3, 0, *[SPEED] * 3], abs=1.5)


@pytest.fixture(params=["file", "folder"])
def clip(request):
    for number, frame in enumerate(FRAMES):
        save(box(number), Path(f"masks/edit/{number:05d}.png"))
        save(depth_of(box(number)), Path(f"depth/edit/{number:05d}.png"))
        if request.param == "folder":
            save(frame, Path(f"images/edit/{number:05d}.jpg"), quality=95)
    if request.param == "file":
        write_video(Path("images/edit.mp4"), FRAMES)
    return Path()


@pytest.mark.parametrize("shard_size", [3, 128], ids=["a cut between shards", "one shard"])
def test_a_build_takes_no_flow_across_a_cut(clip, shard_size):
    build_videos(clip, "--shard-size", shard_size).succeeded()
    assert_flow_stays_in_its_shot("set")


def test_nor_does_reflow(clip):
    pipeline(*own_folders("videos", clip), "--depth-from", "depth", "--out", "set").succeeded()
    in_process("pipeline.__main__", "reflow", "set", "--flow-model", "dis", "--out", "new").succeeded()
    assert_flow_stays_in_its_shot("new")
