"""`adapt` from a few training faces, in several schemes: the error on the test faces, and times."""

import time

import numpy as np
import torch
from common import print_header, print_row, rectangle, set_up
from speed import median_times, set_threads

import torch_align
from torch_align.data import FaceSet
from torch_align.data.boxes import stacked_boxes, stacked_points
from torch_align.geometry.boxes import box_size
from torch_align.images.picture import Picture

# The data, its points that are learned, and the two between which errors are measured, if any.
SCHEMES = {
    "WFLW's 98": ("wflw", slice(None), (60, 72)),
    "WFLW's pupils": ("wflw", slice(96, 98), (60, 72)),
    "AFLW's jaw and nose": ("aflw", [*range(17), *range(27, 36)], None),
}
COUNTS = (20, 100)


def main() -> None:
    arguments, aligner, predictor, _ = set_up(__doc__)
    set_threads(1)
    print_header("points", "faces", "error", "without the pixels", "seconds", "times dlib's speed")
    for name, (folder, chosen, ends) in SCHEMES.items():
        data = FaceSet(arguments.data / folder, validation=0)
        test, train = data.split("test"), data.split("train")
        labels, boxes = stacked_points(test), stacked_boxes(test)
        cases = [(Picture(f.path).rgb(), f.box, rectangle(f.box)) for f in test]
        lengths = (labels[:, ends[0]] - labels[:, ends[1]]).norm(dim=1) if ends else box_size(boxes)

        def error(model, cases=cases, labels=labels[:, chosen], lengths=lengths) -> float:
            points = torch.cat([model.predict(image, box).points for image, box, _ in cases])
            return (100 * (points - labels).norm(dim=2).nanmean(1) / lengths).nanmean().item()

        def speed(model, cases=cases) -> str:
            ours, theirs = median_times(
                cases,
                lambda image, box, _: model.predict(image, box),
                lambda image, _, box: predictor(image, box),
            )
            return f"{theirs / ours:.1f}"

        if chosen == slice(None):
            shipped = torch_align.load("face98")
            print_row("`face98`", len(train), error(shipped), "", "", speed(shipped))
        for count in COUNTS:
            faces = [train[i] for i in np.random.default_rng(0).permutation(len(train))[:count]]
            start = time.perf_counter()
            model = aligner.adapt([face.path for face in faces], stacked_points(faces)[:, chosen])
            seconds, whole = time.perf_counter() - start, error(model)
            ratio = speed(model)
            for parameter in model.landmarker.stages.parameters():
                parameter.data.zero_()
            print_row(name, count, whole, error(model), f"{seconds:.0f}", ratio)


if __name__ == "__main__":
    main()
