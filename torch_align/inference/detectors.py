"""Choosing the detector: ours, one from a file, or any function."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch_align.arrays import Array
from torch_align.formats.model_card import fingerprint
from torch_align.formats.model_file import WEIGHTS, ModelFileError, read_model
from torch_align.formats.mtcnn_file import holds_published_mtcnn, read_published_mtcnn
from torch_align.models.detectors.base import Detector
from torch_align.models.detectors.function import FunctionDetector
from torch_align.models.detectors.yunet import YuNet

SHIPPED_DETECTOR = WEIGHTS / "detector.safetensors"


type DetectorLike = Detector | Callable[[Array], Any] | str | os.PathLike[str]


def load_detector(path: str | os.PathLike[str] | None = None) -> Detector:
    """Open a detector, for `load` or `export`.

    Args:
        path: A model file that holds one; by default the detector that ships.

    Returns:
        The detector, on the CPU.
    """
    path = SHIPPED_DETECTOR if path is None else path
    detector = read_model(path)[0].get("detector")
    if not isinstance(detector, Detector):
        raise ModelFileError(f"{path}: holds no face detector")
    return detector


def as_detector(detector: DetectorLike | None) -> Detector:
    """A detector from one, a function, our file, YuNet's or MTCNN's files, or None for ours."""
    if detector is None:
        return load_detector()
    if detector == "mtcnn":
        return read_model(WEIGHTS / "mtcnn.safetensors")[0]["landmarker"]
    if isinstance(detector, str | os.PathLike):
        if holds_published_mtcnn(Path(detector)):
            return read_published_mtcnn(Path(detector))
        return (
            YuNet(detector) if Path(detector).suffix.lower() == ".onnx" else load_detector(detector)
        )
    if isinstance(detector, Detector):
        return detector
    if not callable(detector):
        raise TypeError(f"a detector is a callable or a file's path, not {type(detector).__name__}")
    return FunctionDetector(detector)


def is_shipped(detector: Detector) -> bool:
    # Those who may not use our weights may well delete them.
    is_comparable = detector.is_saved and SHIPPED_DETECTOR.is_file()
    return is_comparable and fingerprint(detector) == fingerprint(load_detector())
