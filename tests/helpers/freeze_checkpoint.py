"""Adds a run's file to `tests/released`: python tests/helpers/freeze_checkpoint.py RUN/X.safetensors FILE.xz

Names, shapes and configuration stay as `fit` wrote them. The values repeat with a short period, so that the
file compresses to kilobytes.
"""

import lzma
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from datasets_on_disk import sliding
from trainer.checkpoints.checkpoint import load_checkpoint

PERIOD = 61


def logits_of(checkpoint):
    network, _ = load_checkpoint(checkpoint)
    clips = (np.stack(sliding(seed, len(network.clip), 64, 64)) for seed in (1, 2))
    image, flow = (torch.tensor(clip).permute(0, 3, 1, 2)[None] / 255 for clip in clips)
    with torch.inference_mode():
        return network(image, flow)[0, :, ::8, ::8].numpy()


def periodic(name, tensor, rng):
    if name.endswith((".mean", ".std")) or name.startswith("adam.step/") or not tensor.is_floating_point():
        return tensor
    period = rng.normal(size=PERIOD)
    values = torch.tensor(np.resize(period - period.mean(), tensor.shape), dtype=tensor.dtype)
    if name.startswith("adam.exp_avg_sq/"):
        return values.square()
    if tensor.dim() > 1:
        return values / tensor[0].numel() ** 0.5
    return 0.1 * values + name.endswith(("weight", "running_var"))


def freeze(original, frozen):
    rng = np.random.default_rng(0)
    with safe_open(original, "pt") as stored, tempfile.NamedTemporaryFile() as file:
        tensors = {name: periodic(name, tensor, rng) for name, tensor in stored.get_tensors().items()}
        save_file(tensors, file.name, stored.metadata())
        with lzma.open(frozen, "xb") as compressed:
            compressed.write(Path(file.name).read_bytes())
        if original.name == "model.safetensors":
            np.savetxt(frozen.with_suffix(".logits"), logits_of(file.name).reshape(16, 8), "%.6g")


if __name__ == "__main__":
    freeze(*map(Path, sys.argv[1:]))
