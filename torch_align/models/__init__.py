"""Models: weights and `forward`. Solvers and LightningModules train them."""

from torch_align.models.cascade import Cascade
from torch_align.models.detector import FaceDetector
from torch_align.models.features import HOG
from torch_align.models.network import CellConvolution, Network
from torch_align.models.regressors import Linear
from torch_align.models.stage import Stage
from torch_align.models.tree_cascade import TreeCascade
from torch_align.models.trees import Forest, Pixels
from torch_align.models.voting import Crop, VotingResNet

__all__ = [
    "HOG",
    "Cascade",
    "CellConvolution",
    "Crop",
    "FaceDetector",
    "Forest",
    "Linear",
    "Network",
    "Pixels",
    "Stage",
    "TreeCascade",
    "VotingResNet",
]
