"""Our SAM 2 against transformers' own, and how its files are found."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from benchmarks.refine import library_sam, track_plainly
from datasets_on_disk import box, sliding
from pipeline.common.errors import UserError
from pipeline.estimators.sam import Sam, track
from sams import real_sam, save_tiny_sam


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny_sam(tmp_path_factory.mktemp("sam"))


def both_tracks(folder, size, frames, mask):
    sam = Sam.locate(str(folder), size).load("cpu")
    first, *others = sam.encode(frames)
    follow = sam.track([(first, torch.tensor(mask))])
    _, *theirs = track_plainly(library_sam(folder, size), frames, mask)
    return torch.cat([follow(features).logits for features in others]), torch.cat(theirs)[:, 0]


@pytest.mark.slow
def test_with_all_memories_the_real_models_track_is_transformers_and_with_few_it_is_close(
    shared, monkeypatch
):
    files = sorted((shared / "data/DAVIS/JPEGImages/480p/bear").iterdir())[:5]
    frames = [np.array(Image.open(file)) for file in files]
    mask = np.array(Image.open(shared / f"data/DAVIS/Annotations/480p/bear/{files[0].stem}.png").convert("L"))

    def least_iou():
        ours, theirs = (logits > 0 for logits in both_tracks(real_sam(), 256, frames, mask > 127))
        return ((ours & theirs).sum((1, 2)) / (ours | theirs).sum((1, 2))).min()

    assert least_iou() > 0.95
    monkeypatch.setattr(track, "_RECENT_FRAMES", 6)
    monkeypatch.setattr(track, "_BACKGROUND_STRIDE", 1)
    track._grid_of.cache_clear()
    try:
        assert least_iou() > 0.99
    finally:
        track._grid_of.cache_clear()


def test_the_encoder_gives_transformers_features(tiny):
    (frame,) = sliding(0, 1, 128, 128)
    (ours,) = Sam.locate(str(tiny), 128).load("cpu").encode([frame])
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    pixels = ((torch.tensor(frame) / 255 - mean) / std).movedim(-1, 0)[None]
    theirs = library_sam(tiny, 128).get_image_features(pixels).fpn_hidden_states
    for own, expected in zip(ours, theirs, strict=True):
        torch.testing.assert_close(own.flatten(2).permute(2, 0, 1), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_track_holds_no_more_after_many_frames_than_after_a_few(precision, tiny):
    sam = Sam.locate(str(tiny), 64, precision).load("cpu")
    (features,) = sam.encode(sliding(0, 1))
    follow, held = sam.track([(features, torch.tensor(box()))]), []
    for _ in range(24):
        assert follow(features).logits.isfinite().all()
        held.append(len(follow._recall()[0]))
    assert held[0] < held[16] == held[-1]


def test_files_that_are_not_a_whole_sam_are_refused_and_a_model_is_known_by_content(tiny, tmp_path):
    with pytest.raises(UserError, match="multiple of 32"):
        Sam.locate(str(tiny), 500)
    with pytest.raises(UserError, match=r"There is no .*config\.json"):
        Sam.locate(str(tmp_path))
    copy = shutil.copytree(tiny, tmp_path / "copy")
    assert Sam.locate(str(copy)).sha256 == Sam.locate(str(tiny)).sha256
    tensors = load_file(tiny / "model.safetensors")
    save_file(
        {name: x for name, x in tensors.items() if "memory_enc" not in name}, copy / "model.safetensors"
    )
    assert Sam.locate(str(copy)).sha256 != Sam.locate(str(tiny)).sha256
    with pytest.raises(UserError, match="its weights lack"):
        Sam.locate(str(copy)).load("cpu")
