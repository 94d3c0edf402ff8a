"""Our detector and dlib's on the test scenes, faces and profiles."""

from functools import partial

import torch
from common import dlib_boxes, print_header, print_row, set_up

import torch_align
from torch_align.data import Source
from torch_align.evaluation.detection import DetectionTally
from torch_align.images.picture import Picture


def main() -> None:
    arguments, aligner, _, detector = set_up(__doc__)
    detectors = {
        "`predict`": lambda image: aligner.predict(image).boxes,
        "`detect`, without the judge": lambda image: aligner.detect(image).boxes,
        "`mtcnn`": lambda image, mtcnn=torch_align.load("mtcnn"): mtcnn.detect(image).boxes,  # noqa: B008
        "dlib": partial(dlib_boxes, detector),
    }
    print_header("detector", "scenes: recall", "false a scene", "300-W: recall", "CFP: recall")
    for name, detect in detectors.items():
        summaries = []
        for folder in ("wider", "300w", "cfp"):
            tally = DetectionTally()
            for scene in Source(str(arguments.data / folder)).scenes("test"):
                boxes = detect(Picture(scene.path).rgb())
                tally.add(boxes, torch.ones(len(boxes)), torch.tensor(scene.boxes))
            summaries.append(tally.at())
        recalls = [f"{summary.recall:.1f}%" for summary in summaries]
        print_row(name, recalls[0], summaries[0].false_per_scene, *recalls[1:])


if __name__ == "__main__":
    main()
