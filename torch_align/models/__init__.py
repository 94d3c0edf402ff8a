"""Models: weights and `forward`. Solvers and LightningModules train them."""

from torch_align.models.cascade import Cascade
from torch_align.models.detectors.base import Detector
from torch_align.models.detectors.face_detector import FaceDetector
from torch_align.models.detectors.mtcnn import MTCNN
from torch_align.models.detectors.yunet import YuNet
from torch_align.models.experts import PatchExperts
from torch_align.models.features.base import Features
from torch_align.models.features.hog import HOG
from torch_align.models.features.local_binary import LocalBinary
from torch_align.models.features.patches import Crop, Patches
from torch_align.models.features.pixels import Pixels
from torch_align.models.judge import Judge
from torch_align.models.landmarker import Landmarker
from torch_align.models.multiview import MultiView, ViewModel
from torch_align.models.registry import register
from torch_align.models.regressors.autoencoder import AutoEncoder
from torch_align.models.regressors.base import Regressor
from torch_align.models.regressors.convnets import FaceNets, PointNets
from torch_align.models.regressors.forest import Forest
from torch_align.models.regressors.linear import Linear
from torch_align.models.regressors.network import CellConvolution, Network
from torch_align.models.regressors.voting import VotingResNet
from torch_align.models.stage import Stage
from torch_align.models.tree_cascade import TreeCascade

__all__ = [
    "HOG",
    "MTCNN",
    "AutoEncoder",
    "Cascade",
    "CellConvolution",
    "Crop",
    "Detector",
    "FaceDetector",
    "FaceNets",
    "Features",
    "Forest",
    "Judge",
    "Landmarker",
    "Linear",
    "LocalBinary",
    "MultiView",
    "Network",
    "PatchExperts",
    "Patches",
    "Pixels",
    "PointNets",
    "Regressor",
    "Stage",
    "TreeCascade",
    "ViewModel",
    "VotingResNet",
    "YuNet",
    "register",
]
