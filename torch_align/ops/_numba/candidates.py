"""The arithmetic on a detector's few dozen candidates, where NumPy's cost per call would dominate.

A candidate is a row of centre, upright sides, roll in radians, and logit.
"""

import math

import numpy as np

from torch_align.arrays import Array
from torch_align.ops._numba.compiler import kernel

X, Y, WIDTH, HEIGHT, ROLL, LOGIT = range(6)
# Most faces are upright. One that lies on its side or hangs needs a logit this much higher.
ASTRAY = 1.0
# A level is fine enough for a close-up if it has this many pixels to each of the close-up's.
ENOUGH_PIXELS = 0.9


@kernel
def _correct(face: Array, size: float, cell: Array) -> None:
    """Move a face as a network's cell says, which sees it upright and this large."""
    cos, sin = size * math.cos(face[ROLL]), size * math.sin(face[ROLL])
    face[X] += cos * cell[1] - sin * cell[2]
    face[Y] += sin * cell[1] + cos * cell[2]
    face[WIDTH] = size * math.exp(min(max(cell[3], -1), 1))
    face[HEIGHT] = size * math.exp(min(max(cell[4], -1), 1))
    face[ROLL] = (face[ROLL] + math.atan2(cell[6], cell[5]) + math.pi) % math.tau - math.pi
    face[LOGIT] = cell[0]


@kernel
def proposals(cells: Array, bar: float, across: float, down: float, grid: tuple) -> Array:
    """The (N, 6) faces of a level's (H, W, 7) cells, whose pixels are `across` by `down` large.

    `grid` is the cells' spacing, the first one's place, and the size that they expect.
    """
    stride, first, size = grid
    faces, count = np.empty((cells.shape[0] * cells.shape[1], 6)), 0
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            if cells[row, column, 0] > bar:
                face, count = faces[count], count + 1
                face[X] = (column * stride + first + 0.5) * across - 0.5
                face[Y] = (row * stride + first + 0.5) * down - 0.5
                face[ROLL] = 0
                _correct(face, size * (across + down) / 2, cells[row, column])
    return faces[:count]


@kernel
def corrected(faces: Array, cells: Array, evidence: tuple) -> Array:
    """(N, 6) faces as their (N, 7) cells have them.

    `evidence` is the weights of a cell's logit and of the face's own, and a bias.
    """
    result, (own, earlier, bias) = faces.copy(), evidence
    for i in range(len(faces)):
        _correct(result[i], math.sqrt(faces[i, WIDTH] * faces[i, HEIGHT]), cells[i])
        result[i, LOGIT] = own * cells[i, 0] + earlier * faces[i, LOGIT] + bias
    return result


@kernel
def crop_maps(faces: Array, shapes: Array, side: int, size: float) -> tuple[Array, Array]:
    """For each face, a level and the (2, 3) map to it from a crop that shows the face upright.

    The level is the last of those with (L, 2) heights and widths that has about enough pixels.
    """
    levels, maps = np.zeros(len(faces), np.intp), np.empty((len(faces), 2, 3))
    for i in range(len(faces)):
        step = math.sqrt(faces[i, WIDTH] * faces[i, HEIGHT]) / size
        for level in range(1, len(shapes)):
            if step * shapes[level, 1] > ENOUGH_PIXELS * shapes[0, 1]:
                levels[i] = level
        cos, sin = step * math.cos(faces[i, ROLL]), step * math.sin(faces[i, ROLL])
        for axis, (a, b) in enumerate(((cos, -sin), (sin, cos))):
            zoom = shapes[levels[i], 1 - axis] / shapes[0, 1 - axis]
            maps[i, axis, 0], maps[i, axis, 1] = a * zoom, b * zoom
            maps[i, axis, 2] = (faces[i, axis] + 0.5 - (a + b) * (side - 1) / 2) * zoom - 0.5
    return levels, maps


@kernel
def extents(faces: Array) -> Array:
    """The (N, 4) boxes round the faces, taken as ellipses."""
    boxes = np.empty((len(faces), 4))
    for i in range(len(faces)):
        cos, sin = math.cos(faces[i, ROLL]), math.sin(faces[i, ROLL])
        for axis in range(2):
            half = math.hypot(faces[i, WIDTH + axis] * cos, faces[i, HEIGHT - axis] * sin) / 2
            boxes[i, axis], boxes[i, axis + 2] = faces[i, axis] - half, faces[i, axis] + half
    return boxes


@kernel
def best_of(faces: Array, bar: float, overlap: float, inside: float) -> Array:
    """Best first, the faces over `bar` that overlap no better one that is kept.

    Two overlap if their IoU is over `overlap`, or over `inside` of the smaller is in the other.
    """
    boxes, kept, count = extents(faces), np.empty(len(faces), np.intp), 0
    for i in np.argsort(-faces[:, LOGIT], kind="mergesort"):
        if not faces[i, LOGIT] > bar:
            break
        for j in kept[:count]:
            wide = min(boxes[i, 2], boxes[j, 2]) - max(boxes[i, 0], boxes[j, 0])
            if wide > 0:
                shared = wide * (min(boxes[i, 3], boxes[j, 3]) - max(boxes[i, 1], boxes[j, 1]))
                a = (boxes[i, 2] - boxes[i, 0]) * (boxes[i, 3] - boxes[i, 1])
                b = (boxes[j, 2] - boxes[j, 0]) * (boxes[j, 3] - boxes[j, 1])
                if shared > min(overlap * (a + b - shared), inside * min(a, b)):
                    break
        else:
            kept[count], count = i, count + 1
    return faces[kept[:count]]


@kernel
def upright_logits(faces: Array) -> Array:
    """The (N,) logits, less up to `ASTRAY` for a roll."""
    logits = np.empty(len(faces))
    for i in range(len(faces)):
        logits[i] = faces[i, LOGIT] - ASTRAY * min(max(1 - 1.5 * math.cos(faces[i, ROLL]), 0), 1)
    return logits
