"""LightningModules that train the models."""

from torch_align.training.closed_form import ClosedFormFit
from torch_align.training.detector_fit import DetectorFit
from torch_align.training.forest_fit import ForestFit
from torch_align.training.gradient import GradientFit, Phase
from torch_align.training.incremental import IncrementalFit

__all__ = ["ClosedFormFit", "DetectorFit", "ForestFit", "GradientFit", "IncrementalFit", "Phase"]
