"""YuNet-n under ONNX Runtime, which is where it is fastest.

The file is onnx/yunet_n_dynamic.onnx of ShiqiYu/libfacedetection.train at 0047ac24afb1.
"""

import cv2
import numpy as np
import onnxruntime
import torch
from torchvision.ops import nms

STRIDES, HEADS = (8, 16, 32), ("cls", "obj", "bbox", "kps")


class YuNet:
    def __init__(self, path: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)

    def network(
        self, rgb: np.ndarray, scale: float = 0.5, heads: tuple[str, ...] = HEADS[:3]
    ) -> tuple[list[np.ndarray], int]:
        """What is timed: the resize and the network, without decoding the boxes."""
        small = cv2.resize(rgb, [round(length * scale) for length in rgb.shape[1::-1]])
        height, width = small.shape[:2]
        planes = np.zeros((1, 3, height + -height % 32, width + -width % 32), np.float32)
        for plane, colour in zip(planes[0, ::-1], cv2.split(small), strict=True):
            plane[:height, :width] = colour
        names = [f"{head}_{stride}" for stride in STRIDES for head in heads]
        return self.session.run(names, {"input": planes}), planes.shape[3]

    def __call__(
        self, rgb: np.ndarray, threshold: float, scale: float = 0.5
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return self._faces(rgb, threshold, scale)[:2]

    def points(self, rgb: np.ndarray, threshold: float, scale: float) -> np.ndarray:
        """(N, 5, 2) eyes, nose tip and mouth corners. Its origin is the first pixel's corner."""
        return self._faces(rgb, threshold, scale)[2].numpy() - 0.5

    def _faces(self, rgb: np.ndarray, threshold: float, scale: float) -> tuple[torch.Tensor, ...]:
        outputs, width = self.network(rgb, scale, HEADS)
        boxes, scores, points = [], [], []
        for level, stride in enumerate(STRIDES):
            is_face, is_object, cells, offsets = (each[0] for each in outputs[4 * level :][:4])
            score = np.sqrt(is_face.clip(0, 1) * is_object.clip(0, 1))[:, 0]
            index = np.flatnonzero(score > threshold)
            places = np.stack(np.divmod(index, width // stride)[::-1], 1)
            points.append((places[:, None] + offsets[index].reshape(-1, 5, 2)) * stride / scale)
            centres = places + cells[index, :2]
            half = np.exp(cells[index, 2:]) / 2
            boxes.append(np.hstack((centres - half, centres + half)) * stride / scale)
            scores.append(score[index])
        columns = [torch.tensor(np.concatenate(each)).float() for each in (boxes, scores, points)]
        kept = nms(*columns[:2], 0.3)
        return tuple(column[kept] for column in columns)
