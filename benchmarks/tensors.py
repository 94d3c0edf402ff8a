"""What gradients and ONNX Runtime cost beside our own forward pass, on one thread."""

import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import torch
from common import parser, print_header, print_row
from speed import median_times, set_threads

import torch_align
from torch_align.data import FaceSet
from torch_align.geometry.boxes import box_centre, box_size
from torch_align.images.picture import Picture

BATCH, SIDE, FACE = 32, 256, 160


def gradients(aligner: torch_align.Aligner, faces: list[tuple[np.ndarray, np.ndarray]]) -> None:
    crops, boxes = [], []
    for image, box in faces[:BATCH]:
        scale = FACE / box_size(box)
        matrix = np.column_stack((scale * np.eye(2), SIDE / 2 - scale * box_centre(box)))
        crops.append(cv2.warpAffine(image, matrix, (SIDE, SIDE)).transpose(2, 0, 1))
        boxes.append(scale * box + np.tile(matrix[:, 2], 2))
    images, boxes = torch.tensor(np.array(crops)) / 255, torch.tensor(np.array(boxes)).float()
    loss, forward = torch_align.LandmarkLoss(aligner), torch.no_grad(lambda: aligner(images, boxes))

    def backward_from(target: torch.Tensor):
        return lambda: loss(images.detach().requires_grad_(), target, boxes).backward()

    times = median_times([()] * 30, forward, *map(backward_from, (forward() + 1, images.flip(0))))
    print_header(f"{BATCH} images of {SIDE} pixels", "ms", "times the first")
    names = "`forward`", "`LandmarkLoss` and `backward`, from points", "the same, from images"
    for name, each in zip(names, times, strict=True):
        print_row(name, each, f"{each / times[0]:.1f}")


def onnx(aligner: torch_align.Aligner, faces: list[tuple[np.ndarray, np.ndarray]]) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        torch_align.export(aligner, path := Path(folder, "model.onnx"))
        print(f"\nThe export took {time.perf_counter() - start:.0f} s.")
        session = onnxruntime.InferenceSession(path, options)
    large = [
        (cv2.copyMakeBorder(i, 0, 3000 - len(i), 0, 4000 - i.shape[1], cv2.BORDER_REFLECT), box)
        for i, box in faces[::8]
    ]
    print_header("a face", "ours, ms", "ONNX Runtime, ms", "times ours", "largest gap, pixels")
    for name, pictures in (("in its picture", faces), ("in 12 megapixels", large)):
        cases = [
            (image, box, {"images": cv2.dnn.blobFromImage(image, 1 / 255), "boxes": box[None]})
            for image, box in pictures
        ]
        calls = (
            lambda image, box, _: aligner.predict(image, box).points.numpy(),
            lambda *case: session.run(None, case[2])[0],
        )
        ours, theirs = median_times(cases, *calls)
        gap = max(abs(calls[0](*case) - calls[1](*case)).max() for case in cases)
        print_row(name, ours, theirs, f"{theirs / ours:.1f}", f"{gap:.3f}")


def main() -> None:
    arguments = parser(__doc__).parse_args()
    aligner, test = (
        torch_align.load(arguments.model),
        FaceSet(arguments.data / "300w").split("test"),
    )
    faces = [(Picture(face.path).rgb(), face.box) for face in test[::4]]
    set_threads(1)
    gradients(aligner, faces)
    onnx(aligner, faces)


if __name__ == "__main__":
    main()
