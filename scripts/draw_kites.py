"""Draw a small made-up data set of kites, to try a scheme of one's own on.

python scripts/draw_kites.py kites
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from torch_align.files import write_atomically
from torch_align.formats.labels.imglab import imglab_text

# The nose, the right wing, the tail and the left wing.
CORNERS = np.array([[0, -32], [26, -10], [0, 36], [-26, -10]])
SIDE = 128


def kite(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    turn = cv2.getRotationMatrix2D((0, 0), random.normal(0, 12), random.uniform(0.8, 1.2))[:, :2]
    points = np.rint((CORNERS + random.normal(0, 3, (4, 2))) @ turn + SIDE / 2)
    sky = cv2.resize(random.integers(150, 256, (4, 4, 3), np.uint8), (SIDE, SIDE))
    colour = random.integers(0, 130, 3).tolist()
    return cv2.fillPoly(sky, [points.astype(np.int32)], colour, cv2.LINE_AA), points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    folder, random = parser.parse_args().folder, np.random.default_rng(0)
    folder.mkdir(parents=True)
    for part, count in (("train", 200), ("test", 40)):
        labels = []
        for index in range(count):
            (pixels, points), path = kite(random), folder / f"{part}{index}.png"
            cv2.imwrite(str(path), pixels)
            box = np.array([24, 24, 104, 104]) + random.normal(0, 2, 4)
            labels.append((path, box[None], points[None]))
        write_atomically(folder / f"{part}.xml", imglab_text(folder, labels).encode())


if __name__ == "__main__":
    main()
