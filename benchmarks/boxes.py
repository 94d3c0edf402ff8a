"""The error from different detectors' boxes, on the 300-W test faces that all of them find.

MTCNN needs `pip install requests && pip install --no-deps facenet-pytorch`.
"""

import numpy as np
import torch
from common import dlib_boxes, dlib_points, facenet_mtcnn, print_header, print_row, set_up

from torch_align import IBUG68
from torch_align.data import FaceSet
from torch_align.data.boxes import best_match
from torch_align.geometry.boxes import box_array, extent
from torch_align.geometry.errors import normalised_errors
from torch_align.images.picture import Picture

MAX_SHIFT, MAX_RESIZE = 0.1, 0.2


def disturbed(box: np.ndarray, random: np.random.Generator) -> np.ndarray:
    sides = box[2:] - box[:2]
    centre = (box[:2] + box[2:]) / 2 + sides * random.uniform(-MAX_SHIFT, MAX_SHIFT, 2)
    half = sides / 2 * (1 + random.uniform(-MAX_RESIZE, MAX_RESIZE))
    return np.concatenate((centre - half, centre + half))


def main() -> None:
    arguments, aligner, predictor, detector = set_up(__doc__)
    mtcnn, random, errors = facenet_mtcnn(), np.random.default_rng(0), []
    for face in FaceSet(arguments.data / "300w").split("test"):
        image, labels = Picture(face.path).rgb().copy(), torch.tensor(face.points)
        boxes = {"boxes.csv": face.box, "the points' extent": extent(labels).numpy()}
        boxes["boxes.csv, moved and resized"] = disturbed(face.box, random)
        detections = {
            "our detector": aligner.detect(image).boxes,
            "dlib's detector": dlib_boxes(detector, image),
            "MTCNN": found if (found := mtcnn.detect(image)[0]) is not None else [],
        }
        for name, found in detections.items():
            found = box_array(found)
            index = best_match(torch.tensor(found), boxes["the points' extent"])
            boxes[name] = None if index is None else found[index]
        if all(box is not None for box in boxes.values()):
            ours = aligner.predict(image, list(boxes.values())).points
            theirs = torch.stack([dlib_points(predictor, image, box) for box in boxes.values()])
            points = torch.stack((ours, theirs))
            errors.append(normalised_errors(points, labels, torch.tensor(face.box), IBUG68))

    means = torch.stack(errors).mean(0)
    print_header(f"boxes, on {len(errors)} faces", arguments.model, "dlib")
    for name, row in zip(boxes, means.T.tolist(), strict=True):
        print_row(name, *row)
    print_row("worst over best", *(f"{v:+.1%}" for v in means.amax(1) / means.amin(1) - 1))


if __name__ == "__main__":
    main()
