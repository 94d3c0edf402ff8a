"""YuNet-n under ONNX Runtime, which is where it is fastest.

The file is onnx/yunet_n_dynamic.onnx of ShiqiYu/libfacedetection.train at 0047ac24afb1.
"""

import cv2
import numpy as np
import onnxruntime
import torch
from torchvision.ops import nms

STRIDES = (8, 16, 32)


class YuNet:
    def __init__(self, path: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.names = [f"{head}_{stride}" for stride in STRIDES for head in ("cls", "obj", "bbox")]

    def network(self, rgb: np.ndarray, scale: float = 0.5) -> tuple[list[np.ndarray], int]:
        """What is timed: the resize and the network, without decoding the boxes."""
        small = cv2.resize(rgb, [round(length * scale) for length in rgb.shape[1::-1]])
        height, width = small.shape[:2]
        planes = np.zeros((1, 3, height + -height % 32, width + -width % 32), np.float32)
        for plane, colour in zip(planes[0, ::-1], cv2.split(small), strict=True):
            plane[:height, :width] = colour
        return self.session.run(self.names, {"input": planes}), planes.shape[3]

    def __call__(
        self, rgb: np.ndarray, threshold: float, scale: float = 0.5
    ) -> tuple[torch.Tensor, torch.Tensor]:
        outputs, width = self.network(rgb, scale)
        boxes, scores = [], []
        for level, stride in enumerate(STRIDES):
            is_face, is_object, cells = (each[0] for each in outputs[3 * level : 3 * level + 3])
            score = np.sqrt(is_face.clip(0, 1) * is_object.clip(0, 1))[:, 0]
            index = np.flatnonzero(score > threshold)
            centres = np.stack(np.divmod(index, width // stride)[::-1], 1) + cells[index, :2]
            half = np.exp(cells[index, 2:]) / 2
            boxes.append(np.hstack((centres - half, centres + half)) * stride / scale)
            scores.append(score[index])
        boxes, scores = (torch.tensor(np.concatenate(each)).float() for each in (boxes, scores))
        kept = nms(boxes, scores, 0.3)
        return boxes[kept], scores[kept]
