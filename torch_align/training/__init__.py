"""LightningModules that train the models."""

from torch_align.training.closed_form import ClosedFormFit
from torch_align.training.detector_fit import DetectorFit
from torch_align.training.experts_fit import ExpertsFit, TrainedView
from torch_align.training.forest_fit import ForestFit
from torch_align.training.gradient import GradientFit, Phase
from torch_align.training.incremental import IncrementalFit
from torch_align.training.judge_fit import JudgeFit
from torch_align.training.mtcnn_fit import MTCNNFit

__all__ = [
    "ClosedFormFit",
    "DetectorFit",
    "ExpertsFit",
    "ForestFit",
    "GradientFit",
    "IncrementalFit",
    "JudgeFit",
    "MTCNNFit",
    "Phase",
    "TrainedView",
]
