"""The refining stage: its plumbing with a tiny random SAM 2, and its results with the real one."""

import json
import weakref
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

from commands import evaluate, in_process
from datasets_on_disk import box, save, sliding, texture
from pipeline.estimators.sam import Sam
from pipeline.flow.maker import numbered
from sams import real_sam, save_tiny_sam
from trainer.inference import Prediction, Segmenter
from trainer.inference.prediction import logits_of
from trainer.inference.refine import refine
from trainer.inference.refine.guard import guarded
from trainer.scores.measures import region_similarity as iou
from video_files import write_video

SHAPE = (192, 256)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return ["--sam-model", save_tiny_sam(tmp_path_factory.mktemp("sam")), "--sam-size", 64]


@pytest.fixture(scope="module")
def sam():
    return Sam.locate(str(real_sam()), 256).load("cpu")


def predict(*arguments, out="out"):
    return in_process("trainer.predict", "--device=cpu", "--out", out, *arguments)


def masks_in(folder):
    return np.array(
        [np.asarray(Image.open(file).convert("L")) > 0 for file in sorted(Path(folder).iterdir())]
    )


def disc(x, y, radius=24):
    return cv2.circle(np.zeros(SHAPE, np.uint8), (x, y), radius, 1, -1) > 0


def scene(*objects, backdrop=data.moon):
    """Coloured objects, each given by its mask, on a photographed surface."""
    frame = np.dstack([backdrop()[: SHAPE[0], : SHAPE[1]]] * 3)
    for mask, colour in zip(objects, [(220, 40, 30), (30, 70, 230)], strict=False):
        frame[mask] = colour
    return frame


def blurred(mask):
    """What a weak network makes of it."""
    return np.roll(cv2.dilate(mask.view(np.uint8), np.ones((9, 9))), (4, 3), (0, 1)) > 0


def refined(sam, frames, masks):
    rough = (Prediction(logits_of(mask), mask.shape) for mask in masks)
    return [prediction.mask for _, prediction in refine(sam, zip(numbered(frames), rough, strict=True))]


@pytest.mark.slow
def test_a_weak_networks_masks_of_a_real_video_get_better_and_a_bystander_goes(sam, shared):
    files = sorted((shared / "data/DAVIS/JPEGImages/480p/bear").iterdir())[:5]
    truth = masks_in(shared / "data/DAVIS/Annotations/480p/bear")[:5]
    rough = [np.roll(cv2.dilate(mask.view(np.uint8), np.ones((25, 25))), 12, 1) > 0 for mask in truth]
    rough[1][20:120, 700:800], rough[3][:] = True, False
    masks = refined(sam, [np.array(Image.open(file)) for file in files], rough)
    assert max(map(iou, rough, truth)) < 0.8 < 0.88 < min(map(iou, masks, truth))


@pytest.mark.slow
def test_an_object_that_enters_late_and_one_that_leaves_get_a_track_each_across_windows(sam, monkeypatch):
    monkeypatch.setattr("trainer.inference.refine._WINDOW_FRAMES", 5)
    nothing = np.zeros(SHAPE, bool)
    leaving = [disc(90 - 8 * n, 60) if n < 6 else nothing for n in range(8)]
    entering = [disc(230 - 6 * n, 140) if n > 1 else nothing for n in range(8)]
    truth = [one | other for one, other in zip(leaving, entering, strict=True)]
    masks = refined(sam, map(scene, leaving, entering), map(blurred, truth))
    assert min(map(iou, masks, truth)) > 0.88 > 0.75 > max(iou(blurred(mask), mask) for mask in truth)


@pytest.mark.slow
def test_an_object_that_passes_between_two_sampled_frames_is_found(sam, monkeypatch):
    monkeypatch.setattr("trainer.inference.refine._SAMPLED_FRAMES", 2)
    truth = [disc(60 + 9 * n, 90) & (0 < n < 4) for n in range(5)]
    assert min(map(iou, refined(sam, map(scene, truth), map(blurred, truth)), truth)) > 0.6


@pytest.mark.slow
def test_a_line_that_the_rough_masks_have_is_kept(sam):
    bodies = [disc(60 + 5 * n, 60) for n in range(3)]
    lines = [cv2.line(np.zeros(SHAPE, np.uint8), (60 + 5 * n, 84), (200, 180), 1) > 0 for n in range(3)]
    masks = refined(sam, map(scene, bodies), map(np.logical_or, bodies, lines))
    assert all(mask[line].mean() > 0.9 for mask, line in zip(masks, lines, strict=True))


@pytest.mark.slow
def test_each_object_of_a_still_is_refined_and_the_cutout_has_that_edge():
    objects = disc(60, 60), disc(190, 130, 30)
    save(scene(*objects), Path("photo.png"))
    save(blurred(truth := objects[0] | objects[1]), Path("rough/photo.png"))
    predict(
        "photo.png", "--masks-from=rough", "--cutout", "--sam-model", real_sam(), "--sam-size=256"
    ).succeeded()
    assert iou(np.asarray(Image.open("out/cutouts/photo.png"))[..., 3] > 127, truth) > 0.9


@pytest.mark.slow
def test_motion_alone_finds_what_moves_and_a_cut_ends_its_track():
    moving, still = [disc(60 + 6 * n, 60) for n in range(4)], scene(disc(84, 60), backdrop=data.gravel) // 2
    write_video(Path("clip.mp4"), [*map(scene, moving, [disc(190, 130)] * 4), still, still, still])
    outcome = predict("clip.mp4", "--cutout", "--sam-model", real_sam(), "--sam-size=256")
    outcome.succeeded("finds what moves", "Nothing moves from 00004 to 00006")
    masks = masks_in("out/masks")
    assert min(map(iou, masks, moving)) > 0.85 and not masks[4:].any()


@pytest.mark.parametrize(("apart", "kept"), [(range(5, 15), []), (range(5, 30), range(5, 30))])
def test_the_guard_keeps_the_rough_masks_where_the_two_differ_for_long(apart, kept, capsys):
    rough, near, far = (logits_of(disc(x, 60)) for x in (60, 64, 200))
    frames = numbered([scene()] * 40)
    pairs = [((at, Prediction(rough, SHAPE)), far if at.place in apart else near) for at in frames]
    assert [frame.place for (frame, _), logits in guarded(pairs) if logits is rough] == list(kept)
    assert ("Kept the rough masks of 00005 to 00029" in capsys.readouterr().err) == bool(kept)


def test_a_long_video_holds_few_frames_and_gives_each_back_in_order(tiny, monkeypatch):
    monkeypatch.setattr("trainer.inference.refine._WINDOW_FRAMES", 16)
    held, empty = [], Prediction(logits_of(np.zeros((64, 96))), (64, 96))

    def rough():
        for frame in numbered([texture(0)] * 400):
            held.append(weakref.ref(frame))
            yield frame, empty

    results = refine(Sam.locate(str(tiny[1]), 64).load("cpu"), rough())
    for place, (frame, prediction) in enumerate(results):
        assert frame.place == place and not prediction.mask.any()
        assert sum(each() is not None for each in held) < 120
    assert place == 399


def test_the_command_and_the_class_agree_and_results_of_both_kinds_never_mix(learnt, tiny):
    for number, frame in enumerate(frames := sliding(0, 3)):
        save(frame, Path(f"clip/{number}.png"))
        save(box(), Path(f"truth/clip/{number}.png"))
    command = ["clip", "--checkpoint", learnt, "--flow-model=dis"]
    predict(*command, *tiny).refused("Add --refine")
    predict(*command, "--refine", *tiny).succeeded("Refining with")
    segmenter = Segmenter(learnt, True, sam_model=tiny[1], sam_size=64, flow_model="dis", device="cpu")
    assert np.array_equal([prediction.mask for prediction in segmenter.video(frames)], masks_in("out/masks"))
    predict(*command).refused("other options")
    evaluate("--predictions=out", "--truth=truth", "--json=scores.json").succeeded("refined")
    assert json.loads(Path("scores.json").read_text())["refined"]


def test_given_masks_must_fit_their_frames_and_an_empty_one_stays_empty(tiny):
    write_video(Path("clip.mp4"), sliding(0, 2))
    save(np.zeros((64, 96), bool), Path("rough/clip/00000.png"))
    predict("clip.mp4", "--masks-from=rough", *tiny).refused("has no file named 00001")
    save(np.zeros((96, 64), bool), Path("rough/clip/00001.png"))
    predict("clip.mp4", "--masks-from=rough", *tiny).refused("is 64x96, but its frame is 96x64")
    save(np.zeros((64, 96), bool), Path("rough/clip/00001.png"))
    predict("clip.mp4", "--masks-from=rough", *tiny).succeeded()
    assert masks_in("out/masks").shape == (2, 64, 96) and not masks_in("out/masks").any()


def test_motion_alone_cannot_serve_a_photo(tiny):
    predict(save(texture(0), Path("photo.png")), *tiny).refused("nothing moves", "--checkpoint")
