"""Gradients and ONNX Runtime beside our own forward pass, on one thread: cost and agreement."""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
import torch
from common import print_header, print_row, rectangle, set_up
from speed import median_times, set_threads
from torchvision.ops import box_iou

import torch_align
from torch_align.data import FaceSet, Source
from torch_align.geometry.boxes import box_centre, box_size
from torch_align.images.picture import Picture

BATCH, SIDE, FACE = 32, 256, 160
# Two results are of one face if their boxes overlap this much.
SAME_FACE = 0.5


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


def exported(name: str, model: Any, **options: Any) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        torch_align.export(model, path := Path(folder, "model.onnx"), **options)
        middle, session = time.process_time(), onnxruntime.InferenceSession(path, settings)
        print_row(name, middle - start, time.process_time() - middle, path.stat().st_size / 1e6)
    return session


def landmarks(
    aligner: torch_align.Aligner,
    session: onnxruntime.InferenceSession,
    predictor: Any,
    faces: list[tuple[np.ndarray, np.ndarray]],
) -> None:
    """Each call follows its like on another face, so that only its weights are in the cache."""

    def case(image: np.ndarray, box: np.ndarray) -> tuple[Any, ...]:
        return image, box, {"images": cv2.dnn.blobFromImage(image, 1 / 255), "boxes": box[None]}

    calls = (
        lambda image, box, _: aligner.predict(image, box).points.numpy(),
        lambda *given: session.run(None, given[2])[0],
        lambda image, box, _: predictor(image, rectangle(box)),
    )
    other, figures = case(*faces[0]), np.zeros((len(faces[1::4]), 2, len(calls) + 1))
    for rows, (image, box) in zip(figures, faces[1::4], strict=True):
        spare = 0, 3000 - len(image), 0, 4000 - image.shape[1]
        cases = case(image, box), case(cv2.copyMakeBorder(image, *spare, cv2.BORDER_REFLECT), box)
        for row, given in zip(rows, cases, strict=True):
            for index, call in enumerate(calls):
                call(*other)
                start = time.thread_time()
                call(*given)
                row[index] = 1000 * (time.thread_time() - start)
            row[-1] = abs(calls[0](*given) - calls[1](*given)).max()
    columns = "ours, ms", "ONNX Runtime, ms", "times ours", "dlib, ms", "largest gap, pixels"
    print_header("a face", *columns)
    for name, rows in zip(
        ("in its picture", "in 12 megapixels"), figures.swapaxes(0, 1), strict=True
    ):
        ours, theirs, dlibs, _ = np.median(rows, 0)
        print_row(name, ours, theirs, f"{theirs / ours:.1f}", dlibs, f"{rows[:, -1].max():.3f}")


def kinds_of_picture(data: Path) -> Iterator[tuple[str, Iterable[np.ndarray]]]:
    """WIDER FACE's validation scenes and 300-W's portraits, as they are and changed."""
    scenes, random = Source(str(data / "more/wider")).scenes("validation"), np.random.default_rng(0)
    portraits = FaceSet(data / "300w").split("validation")

    def read(some: Iterable[Any], change: Callable[..., np.ndarray]) -> Iterator[np.ndarray]:
        return (change(Picture(each.path).rgb()) for each in some)

    def rolled(rgb: np.ndarray) -> np.ndarray:
        size = rgb.shape[1::-1]
        turn = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), random.uniform(0, 360), 1)
        return cv2.warpAffine(rgb, turn, size)

    def tiny(rgb: np.ndarray) -> np.ndarray:
        zoom = random.uniform(40, 90) / max(rgb.shape)
        return cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)

    crowds = sorted(scenes, key=lambda scene: -(box_size(scene.boxes) > 30).sum())
    yield "scenes", read(scenes[::4][:100], np.array)
    yield "crowds", read(crowds[:10], np.array)
    yield "at any roll", read(scenes[1::12][:30], rolled)
    yield "an eighth as bright", read(scenes[2::12][:30], lambda rgb: rgb // 8)
    yield "40 to 90 pixels long", read(portraits[::4][:40], tiny)
    yield "12 megapixels", read(scenes[3::50][:8], lambda rgb: cv2.resize(rgb, (4000, 3000)))


def whole(aligner: torch_align.Aligner, session: onnxruntime.InferenceSession, data: Path) -> None:
    """A face's gap is the mean distance of its points, in percent of the size of its box."""
    counts = "pictures", "faces in both", "only in `predict`", "only in the graph"
    columns = "median gap, %", "95th percentile", "the same, of scores over 0.5"
    print_header("", *counts, *columns, "`predict`, ms", "graph, ms")
    for name, pictures in kinds_of_picture(data):
        pairs, times, found = [], [], np.zeros(2, int)
        for rgb in pictures:
            start, faces = time.thread_time(), aligner.predict(rgb)
            middle, (points, boxes, *_) = time.thread_time(), session.run(None, {"image": rgb})
            times.append((middle - start, time.thread_time() - middle))
            found += len(faces), len(boxes)
            for ours, theirs in (box_iou(faces.boxes, torch.tensor(boxes)) > SAME_FACE).nonzero():
                gap = (faces.points[ours] - torch.tensor(points[theirs])).norm(dim=1).mean()
                pairs.append((100 * gap / box_size(faces.boxes[ours]), faces.scores[ours]))
        gaps, scores = np.array(pairs, float).T
        spread = *np.percentile(gaps, (50, 95)), np.percentile(gaps[scores > 0.5], 95)
        tally = len(times), len(gaps), *(found - len(gaps))
        print_row(name, *tally, *spread, *1000 * np.median(times, 0))


def main() -> None:
    arguments, aligner, predictor, _ = set_up(__doc__)
    test = FaceSet(arguments.data / "300w").split("test")
    faces = [(Picture(face.path).rgb(), face.box) for face in test[::4]]
    set_threads(1)
    gradients(aligner, faces)
    print_header("graph", "seconds to export", "seconds to load", "MB")
    alone, joined = exported("landmarker", aligner), exported("whole", aligner, whole=True)
    exported("detector", aligner.detector)
    landmarks(aligner, alone, predictor, faces)
    whole(aligner, joined, arguments.data)


if __name__ == "__main__":
    main()
