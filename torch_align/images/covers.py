"""Things drawn over a training face. Each comes with the mask of the pixels that it covers."""

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.geometry.schemes import Scheme


def piece(pixels: Array, side: int, random: np.random.Generator) -> Array:
    """A square from a picture, resized, and on its side so that it holds no upright face."""
    length = max(1, int(min(pixels.shape) * random.uniform(0.1, 0.4)))
    top, left = (random.integers(total - length + 1) for total in pixels.shape)
    return cv2.resize(cv2.transpose(pixels[top : top + length, left : left + length]), (side, side))


def occlude(
    pixels: Array, size: float, random: np.random.Generator, other: Array | None = None
) -> Array:
    """Cover an ellipse near the middle with a piece of `other`, or with what is in a corner."""
    side = max(int(0.7 * size), 1)
    x, y = ((len(pixels) - side) / 2 + random.uniform(-0.5, 0.5, 2) * size).astype(int)
    u, v = random.integers(0, 2, 2) * (len(pixels) - side)
    mask, square = np.zeros_like(pixels), np.s_[y : y + side, x : x + side]
    axes = (random.uniform(0.15, 0.5, 2) * side).astype(int).tolist()
    cv2.ellipse(
        mask[square], (side // 2, side // 2), axes, random.uniform(0, 180), 0, 360, (1,), -1
    )
    corner = pixels[v : v + side, u : u + side]
    cover = corner.T.copy() if other is None else piece(other, side, random)
    np.copyto(pixels[square], cover, where=mask[square].view(bool))
    return mask


def wear(pixels: Array, points: Array, scheme: Scheme, random: np.random.Generator) -> Array:
    """Put dark glasses or a mask on a face whose eyes and mouth are labelled."""
    mask = np.zeros_like(pixels)
    places = [_place(points, scheme, name) for name in ("left_eye", "right_eye", "mouth_")]
    if not np.isfinite(places).all():
        return mask
    left, right, mouth = (complex(*place) for place in places)
    middle, across = (left + right) / 2, right - left
    # A turned face is narrower, but as high.
    down = mouth - middle
    folds: list[Array] = []
    if random.random() < 0.5:
        wide, high, drop = random.uniform((0.36, 0.2, 0), (0.52, 0.38, 0.1))
        for eye in (left, right):
            _fill_oval(mask, eye + drop * down, wide * across, high * down, random)
        bridge = np.array([left, right]) - 0.08 * down
        thickness = max(round(abs(down) * random.uniform(0.03, 0.1)), 1)
        cv2.polylines(
            mask, [_corners(bridge + np.array([-0.5, 0.5]) * across)], False, (1,), thickness
        )
        shade, spread = 90 * random.random() ** 2, 35 * random.random() ** 2
    else:
        top, side = random.uniform((0.15, 0.3), (0.55, 0.7))
        edge = middle + np.array([-0.9, 0, 0.9]) * across + np.array([side, top, side]) * down
        jaw = points[[name.startswith("jaw_") for name in scheme.names]] @ (1, 1j)
        jaw = jaw[((jaw - middle) / down).real > side]
        if len(jaw) > 4 and random.random() < 0.8:
            outline = np.append(mouth + (jaw - mouth) * random.uniform(0.9, 1.12), edge[1])
            cv2.fillConvexPoly(mask, cv2.convexHull(_corners(outline)), (1,))
        else:
            _fill_oval(mask, middle + (top + 0.7) * down, across, 0.7 * down, random)
        drops = random.uniform(0.1, 1.1, (random.integers(5), 1))
        folds = list(edge + down * drops * (1, random.uniform(0.9, 1.5), 1))
        folds += [edge[1] + down * np.array([0, 1.3])] * (random.random() < 0.3)
        shade, spread = 245 - 235 * random.random() ** 2, random.uniform(3, 20)
    sheen = random.normal(shade, spread, random.integers(3, 24, 2)).clip(0, 255).astype(np.uint8)
    cloth = cv2.resize(sheen, pixels.shape[::-1], interpolation=cv2.INTER_CUBIC)
    for fold in folds:
        thickness = int(random.integers(1, 2 + int(abs(down)) // 12))
        colour = (shade + random.normal(-15, 25),)
        cv2.polylines(cloth, [_corners(fold)], False, colour, thickness, cv2.LINE_AA)
    cv2.copyTo(cloth, mask, pixels)
    return mask


def _place(points: Array, scheme: Scheme, start: str) -> Array:
    """The mean of the points whose names start so."""
    own = [index for index, name in enumerate(scheme.names) if name.startswith(start)]
    return points[own].mean(0) if own else np.full(2, np.nan)


def _fill_oval(
    mask: Array, centre: complex, across: complex, down: complex, random: np.random.Generator
) -> None:
    """Anything from an ellipse to nearly a rectangle."""
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 32, endpoint=False))
    power = random.uniform(2, 4)
    outline = circle / (abs(circle.real) ** power + abs(circle.imag) ** power) ** (1 / power)
    cv2.fillPoly(mask, [_corners(centre + outline.real * across + outline.imag * down)], (1,))


def _corners(places: Array) -> Array:
    return np.column_stack((places.real, places.imag)).round().astype(np.int32)
