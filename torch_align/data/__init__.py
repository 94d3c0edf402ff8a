"""Data sets: their files, their splits and their LightningDataModules."""

from torch_align.data.detection import DetectionDataModule as DetectionDataModule
from torch_align.data.faceset import FaceSet as FaceSet
from torch_align.data.landmarks import LandmarkDataModule as LandmarkDataModule
from torch_align.data.landmarks import OtherFaces as OtherFaces
from torch_align.data.scenes import Source as Source
from torch_align.data.views import View as View
from torch_align.formats.labels.tables import LabelError as LabelError
from torch_align.solvers.batch import Batch as Batch
