"""OpenCV's YuNet as a detector."""

import os
import threading
from pathlib import Path

import cv2
import numpy as np
import torch

from torch_align.arrays import Array
from torch_align.geometry.boxes import FOREHEAD
from torch_align.images.picture import Picture
from torch_align.models.detectors.base import DEFAULT_MIN_FACE, Detections, Detector


class YuNet(Detector):
    """OpenCV's YuNet, from an .onnx file of yours. Its boxes are cut down to start at the brows.

    Args:
        path: Such as face_detection_yunet_2023mar.onnx, from the OpenCV Zoo.
        threshold: The lowest score of a face.
    """

    is_saved = False
    # YuNet misses large faces, so big pictures are also searched at smaller sizes.
    _SMALLEST_FACE, _LARGEST_FACE = 40.0, 320.0

    def __init__(self, path: str | os.PathLike[str], threshold: float = 0.6) -> None:
        super().__init__()
        if not Path(path).is_file():
            raise FileNotFoundError(f"{path}: no such file")
        self.path, self.threshold = os.fspath(path), threshold
        try:
            self._network = cv2.FaceDetectorYN.create(self.path, "", (320, 320), threshold)
            self._network.detect(np.zeros((320, 320, 3), np.uint8))
        except cv2.error as error:
            raise ValueError(f"{path}: OpenCV cannot open it as YuNet: {error}") from error
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.path, self.threshold)

    def find_faces(self, picture: Picture, min_face: float = DEFAULT_MIN_FACE) -> Detections:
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
