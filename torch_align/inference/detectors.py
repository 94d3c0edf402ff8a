"""What finds the faces: our network, OpenCV's YuNet, or any function."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import cv2
import numpy as np
import torch

from torch_align.arrays import Array
from torch_align.formats.model_file import WEIGHTS, ModelFileError, read_model
from torch_align.formats.mtcnn_file import holds_published_mtcnn, read_published_mtcnn
from torch_align.geometry.boxes import FOREHEAD, box_array, check_box
from torch_align.images.picture import Picture
from torch_align.models.detectors.face_detector import Detections, FaceDetector

SHIPPED_DETECTOR = WEIGHTS / "detector.safetensors"


@runtime_checkable
class Detector(Protocol):
    def find_faces(self, picture: Picture, min_face: float) -> Detections:
        """The faces of a picture, on the CPU. Those under `min_face` pixels may be left out."""


DetectorLike: TypeAlias = Detector | Callable[[Array], Any] | str | os.PathLike[str]


def load_detector(path: str | os.PathLike[str] | None = None) -> FaceDetector:
    """The detector in a model file; by default the one that ships."""
    path = SHIPPED_DETECTOR if path is None else path
    detector = read_model(path)[0].get("detector")
    if not isinstance(detector, FaceDetector):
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


class FunctionDetector:
    """Adapts a function of an (H, W, 3) RGB uint8 array.

    It returns (N, 4) boxes, or a tuple of those and (N,) scores. None is no boxes.
    """

    def __init__(self, function: Callable[[Array], Any]) -> None:
        self.function = function

    def find_faces(self, picture: Picture, min_face: float) -> Detections:
        found, scores = self.function(picture.rgb().copy()), None
        if isinstance(found, tuple) and len(found) == 2 and not _is_one_box(found[0]):
            found, scores = found
        boxes = torch.from_numpy(box_array([] if found is None else found))
        if scores is None or not len(boxes):
            scores = torch.ones(len(boxes))
        scores = torch.as_tensor(scores if torch.is_tensor(scores) else np.float32(scores))
        if scores.numel() != len(boxes) or scores.isnan().any():
            raise ValueError(f"the detector gave {len(boxes)} boxes, but the scores {scores}")
        for index, box in enumerate(boxes.tolist()):
            check_box(box, picture.width, picture.height, f"the detector's box {index}")
        scores, order = scores.detach().flatten().float().cpu().sort(descending=True, stable=True)
        return Detections(boxes[order], scores.clamp(0, 1))


def _is_one_box(value: Any) -> bool:
    return np.shape(value) == (4,)


class YuNet:
    """OpenCV's YuNet, from an .onnx file of yours. Its boxes are cut down to start at the brows.

    Args:
        path: Such as face_detection_yunet_2023mar.onnx, from the OpenCV Zoo.
        threshold: The lowest score of a face.
    """

    # YuNet misses large faces, so big pictures are also searched at smaller sizes.
    _SMALLEST_FACE, _LARGEST_FACE = 40.0, 320.0

    def __init__(self, path: str | os.PathLike[str], threshold: float = 0.6) -> None:
        if not Path(path).is_file():
            raise FileNotFoundError(f"{path}: no such file")
        self.path, self.threshold = os.fspath(path), threshold
        try:
            self._network = cv2.FaceDetectorYN.create(self.path, "", (320, 320), threshold)
            self._network.detect(np.zeros((320, 320, 3), np.uint8))
        except cv2.error as error:
            raise ModelFileError(f"{path}: OpenCV cannot open it as YuNet: {error}") from error
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.threshold)

    def find_faces(self, picture: Picture, min_face: float) -> Detections:
        bgr = cv2.cvtColor(picture.rgb(), cv2.COLOR_RGB2BGR)
        scale = min(1, self._SMALLEST_FACE / min_face)
        found = [self._detect(bgr, scale)]
        while min(bgr.shape[:2]) * scale > self._LARGEST_FACE:
            scale /= 4
            found.append(self._detect(bgr, scale))
        faces = np.concatenate(found)
        best = cv2.dnn.NMSBoxes(faces[:, :4].tolist(), faces[:, 4].tolist(), 0, 0.3)
        x, y, width, height, scores = torch.from_numpy(faces[list(best)]).unbind(1)
        boxes = torch.stack((x, y + FOREHEAD * height, x + width, y + height), 1)
        return Detections(boxes, scores)

    def _detect(self, bgr: Array, scale: float) -> Array:
        """(N, 5) x, y, width, height and score."""
        size = [max(round(length * scale), 1) for length in bgr.shape[1::-1]]
        with self._lock:
            self._network.setInputSize(size)
            faces = self._network.detect(cv2.resize(bgr, size, interpolation=cv2.INTER_AREA))[1]
        if faces is None:
            return np.zeros((0, 5), np.float32)
        return np.hstack((faces[:, :4] / np.float32(scale), faces[:, -1:]))
