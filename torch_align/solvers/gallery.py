"""The pictures that a detector learns from, in memory, with their faces."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.images.picture import Picture
from torch_align.ops.candidates import halve

# A face's last column: how far its box and roll are trusted. A place that only may be a face has 0.
TRUST = 5


class Exhibit(NamedTuple):
    """One picture of a gallery.

    Attributes:
        levels: Its pyramid, or the file and the scale to make that from each time.
        faces: (F, 6) as `faces_in` gives them.
        face_weights: (F,) when a face is drawn.
        weight: When a picture is drawn.
        complete: Whether what is not a face is background.
    """

    levels: list[Array] | tuple[Path, float]
    faces: Array
    face_weights: Array
    weight: float
    complete: bool

    @classmethod
    def faceless(cls, pixels: Array, weight: float) -> "Exhibit":
        """A picture that is all background."""
        return cls(pyramid(pixels), np.zeros((0, TRUST + 1)), np.zeros(0), weight, True)


class Gallery:
    """Pictures, and after them some doodles without a face.

    Args:
        exhibits: The pictures.
        doodles: How many to draw.
        doodle_share: Their weight in all, beside that of the pictures.

    Attributes:
        faces: (F, 6) centre, upright sides, roll and trust, picture by picture.
        owners: (F,) each one's picture.
        starts: (P + 1,) where each picture's faces start.
        complete: (P,) whether what is not a face is background.
        face_odds, picture_odds: (F,) and (P,) cumulative chances of being drawn.
    """

    def __init__(self, exhibits: Sequence[Exhibit], doodles: int, doodle_share: float) -> None:
        random, total = np.random.default_rng(0), sum(each.weight for each in exhibits)
        weight = doodle_share * total / doodles
        drawn = [Exhibit.faceless(_doodle(random), weight) for _ in range(doodles)]
        self._levels, faces, face_weights, weights, complete = zip(*exhibits, *drawn, strict=True)
        counts = [len(held) for held in faces]
        self.faces, self.complete = np.concatenate(faces), np.array(complete)
        self.owners, self.starts = np.repeat(range(len(counts)), counts), np.cumsum([0, *counts])
        self.face_odds = np.cumsum(np.concatenate(face_weights))
        self.picture_odds = np.cumsum(weights)

    def levels(self, picture: int) -> list[Array]:
        held = self._levels[picture]
        return held if isinstance(held, list) else pyramid(Picture(held[0]).rgb(), held[1])

    def faces_of(self, picture: int) -> Array:
        return self.faces[self.starts[picture] : self.starts[picture + 1]]


def faces_in(boxes: Array, rolls: Array, trust: Array, zoom: Array) -> Array:
    """(F, 6) faces from their (F, 4) boxes, in a picture that is resized by a (2,) zoom."""
    centres = (boxes[:, :2] + boxes[:, 2:] + 1) / 2 * zoom - 0.5
    sides = (boxes[:, 2:] - boxes[:, :2]) * zoom
    sides = np.where(abs(np.sin(rolls))[:, None] > 0.7, sides[:, ::-1], sides)
    return np.column_stack((centres, sides, rolls, trust))


def draw(odds: Array, count: int, random: np.random.Generator) -> Array:
    """Indices by their cumulative odds."""
    return odds.searchsorted(random.random(count) * odds[-1], "right")


def pyramid(pixels: Array, scale: float = 1.0) -> list[Array]:
    levels = [cv2.resize(pixels, [max(round(n * scale), 1) for n in pixels.shape[1::-1]])]
    while min(levels[-1].shape[:2]) > 24:
        levels.append(halve(levels[-1]))
    return levels


def _doodle(random: np.random.Generator, side: int = 384) -> Array:
    """Noise, fur, rings and lettering: photos of people have few, but users' pictures have them."""
    grain = random.integers(0, 256, (int(random.integers(1, 60)),) * 2 + (3,), np.uint8)
    pixels = cv2.resize(grain, (side, side), interpolation=int(random.integers(3)))
    if random.random() < 0.35:
        flow = cv2.resize(random.normal(0, 9, (5, 5, 2)), (side, side))
        shades = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        coat = np.sort(random.uniform(0.4, 1, 3))[::-1]
        for x, y in random.integers(0, side, (12_000, 2)).tolist():
            end = (flow[y, x] + (x, y)).astype(int).tolist()
            cv2.line(pixels, (x, y), end, (coat * (shades[y, x] + random.normal(20, 30))).tolist())
        return pixels
    for _ in range(random.integers(10, 70)):
        place, colour = random.integers(0, side, 2).tolist(), random.integers(0, 256, 3).tolist()
        if random.random() < 0.3:
            cv2.circle(
                pixels, place, int(random.integers(2, 40)), colour, int(random.choice((-1, 1, 3)))
            )
        else:
            text, font = "".join(map(chr, random.integers(48, 123, 8))), int(random.integers(8))
            cv2.putText(
                pixels,
                text,
                (place[0] - 60, place[1]),
                font,
                random.uniform(0.4, 3),
                colour,
                int(random.integers(1, 7)),
            )
    return pixels
