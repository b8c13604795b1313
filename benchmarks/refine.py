"""Refining a whole video, choice of anchors included, against transformers' plain tracking from one mask."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate
from transformers import Sam2VideoConfig, Sam2VideoInferenceSession, Sam2VideoModel, Sam2VideoVideoProcessor

from benchmarks.material import Material
from benchmarks.race import Result, race
from pipeline.estimators.protocols import Rgb
from pipeline.flow.maker import numbered
from trainer.inference.path import Refiner
from trainer.inference.prediction import Mask, Prediction, logits_of
from trainer.inference.refine import refine
from trainer.inference.refine.masks import iou
from trainer.runtime.hardware import Hardware

_FRAMES = 300


def compare(material: Material, hardware: Hardware) -> Iterator[Result]:
    root, size = material.videos(1, _FRAMES), 1024 if hardware.is_gpu else 512
    images, masks = (sorted(root.glob(f"{kind}/*/*")) for kind in ("images", "masks"))
    frames = [np.array(Image.open(file)) for file in images]
    given = [np.array(Image.open(file).convert("L")) > 127 for file in masks]
    refiner = Refiner(None, size, hardware)
    sam, network = refiner.load(len(frames)), library_sam(refiner.sam.folder, size)
    network.to(hardware.device, hardware.precision)

    def plainly() -> list[Mask]:
        tracked = track_plainly(network, frames, given[0])
        return [(interpolate(x, given[0].shape, mode="bilinear")[0, 0] > 0).cpu().numpy() for x in tracked]

    def refined() -> list[Mask]:
        rough = (Prediction(logits_of(mask), mask.shape) for mask in given)
        return [prediction.mask for _, prediction in refine(sam, zip(numbered(frames), rough, strict=True))]

    plain, ours = race(plainly, refined, items=len(frames), rounds=2 if hardware.is_gpu else 1)
    yield Result(
        work=f"Refining {len(frames)} frames with {refiner.sam}",
        unit="frames",
        plain=plain.rate,
        ours=ours.rate,
        gap=1 - float(iou(np.array(ours.output), np.array(plain.output)).mean()),
        most_gap=0.1,
        gap_in="in mean IoU",
    )


def library_sam(folder: Path, size: int) -> Sam2VideoModel:
    """Loads transformers' own model, set up for pictures of this size."""
    config = Sam2VideoConfig.from_pretrained(folder)
    config.image_size, config.memory_attention_rope_feat_sizes = size, [size // 16] * 2
    config.prompt_encoder_config.image_size = size
    config.vision_config.backbone_feature_sizes = [[size // 4 >> level] * 2 for level in range(3)]
    return Sam2VideoModel.from_pretrained(folder, config=config).eval()


@torch.inference_mode()
def track_plainly(network: Sam2VideoModel, frames: Iterable[Rgb], first_mask: Mask) -> Iterator[Tensor]:
    """Yields each frame's logits [1, 1, size / 4, size / 4] from a streaming session."""
    size, device = network.config.image_size, network.device
    processor = Sam2VideoVideoProcessor(size={"height": size, "width": size})
    session = Sam2VideoInferenceSession(
        inference_device=device,
        inference_state_device=device,
        video_storage_device=device,
        dtype=network.dtype,
    )
    mask = interpolate(torch.tensor(first_mask)[None, None].float(), size, mode="bilinear", antialias=True)
    session.add_mask_inputs(session.obj_id_to_idx(1), 0, (mask >= 0.5).float())
    session.obj_with_new_inputs = [1]
    for frame in frames:
        pixels = processor(videos=frame[None], device=device, return_tensors="pt").pixel_values_videos[0, 0]
        yield network(session, frame=pixels.to(network.dtype)).pred_masks.float()
