"""Hide every head in a picture.

python examples/blur_faces.py photo.jpg blurred.jpg
"""

import argparse
import io
import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import torch_align

# In face sizes: the way from a face's centre to its head's (right, down, back), and the radius.
TO_HEAD, RADIUS = np.array([0, -0.2, 0.35]), 1.15
# A blur can be undone. So a head is shrunk to this many pixels a side, and only those are kept.
CELLS = 4
# Lower than the detector's own, since a missed face costs more than a blurred lamp.
THRESHOLD = 0.3


def hide_heads(rgb: np.ndarray, faces: torch_align.Faces) -> np.ndarray:
    hidden = rgb.copy()
    for box, rotation in zip(faces.boxes.numpy(), faces.rotation.numpy(), strict=True):
        size = max(box[2:] - box[:2])
        x, y = (box[:2] + box[2:]) / 2 + size * (rotation @ TO_HEAD)[:2]
        radius = RADIUS * size
        left, top = max(int(x - radius), 0), max(int(y - radius), 0)
        region = np.s_[top : int(y + radius) + 1, left : int(x + radius) + 1]
        height, width = rgb[region].shape[:2]
        # From what is hidden already, so that a small circle shows nothing within a large one.
        cells = cv2.resize(hidden[region], (CELLS, CELLS), interpolation=cv2.INTER_AREA)
        smooth = cv2.resize(cells, (width, height), interpolation=cv2.INTER_CUBIC)
        inside = np.hypot(np.arange(width) + left - x, np.c_[:height] + top - y) <= radius
        hidden[region][inside] = smooth[inside]
    return hidden


def blur_file(source: Path, target: Path, min_face: float) -> int:
    """Write a new file, and give the count of faces."""
    if (kind := Image.registered_extensions().get(target.suffix.lower())) not in Image.SAVE:
        raise ValueError(f"{target}: name it .jpg, .png or .webp")
    aligner, picture = torch_align.load("face68"), torch_align.Picture(source)
    aligner.detector.threshold.fill_(THRESHOLD)
    faces = aligner.predict(picture, min_face=min_face)
    if not len(faces):
        raise ValueError(f"{source}: no face was found, so nothing was written")
    # From bare pixels, so that no GPS position or unblurred thumbnail comes along.
    encoded = io.BytesIO()
    Image.fromarray(hide_heads(picture.rgb(), faces)).save(encoded, kind, quality=92)
    with target.open("xb") as file:  # Refuses any file that exists, such as the source.
        file.write(encoded.getvalue())
    return len(faces)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a picture")
    parser.add_argument("target", type=Path, help="a new file")
    parser.add_argument("--min-face", type=float, default=12, help="in pixels; larger is faster")
    options = parser.parse_args(arguments)
    try:
        count = blur_file(options.source, options.target, options.min_face)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    print(f"Faces hidden: {count}. Some may be missed: look at {options.target} before sharing it.")


if __name__ == "__main__":
    main()
