"""Segments videos and photos. These three names are the public Python interface."""

from pipeline.sources.videos import read_video
from trainer.inference.prediction import Prediction
from trainer.inference.segmenter import Segmenter

__all__ = ["Prediction", "Segmenter", "read_video"]
