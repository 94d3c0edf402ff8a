"""Time against dlib, taking turns in one process on one thread; then the other interfaces."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from common import print_header, print_row, rectangle, set_up

from torch_align.data import FaceSet, Source
from torch_align.images import Picture


def median_times(cases: Sequence[Any], *calls: Callable[..., object]) -> list[float]:
    """Each call's median milliseconds over the cases, after a warm-up on the first."""
    times = np.zeros((len(cases) + 1, len(calls)))
    for row, case in zip(times, [cases[0], *cases], strict=True):
        for index, call in enumerate(calls):
            start = time.perf_counter()
            call(*case)
            row[index] = time.perf_counter() - start
    return (1000 * np.median(times[1:], 0)).tolist()


def set_threads(count: int) -> None:
    torch.set_num_threads(count)
    cv2.setNumThreads(count)


def main() -> None:
    arguments, aligner, predictor, detector = set_up(__doc__)
    test = FaceSet(arguments.data / "300w").split("test")
    faces = [(Picture(face.path).rgb(), face.box, rectangle(face.box)) for face in test]
    scenes = [
        (Picture(s.path).rgb(),) for s in Source(str(arguments.data / "wider")).scenes("test")
    ]
    large = [
        (
            cv2.copyMakeBorder(i, 0, 4000 - i.shape[0], 0, 6000 - i.shape[1], cv2.BORDER_REFLECT),
            b,
            r,
        )
        for i, b, r in faces[::23]
    ]
    zoomed = [(cv2.resize(i, None, fx=8, fy=8), 8 * b, rectangle(8 * b)) for i, b, _ in faces[::23]]
    large_scenes = [(cv2.resize(image, (6000, 4000)),) for (image,) in scenes[:3]]

    set_threads(1)
    with_box = (
        lambda image, box, _: aligner.predict(image, boxes=box),
        lambda image, _, box: predictor(image, box),
    )
    alone = (aligner.predict, lambda image: [predictor(image, box) for box in detector(image, 0)])
    print_header("one thread", "ours, ms", "dlib, ms", "times as fast")
    for name, cases, calls in (
        ("a face, box given", faces, with_box),
        ("the same, in a 24-megapixel picture", large, with_box),
        ("the same, the face enlarged 8 times", zoomed, with_box),
        ("a scene, detection included", scenes, alone),
        ("the same, enlarged to 24 megapixels", large_scenes, alone),
    ):
        ours, theirs = median_times(cases, *calls)
        print_row(name, ours, theirs, theirs / ours)

    tensors = [
        torch.tensor(image).permute(2, 0, 1).contiguous() / 255 for image, _, _ in faces[:256]
    ]
    boxes = torch.tensor(np.array([box for _, box, _ in faces[:256]]))
    batches = [(tensors[i : i + 32], boxes[i : i + 32]) for i in range(0, 256, 32)]
    crowds = [(image, box + np.linspace(-9, 9, 1000)[:, None]) for image, box, _ in faces[:5]]

    def backward(images: list[torch.Tensor], boxes: torch.Tensor) -> None:
        aligner([image.detach().requires_grad_() for image in images], boxes).sum().backward()

    print_header("ms a face", "one thread", "two threads")
    for name, cases, call, count in (
        ("`predict`, a float tensor", list(zip(tensors, boxes, strict=True)), aligner.predict, 1),
        ("`predict`, 1,000 boxes", crowds, aligner.predict, 1000),
        ("`forward` without gradients, 32 faces", batches, torch.no_grad()(aligner), 32),
        ("`forward` and `backward`, 32 faces", batches, backward, 32),
    ):
        row = []
        for threads in (1, 2):
            set_threads(threads)
            row.append(median_times(cases, call)[0] / count)
        print_row(name, *row)


if __name__ == "__main__":
    main()
