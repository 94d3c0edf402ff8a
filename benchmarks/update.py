"""Updates with faces of a new kind: what is learned and found, what is forgotten, and how fast."""

import time
from collections.abc import Callable

import numpy as np
import torch
from common import parser, print_header, print_row
from kinds import KINDS
from torchvision.ops import box_iou

import torch_align
from torch_align.data import FaceSet, Source
from torch_align.data.boxes import MATCHING_IOU
from torch_align.data.scenes import Scene
from torch_align.evaluation.detection import DetectionTally
from torch_align.formats.labels.labels import LabelledFace
from torch_align.geometry.boxes import extent
from torch_align.geometry.errors import normalised_errors
from torch_align.images.augmentation import Example
from torch_align.images.picture import Picture
from torch_align.models import TaughtDetector

SCENES = 100


def examples(faces: list[LabelledFace]) -> list[Example]:
    return [Example(Picture(face.path).rgb(), face.points, face.box) for face in faces]


def painted(faces: list[Example], kind: Callable, seed: int) -> list[Example]:
    random = np.random.default_rng(seed)
    return [face._replace(pixels=kind(face.pixels, face.points, random)) for face in faces]


def error(aligner: torch_align.Aligner, faces: list[Example]) -> float:
    points = torch.cat([aligner.predict(face.pixels, face.box).points for face in faces])
    labels, boxes = (torch.tensor(np.stack(column)) for column in [*zip(*faces, strict=True)][1:])
    return normalised_errors(points, labels, boxes, aligner.scheme).mean().item()


def found(aligner: torch_align.Aligner, faces: list[Example]) -> str:
    """The share that `predict` finds from the photo alone."""
    overlaps = (
        box_iou(aligner.predict(face.pixels).boxes, extent(torch.tensor(face.points)[None]))
        for face in faces
    )
    return f"{np.mean([bool((each >= MATCHING_IOU).any()) for each in overlaps]):.1%}"


def in_scenes(aligner: torch_align.Aligner, scenes: list[Scene]) -> str:
    """The recall of ordinary faces, and the false faces a scene."""
    tally = DetectionTally()
    for scene in scenes:
        faces = aligner.predict(scene.path)
        tally.add(faces.boxes, faces.confidence, torch.tensor(scene.boxes))
    return "{:.1f}%, {:.2f}".format(*tally.at())


def updated(model: str, *parts: list[Example]) -> tuple[torch_align.Aligner, float]:
    """The model after an update with each part, and the CPU seconds that they took."""
    aligner, start = torch_align.load(model), time.process_time()
    for faces in parts:
        aligner.update(*zip(*faces, strict=True))
    return aligner, time.process_time() - start


def main() -> None:
    options = parser(__doc__)
    kinds = {kind.__name__: kind for kind in KINDS}
    add = options.add_argument
    add("--faces", type=int, default=100, help="how many are learned from")
    add("--kinds", nargs="+", choices=kinds, default=list(kinds))
    add("--updates", type=int, default=1, help="how many updates the faces are shared among")
    add("--detection", action="store_true", help="also score what `predict` finds")
    arguments = options.parse_args()
    data = FaceSet(arguments.data / "300w")
    validation, test = data.split("validation"), examples(data.split("test"))
    chosen = np.random.default_rng(0).permutation(len(validation))[: arguments.faces]
    new = examples([validation[index] for index in chosen])
    model, detection = torch_align.load(arguments.model), ()
    print(f"{arguments.model} on the ordinary test faces: {error(model, test):.2f}")
    if arguments.detection:
        scenes = Source(str(arguments.data / "more/wider")).scenes("validation")
        scenes = scenes[:: len(scenes) // SCENES][:SCENES]
        print(f"In ordinary scenes, recall and false faces a scene: {in_scenes(model, scenes)}")
        detection = "found before", "found after", "ordinary scenes after"
    updated(arguments.model, new[:1])  # So that no row pays for loading the kernels.

    costs = "CPU seconds", "detector taught"
    print_header("kind", "before", "after", "ordinary faces after", *costs, *detection)
    for name in arguments.kinds:
        taught, exam = painted(new, kinds[name], seed=0), painted(test, kinds[name], seed=1)
        parts = [taught[first :: arguments.updates] for first in range(arguments.updates)]
        aligner, seconds = updated(arguments.model, *parts)
        cells = [error(model, exam), error(aligner, exam), error(aligner, test), f"{seconds:.1f}"]
        cells.append("yes" if isinstance(aligner.detector, TaughtDetector) else "no")
        if detection:
            cells += found(model, exam), found(aligner, exam), in_scenes(aligner, scenes)
        print_row(name.replace("_", " "), *cells)


if __name__ == "__main__":
    main()
