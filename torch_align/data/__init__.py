"""Data sets: their files, their splits and their LightningDataModules."""

from torch_align.data.detection import DetectionDataModule
from torch_align.data.faceset import FaceSet
from torch_align.data.landmarks import LandmarkDataModule, OtherFaces
from torch_align.data.scenes import Source
from torch_align.data.views import View
from torch_align.formats.labels.tables import LabelError
from torch_align.solvers.batch import Batch

__all__ = [
    "Batch",
    "DetectionDataModule",
    "FaceSet",
    "LabelError",
    "LandmarkDataModule",
    "OtherFaces",
    "Source",
    "View",
]
