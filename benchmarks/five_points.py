"""The time of five points from a box, beside that of 68 and of dlib, on MTFL's test faces."""

from common import print_header, print_row, rectangle, set_up
from speed import median_times, set_threads

import torch_align
from torch_align.data import FaceSet
from torch_align.images.picture import Picture

TIMED_FACES = 1000


def main() -> None:
    arguments, _, predictor, _ = set_up(__doc__)
    faces = FaceSet(arguments.data / "mtfl").split("test")[:TIMED_FACES]
    cases = [(Picture(f.path).rgb(), f.box, rectangle(f.box)) for f in faces]
    ours = {name: torch_align.load(name) for name in ("face5", arguments.model, "cfan", "dcnn")}
    calls = {name: lambda image, box, _, a=a: a.predict(image, box) for name, a in ours.items()}
    calls["dlib"] = lambda image, _, box: predictor(image, box)
    set_threads(1)
    print_header("from a box", "ms")
    # Each goes through all of the faces, or the second would find the picture in the cache.
    for name, call in calls.items():
        print_row(name, f"{median_times(cases, call)[0]:.3f}")


if __name__ == "__main__":
    main()
