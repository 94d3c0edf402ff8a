"""LightningModules that train the models."""

from torch_align.training.closed_form import ClosedFormFit as ClosedFormFit
from torch_align.training.detector_fit import DetectorFit as DetectorFit
from torch_align.training.experts_fit import ExpertsFit as ExpertsFit
from torch_align.training.experts_fit import TrainedView as TrainedView
from torch_align.training.forest_fit import ForestFit as ForestFit
from torch_align.training.gradient import GradientFit as GradientFit
from torch_align.training.gradient import Phase as Phase
from torch_align.training.incremental import IncrementalFit as IncrementalFit
from torch_align.training.judge_fit import JudgeFit as JudgeFit
from torch_align.training.mtcnn_fit import MTCNNFit as MTCNNFit
