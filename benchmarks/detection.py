"""Our detector beside YuNet: recall, speed, rolled faces, memory and WIDER FACE's AP.

For the speed without AVX-512, on a processor that has it, see docs/models.md.
"""

import argparse
import copy
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import psutil
import torch
from common import parser, print_header, print_row
from wider_ap import LEVELS, average_precisions
from yunet import YuNet

import torch_align
from torch_align.data import Source
from torch_align.data.faceset import FaceSet
from torch_align.evaluation.detection import DetectionTally
from torch_align.geometry.boxes import FOREHEAD
from torch_align.images.picture import Picture

SETS = {
    "more/wider": "WIDER",
    "more/mafa": "MAFA",
    "300w": "300-W",
    "cfp": "CFP",
    "wider": "86 scenes",
}
# The others leave faces without a label, so their false boxes are not counted.
WITH_FALSE = ("more/wider", "more/mafa", "wider")


def recall(data: Path, aligner: torch_align.Aligner, yunet: YuNet) -> None:
    print_header("recall, false a scene", *SETS.values())
    rows: dict[str, list[str]] = {}
    for folder in SETS:
        ours, fitted, theirs = DetectionTally(), DetectionTally(), DetectionTally()
        for scene in Source(str(data / folder)).scenes("test"):
            rgb, faces = Picture(scene.path).rgb(), torch.tensor(scene.boxes)
            ours.add(*aligner.detect(rgb), faces)
            result = aligner.predict(rgb)
            fitted.add(result.boxes, result.confidence, faces)
            theirs.add(*yunet(rgb, 0.6), faces)
        summaries = {"`detect`": ours.at(), "`predict`": fitted.at()}
        summaries |= {"YuNet at 0.7": theirs.at(0.7), "YuNet at 0.6": theirs.at()}
        for name, (found, false) in summaries.items():
            cell = f"{found:.1f}%" + f", {false:.3f}" * (folder in WITH_FALSE)
            rows.setdefault(name, []).append(cell)
    for name, cells in rows.items():
        print_row(name, *cells)


def speed(data: Path, aligner: torch_align.Aligner, yunet: YuNet) -> None:
    calls = {
        "YuNet's network": yunet.network,
        "`detect`": aligner.detect,
        "`predict`": aligner.predict,
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    for index, scene in enumerate(Source(str(data / "more/wider")).scenes("test")[::8]):
        rgb = Picture(scene.path).rgb()
        # Each goes first as often as the others.
        for name in np.roll(list(calls), index):
            start = time.thread_time()
            calls[name](rgb)
            times[name].append(1000 * (time.thread_time() - start))
    medians = [float(np.median(each[5:])) for each in times.values()]
    print_header("", "ms a scene", "times as fast")
    for name, median in zip(calls, medians, strict=True):
        print_row(name, median, medians[0] / median)


def rolled(data: Path, aligner: torch_align.Aligner, _: YuNet) -> None:
    """300-W's test faces from the photo alone. The face returned is the nearest on the labels."""
    print_header("300-W", "error up to 8", "error over 20", "missed", "median error")
    for name, limit in (("upright", 0), ("at any roll", 180)):
        random, errors = np.random.default_rng(0), []
        for face in FaceSet(data / "300w").split("test"):
            rgb = Picture(face.path).rgb()
            size = np.array(rgb.shape[1::-1])
            matrix = cv2.getRotationMatrix2D((size / 2).tolist(), random.uniform(-limit, limit), 1)
            canvas = np.ceil(abs(matrix[:, :2]) @ size)
            matrix[:, 2] += (canvas - size) / 2
            found = aligner.predict(cv2.warpAffine(rgb, matrix, canvas.astype(int).tolist()))
            points, labels = found.points.numpy(), face.points @ matrix[:, :2].T + matrix[:, 2]
            is_on = (
                np.linalg.norm(points.mean(1) - labels.mean(0), axis=1)
                < np.ptp(labels, 0).max() / 2
            )
            distances = np.linalg.norm(points[is_on] - labels, axis=2).mean(1)
            errors.append(
                100 * min(distances, default=np.nan) / np.linalg.norm(labels[36] - labels[45])
            )
        errors = np.array(errors)
        shares = (errors <= 8, errors > 20, np.isnan(errors))
        print_row(name, *(f"{share.mean():.1%}" for share in shares), float(np.nanmedian(errors)))


def memory(data: Path, aligner: torch_align.Aligner, _: YuNet) -> None:
    rgb = Picture(Source(str(data / "more/wider")).scenes("test")[0].path).rgb()
    aligner.predict(cv2.resize(rgb, (1200, 1200)))
    before = psutil.Process().memory_info().rss
    for size in np.random.default_rng(0).integers(200, 1200, (700, 2)).tolist():
        aligner.predict(cv2.resize(rgb, size))
    growth = psutil.Process().memory_info().rss - before
    print(f"\nOver 700 sizes, memory grew by {growth / 1e6:.0f} MB.")


def ap(data: Path, aligner: torch_align.Aligner, yunet: YuNet) -> None:
    """With no threshold to speak of, as the protocol has it."""
    aligner = copy.deepcopy(aligner)
    aligner.detector.threshold.fill_(0.02)

    def ours(rgb: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        boxes, scores = aligner.detect(rgb, min_face=12)
        heights = boxes[:, 3] - boxes[:, 1]
        boxes[:, 1] -= heights * FOREHEAD / (1 - FOREHEAD)
        return boxes, scores

    print_header("AP", *LEVELS)
    detectors = {"ours, `min_face=12`": ours, "YuNet, full size": lambda rgb: yunet(rgb, 0.1, 1)}
    for name, detect in detectors.items():
        print_row(
            name, *(f"{each:.1f}" for each in average_precisions(data / "more/wider/test", detect))
        )


def main() -> None:
    parts: dict[str, Callable[..., None]] = {
        f.__name__: f for f in (recall, speed, rolled, memory, ap)
    }
    options: argparse.ArgumentParser = parser(__doc__)
    options.add_argument("yunet", help="the file that yunet.py names")
    options.add_argument("--detector", help="a detector's file, in place of the one that ships")
    options.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = options.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    aligner = torch_align.load(arguments.model, detector=arguments.detector)
    for name in arguments.only:
        parts[name](arguments.data, aligner, YuNet(arguments.yunet))


if __name__ == "__main__":
    main()
