"""Landmarks drawn over their pictures."""

import cv2
import numpy as np
import torch
from torch import Tensor

from torch_align.geometry import box_size, extent
from torch_align.images import Array, ImageLike, Picture
from torch_align.schemes import Scheme

_GREEN, _WHITE, _RED = (40, 220, 90), (255, 255, 255), (255, 60, 60)
# OpenCV draws at sub-pixel positions given in fixed point.
_BITS = 4
_TILE = 256


def draw(image: ImageLike, points: Tensor | Array, scheme: Scheme) -> Array:
    """An (H, W, 3) RGB uint8 copy of a picture, with (N, L, 2) points and their outlines."""
    canvas = Picture.of(image).rgb().copy()
    points = torch.as_tensor(points).detach().float().cpu()
    if points.shape[-2:] != (len(scheme), 2):
        raise ValueError(f"points must be (N, {len(scheme)}, 2), not {tuple(points.shape)}")
    for face in points.reshape(-1, len(scheme), 2):
        width = max(box_size(extent(face)).item() / 150, 0.5)
        fixed = _fixed_point(face)
        lines = [fixed[run] for run in scheme.outlines]
        cv2.polylines(canvas, lines, False, _GREEN, max(round(width), 1), cv2.LINE_AA, _BITS)
        _dots(canvas, face, 1.3 * width, _WHITE if lines else _GREEN)
    return canvas


def draw_tile(
    image: ImageLike, box: Tensor, points: Tensor, labels: Tensor, scheme: Scheme, caption: str
) -> Array:
    """A square close-up of one face, with its labels in red."""
    scale = _TILE / (1.5 * box_size(box).item())
    shift = _TILE / 2 - (box[:2] + box[2:]).cpu() / 2 * scale
    matrix = np.array([[scale, 0, shift[0]], [0, scale, shift[1]]], np.float64)
    tile = cv2.warpAffine(Picture.of(image).rgb(), matrix, (_TILE, _TILE))
    _dots(tile, labels.cpu() * scale + shift, 1.5, _RED)
    tile = draw(tile, (points.cpu() * scale + shift).unsqueeze(0), scheme)
    tile[:28, :56] = 0
    cv2.putText(tile, caption, (6, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, _GREEN, 1, cv2.LINE_AA)
    return tile


def _fixed_point(points: Tensor) -> Array:
    return (points * 2**_BITS).round().int().numpy()


def _dots(canvas: Array, points: Tensor, radius: float, colour: tuple[int, int, int]) -> None:
    for centre in _fixed_point(points[points.isfinite().all(1)]).tolist():
        cv2.circle(canvas, centre, round(radius * 2**_BITS), colour, -1, cv2.LINE_AA, _BITS)
