"""The pictures that `SingleNetworkDetector` is shown, and the merging of its boxes."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.geometry.boxes import box_size
from torch_align.ops.candidates import halve

STRIDE = 8
# The box size, in a level's pixels, in the middle of the octave that the network knows.
FACE_SIZE = 27.0
BACKGROUND = 128

_SMALLEST_LEVEL = 16
# Levels this small share one pass, since a pass's fixed cost is then most of its time.
_SHARED_PASS_PIXELS = 200 * 200
_CLOSE_UP = 8 * STRIDE + 1


def passes(pixels: Array, scale: float) -> Iterator[list[Array]]:
    """The pyramid's levels, grouped into passes of the network."""
    size = [max(round(length * scale), 1) for length in pixels.shape[1::-1]]
    while pixels.shape[1] > 2 * size[0]:
        pixels = halve(pixels)
    level, shared = cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR), []
    while min(level.shape[:2]) >= _SMALLEST_LEVEL:
        if level.shape[0] * level.shape[1] > _SHARED_PASS_PIXELS:
            yield [level]
        else:
            shared.append(level)
        level = halve(level)
    if shared:
        yield shared


def pack(levels: list[Array]) -> tuple[Array, list[tuple[int, int]]]:
    """One picture of the levels, in columns and a stride or more apart, and their corners."""

    def rounded(length: int, unit: int) -> int:
        return unit * math.ceil(length / unit)

    # Few distinct sizes, because the convolutions are compiled anew for each.
    height = rounded(len(levels[0]), 2 * STRIDE)
    corners, left, top, right = [], 0, 0, 0
    for level in levels:
        if top + len(level) > height:
            left, top = rounded(right, STRIDE) + STRIDE, 0
        corners.append((left, top))
        top, right = top + rounded(len(level), STRIDE) + STRIDE, max(right, left + level.shape[1])
    sheet = np.full((height, rounded(right, 2 * STRIDE), 3), BACKGROUND, np.uint8)
    for level, (left, top) in zip(levels, corners, strict=True):
        sheet[top : top + len(level), left : left + level.shape[1]] = level
    return sheet, corners


def merge(cells: Array) -> tuple[Array, Array]:
    """One box a face from (N, 5) scores and boxes: the mean of those that overlap the best."""
    scores, boxes, starts, ends = cells[:, 0], cells[:, 1:], cells[:, 1:3], cells[:, 3:]
    areas = (ends - starts).prod(1)
    kept: list[int] = []
    voted = []
    rectangles = np.hstack((starts, ends - starts)).tolist()
    for index in cv2.dnn.NMSBoxes(rectangles, scores.tolist(), 0, 0.3):
        shared = (np.minimum(ends, ends[index]) - np.maximum(starts, starts[index])).clip(0).prod(1)
        # A box mostly inside a better one, or around it, is a part of the same face.
        if not (shared[kept] > 0.6 * np.minimum(areas[kept], areas[index])).any():
            votes = (shared > 0.45 * (areas + areas[index] - shared)) * scores**2
            kept.append(int(index))
            voted.append(votes @ boxes / votes.sum())
    return np.array(voted, np.float32).reshape(-1, 4), scores[kept]


def close_up(pixels: Array, box: Array) -> Array:
    """A square picture with the box in its middle, `FACE_SIZE` across."""
    scale, centre = FACE_SIZE / float(box_size(box)), (box[:2] + box[2:]) / 2
    reach = _CLOSE_UP / scale / 2 + 2
    left, top = np.maximum(centre - reach, 0).astype(int)
    right, bottom = (centre + reach).astype(int)
    pixels, centre = pixels[top:bottom, left:right], centre - (left, top)
    while scale < 0.5:
        smaller = halve(pixels)
        centre = (centre + 0.5) * smaller.shape[1::-1] / pixels.shape[1::-1] - 0.5
        pixels, scale = smaller, 2 * scale
    matrix = np.column_stack((scale * np.eye(2), _CLOSE_UP // 2 - scale * centre))
    return cv2.warpAffine(pixels, matrix, (_CLOSE_UP,) * 2, borderValue=(BACKGROUND,) * 3)
