"""Facial landmarks from cascaded regression over HOG features.

Names are imported on first use, so that predicting never pays for Lightning, nor `--help` for
PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from torch_align.names import MODEL_NAMES as MODEL_NAMES

if TYPE_CHECKING:
    from torch_align.inference.aligner import Aligner as Aligner
    from torch_align.inference.loader import load as load

_MODULES = {
    "inference.aligner": ("Aligner",),
    "inference.loader": ("load",),
    "images.augmentation": ("Augmentation",),
    "geometry.jitter": ("Jitter",),
    "images.crops": ("Crops", "Template", "crop_faces"),
    "data": ("DetectionDataModule", "LandmarkDataModule", "OtherFaces", "Source", "View"),
    "inference.detectors": ("YuNet", "load_detector"),
    "formats.dlib_file": ("write_dlib",),
    "images.drawing": ("draw",),
    "evaluation.evaluate": ("evaluate",),
    "inference.exporting": ("export",),
    "geometry.faces": ("Faces",),
    "inference.loss": ("LandmarkLoss",),
    "formats.model_file": ("ModelCard",),
    "models": (
        "Cascade",
        "Stage",
        "HOG",
        "Linear",
        "Network",
        "CellConvolution",
        "Crop",
        "VotingResNet",
        "TreeCascade",
        "Pixels",
        "Forest",
        "MultiView",
        "ViewModel",
        "PatchExperts",
        "Judge",
        "FaceDetector",
        "MTCNN",
        "AutoEncoder",
        "FaceNets",
        "PointNets",
        "Patches",
        "LocalBinary",
    ),
    "geometry.schemes": ("FIVE", "IBUG68", "WFLW98", "Scheme"),
    "solvers": ("DeltaR", "UpdateRule"),
    "training": (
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
    ),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = ["MODEL_NAMES", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
