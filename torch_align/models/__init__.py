"""Models: weights and `forward`. Solvers and LightningModules train them."""

from torch_align.models.cascade import Cascade, Stage
from torch_align.models.detector import FaceDetector
from torch_align.models.features import HOG
from torch_align.models.regressors import Linear

__all__ = ["HOG", "Cascade", "FaceDetector", "Linear", "Stage"]
