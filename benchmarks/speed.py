"""Time against dlib, taking turns in one process on one thread."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from common import print_header, print_row, rectangle, set_up

from torch_align.data import FaceSet, Source
from torch_align.images.picture import Picture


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
    turned = FaceSet(arguments.data / "cfp").split("test")
    profiles = [(Picture(face.path).rgb(), face.box, rectangle(face.box)) for face in turned]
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
        ("a profile, box given", profiles, with_box),
        ("the same, in a 24-megapixel picture", large, with_box),
        ("the same, the face enlarged 8 times", zoomed, with_box),
        ("a scene, detection included", scenes, alone),
        ("the same, enlarged to 24 megapixels", large_scenes, alone),
    ):
        ours, theirs = median_times(cases, *calls)
        print_row(name, ours, theirs, theirs / ours)


if __name__ == "__main__":
    main()
