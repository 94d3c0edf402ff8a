"""Models: weights and `forward`. Solvers and LightningModules train them."""

from torch_align.models.autoencoder import AutoEncoder
from torch_align.models.cascade import Cascade
from torch_align.models.convnets import FaceNets, PointNets
from torch_align.models.detector import FaceDetector
from torch_align.models.experts import PatchExperts
from torch_align.models.features import HOG
from torch_align.models.judge import Judge
from torch_align.models.local_binary import LocalBinary
from torch_align.models.mtcnn import MTCNN
from torch_align.models.multiview import MultiView, ViewModel
from torch_align.models.network import CellConvolution, Network
from torch_align.models.patches import Crop, Patches
from torch_align.models.regressors import Linear
from torch_align.models.stage import Stage
from torch_align.models.tree_cascade import TreeCascade
from torch_align.models.trees import Forest, Pixels
from torch_align.models.voting import VotingResNet

__all__ = [
    "HOG",
    "MTCNN",
    "AutoEncoder",
    "Cascade",
    "CellConvolution",
    "Crop",
    "FaceDetector",
    "FaceNets",
    "Forest",
    "Judge",
    "Linear",
    "LocalBinary",
    "MultiView",
    "Network",
    "PatchExperts",
    "Patches",
    "Pixels",
    "PointNets",
    "Stage",
    "TreeCascade",
    "ViewModel",
    "VotingResNet",
]
