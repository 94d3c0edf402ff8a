"""LightningModules that train the models."""

from torch_align.training.closed_form import ClosedFormFit
from torch_align.training.detector_fit import DetectorFit

__all__ = ["ClosedFormFit", "DetectorFit"]
