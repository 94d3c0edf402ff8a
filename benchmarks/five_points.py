"""Five points on the MTFL test faces from the photo alone, and their time from a box."""

import torch
from common import dlib_boxes, dlib_points, print_header, print_row, rectangle, set_up
from speed import median_times, set_threads

import torch_align
from torch_align import FIVE, IBUG68
from torch_align.data import FaceSet
from torch_align.data.boxes import best_match
from torch_align.evaluation import face_errors
from torch_align.images import Picture
from torch_align.metrics import failure_threshold, normalised_errors, summarise

NORMALISER = "inter-pupil"
TIMED_FACES = 1000


def main() -> None:
    arguments, _, predictor, detector = set_up(__doc__)
    faces = FaceSet(arguments.data / "mtfl").split("test")
    ours = {name: torch_align.load(name) for name in ("face5", arguments.model)}
    errors = {name: face_errors(a, faces, FIVE, NORMALISER, True) for name, a in ours.items()}
    errors["dlib"] = torch.full((len(faces),), torch.inf)
    for row, face in enumerate(faces):
        image = Picture(face.path).rgb()
        boxes = dlib_boxes(detector, image)
        if (index := best_match(boxes, face.box)) is not None:
            points = IBUG68.convert(dlib_points(predictor, image, boxes[index].numpy()), FIVE)
            errors["dlib"][row] = normalised_errors(points, torch.tensor(face.points), boxes, FIVE)

    set_threads(1)
    cases = [(Picture(f.path).rgb(), f.box, rectangle(f.box)) for f in faces[:TIMED_FACES]]
    calls = [lambda image, box, _, a=a: a.predict(image, box) for a in ours.values()]
    calls.append(lambda image, _, box: predictor(image, box))
    # Each goes through all of the faces, or the second would find the picture in the cache.
    times = [median_times(cases, call)[0] for call in calls]

    shared = errors["face5"].isfinite() & errors["dlib"].isfinite()
    columns = "mean", "s.d.", "missed", "failed or missed", f"mean on the {shared.sum()} shared"
    print_header("MTFL", *columns, "ms from a box")
    for (name, each), ms in zip(errors.items(), times, strict=True):
        summary = summarise(each, failure_threshold(NORMALISER))
        rates = f"{summary.missed / len(faces):.1%}", f"{summary.failure_rate:.1f}%"
        print_row(name, summary.nme, summary.std, *rates, each[shared].mean().item(), f"{ms:.3f}")


if __name__ == "__main__":
    main()
