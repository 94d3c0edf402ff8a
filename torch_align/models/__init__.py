"""Models: weights and `forward`. Solvers and LightningModules train them."""

from torch_align.models.adapted import Adapted as Adapted
from torch_align.models.cascade import Cascade as Cascade
from torch_align.models.detectors.base import Detector as Detector
from torch_align.models.detectors.face_detector import FaceDetector as FaceDetector
from torch_align.models.detectors.mtcnn import MTCNN as MTCNN
from torch_align.models.detectors.no_detector import NoDetector as NoDetector
from torch_align.models.detectors.object_detector import ObjectDetector as ObjectDetector
from torch_align.models.detectors.single_network import (
    SingleNetworkDetector as SingleNetworkDetector,
)
from torch_align.models.detectors.taught import TaughtDetector as TaughtDetector
from torch_align.models.detectors.whole_picture import WholePictureDetector as WholePictureDetector
from torch_align.models.detectors.yunet import YuNet as YuNet
from torch_align.models.experts import PatchExperts as PatchExperts
from torch_align.models.features.base import Features as Features
from torch_align.models.features.hog import HOG as HOG
from torch_align.models.features.local_binary import LocalBinary as LocalBinary
from torch_align.models.features.patches import Crop as Crop
from torch_align.models.features.patches import Patches as Patches
from torch_align.models.features.pixels import Pixels as Pixels
from torch_align.models.judge import Judge as Judge
from torch_align.models.landmarker import Landmarker as Landmarker
from torch_align.models.multiview import MultiView as MultiView
from torch_align.models.multiview import ViewModel as ViewModel
from torch_align.models.object_cascade import ObjectCascade as ObjectCascade
from torch_align.models.registry import register as register
from torch_align.models.regressors.autoencoder import AutoEncoder as AutoEncoder
from torch_align.models.regressors.base import Regressor as Regressor
from torch_align.models.regressors.convnets import FaceNets as FaceNets
from torch_align.models.regressors.convnets import PointNets as PointNets
from torch_align.models.regressors.forest import Forest as Forest
from torch_align.models.regressors.linear import Linear as Linear
from torch_align.models.regressors.network import CellConvolution as CellConvolution
from torch_align.models.regressors.network import Network as Network
from torch_align.models.regressors.transformer import VotingViT as VotingViT
from torch_align.models.regressors.voting import VotingResNet as VotingResNet
from torch_align.models.stage import Stage as Stage
from torch_align.models.tree_cascade import TreeCascade as TreeCascade
