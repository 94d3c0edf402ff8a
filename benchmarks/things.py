"""`torch-align learn` on flies' wings: as they are, turned and flipped, and pasted into scenes.

python benchmarks/things.py data [--cases plain turned scenes]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

import torch_align
from torch_align.data.faceset import FaceSet

TRAINING = 40


def plain(wings, random):
    return [(pixels, points[None]) for pixels, points in wings]


def placed(wing, random, scale, centre, size, flip=False):
    """A wing at a random angle in a picture of this size: its pixels, its mask and its points."""
    pixels, points = wing
    middle = (points.min(0) + points.max(0)) / 2
    matrix = cv2.getRotationMatrix2D((0, 0), random.uniform(0, 360), scale)
    matrix[:, 0] *= -1 if flip else 1
    matrix[:, 2] = centre - matrix[:, :2] @ middle
    mask = np.zeros(pixels.shape, np.float32)
    cv2.fillConvexPoly(mask, cv2.convexHull((middle + 1.15 * (points - middle)).astype(int)), 1)
    pixels = cv2.GaussianBlur(pixels, (0, 0), 0.4 / scale) if scale < 1 else pixels
    pixels = cv2.warpAffine(pixels, matrix, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
    return pixels, cv2.warpAffine(mask, matrix, size), points @ matrix[:, :2].T + matrix[:, 2]


def turned(wings, random):
    """At any angle, and half of them mirrored."""
    made = (
        placed(wing, random, 1, random.normal(360, 15, 2), (720, 720), random.random() < 0.5)
        for wing in wings
    )
    return [(pixels, points[None]) for pixels, _, points in made]


def scenes(wings, random):
    """Three wings to a cluttered picture, at any angle, and from 35 to 130 pixels long."""
    made = []
    for _ in wings:
        scene, labels = cv2.resize(random.uniform(60, 255, (9, 12)), (640, 480)), []
        for _ in range(25):
            centre, axes = random.integers(0, 640, 2).tolist(), random.integers(3, 50, 2).tolist()
            turn, shade, width = (
                random.uniform(0, 180),
                random.uniform(0, 255),
                random.choice([-1, 1]),
            )
            cv2.ellipse(scene, centre, axes, turn, 0, 360, shade, int(width), cv2.LINE_AA)
        for cell in random.choice(6, 3, replace=False):
            centre = (np.array([cell % 3, cell // 3]) + random.uniform(0.35, 0.65, 2)) * (213, 240)
            wing, scale = wings[random.integers(len(wings))], 0.065 * 3.7 ** random.random()
            pixels, mask, points = placed(wing, random, scale, centre, (640, 480))
            scene += mask * (pixels - scene)
            labels.append(points)
        made.append((scene.astype(np.uint8), np.array(labels)))
    return made


def learned(pictures, folder):
    """The model, the command's report, and the CPU seconds that it took."""
    rows = ["id," + ",".join(f"X{n},Y{n}" for n in range(1, 13))]
    for index, (pixels, labels) in enumerate(pictures):
        cv2.imwrite(str(folder / f"{index}.png"), pixels)
        rows += [",".join([f"{index}.png", *map(str, points.ravel())]) for points in labels]
    (folder / "labels.csv").write_text("\n".join(rows))
    model, before = folder / "wings.safetensors", resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "torch_align", "learn", folder, "--out", model]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    return torch_align.load(model), report, seconds


def scored(model, pictures):
    """The errors in pixels of the wings that are found, how many are not, and the false ones."""
    errors, missed, false = [], 0, 0
    for pixels, labels in pictures:
        found = model.predict(pixels).points.numpy()
        distances = np.linalg.norm(labels[:, None] - found, axis=3).mean(2).min(1, initial=np.inf)
        is_found = distances < 0.25 * np.linalg.norm(np.ptp(labels, axis=1), axis=1)
        errors += distances[is_found].tolist()
        missed, false = missed + (~is_found).sum(), false + len(found) - is_found.sum()
    return errors, missed, false


def main():
    cases = {case.__name__: case for case in (plain, turned, scenes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds wings")
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    options = parser.parse_args()
    faces = FaceSet(options.data / "wings", validation=0).split("train")
    wings = [(face.picture().rgb()[..., 0].copy(), face.points) for face in faces]
    for name in options.cases:
        random = np.random.default_rng(0)
        train, test = (cases[name](part, random) for part in (wings[:TRAINING], wings[TRAINING:]))
        with tempfile.TemporaryDirectory() as folder:
            model, report, seconds = learned(train, Path(folder))
        errors, missed, false = scored(model, test)
        print(f"{name}: {np.mean(errors):.2f} pixels on {len(errors)} test wings", end=", ")
        print(f"{missed} missed, {false} false; learned in {seconds:.0f} CPU seconds\n  {report}")


if __name__ == "__main__":
    main()
