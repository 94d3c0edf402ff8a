"""Landmarks drawn over their pictures."""

import io
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from torch_align.arrays import Array
from torch_align.files import write_atomically
from torch_align.geometry.boxes import box_size
from torch_align.geometry.faces import Faces
from torch_align.geometry.head import head_of
from torch_align.geometry.schemes import Scheme
from torch_align.images.picture import ImageLike, Picture

_GREEN, _WHITE, _RED = (40, 220, 90), (255, 255, 255), (255, 60, 60)
_ORANGE = (255, 160, 0)
# In face sizes: a point whose expected error is over this gets a ring.
_UNSURE = 0.05
# OpenCV draws at sub-pixel positions given in fixed point.
_BITS = 4
_TILE = 256
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw(image: ImageLike, points: Faces | Tensor | Array, scheme: Scheme | None = None) -> Array:
    """A copy of a picture, with landmarks and their outlines.

    Args:
        image: As `predict` takes it.
        points: What `predict` gave, or (N, L, 2) points. Those that the face hides are left out.
            Points that are likely covered are orange, and an unsure one has a ring as wide as its
            `uncertainty`.
        scheme: What bare points mean.

    Returns:
        (H, W, 3) RGB uint8 pixels.

    Examples:
        >>> from torch_align import FIVE
        >>> points = np.array([[[20, 20], [44, 20], [32, 32], [24, 44], [40, 44]]])
        >>> draw(np.zeros((64, 64), np.uint8), points, FIVE)[32, 32].tolist()
        [40, 220, 90]
    """
    canvas, ids = Picture.of(image).rgb().copy(), None
    occlusion = uncertainty = None
    if isinstance(points, Faces):
        occlusion, uncertainty = points.occlusion, points.uncertainty
        scheme, ids, points = points.scheme, points.ids, points.points
    points = torch.as_tensor(points).detach().float().cpu()
    if scheme is None or points.shape[-2:] != (len(scheme), 2):
        given = f"{tuple(points.shape)} with {f'one of {len(scheme)}' if scheme else 'scheme=None'}"
        raise ValueError(f"points must be Faces, or (N, L, 2) with a scheme of L, not {given}")
    faces = points.reshape(-1, len(scheme), 2).numpy()
    shown = np.isfinite(faces).all(2)
    if head := head_of(scheme):
        shown &= head.in_view(head.fit(faces).angles[:, 0])
    for number, (face, seen) in enumerate(zip(faces, shown, strict=True)):
        if not seen.any():
            continue
        width, fixed = max(np.ptp(face[seen], 0).prod() ** 0.5 / 150, 0.5), _fixed_point(face)
        pairs = (list(pair) for run in scheme.outlines for pair in pairwise(run))
        lines = [fixed[pair] for pair in pairs if seen[pair].all()]
        cv2.polylines(canvas, lines, False, _GREEN, max(round(width), 1), cv2.LINE_AA, _BITS)
        _dots(canvas, face[seen], (1.3 if lines else 3) * width, _WHITE if lines else _GREEN)
        if occlusion is not None and uncertainty is not None:
            _dots(canvas, face[seen & (occlusion[number] > 0.5).cpu().numpy()], 2 * width, _ORANGE)
            radii = uncertainty[number].cpu().numpy()
            for i in np.flatnonzero(seen & (radii > _UNSURE * 150 * width)):
                _dots(canvas, face[i, None], radii[i], _WHITE, 1)
        if ids is not None:
            corner = (face[seen].min(0) - (0, 8 * width)).astype(int).tolist()
            text, thickness = str(int(ids[number])), round(width + 1)
            cv2.putText(canvas, text, corner, _FONT, 0.8 * width, _GREEN, thickness, cv2.LINE_AA)
    return canvas


def draw_tile(
    image: ImageLike, box: Tensor, points: Tensor, labels: Tensor, scheme: Scheme, caption: str = ""
) -> Array:
    """A square RGB close-up of a (4,) box, with (L, 2) points, and (L, 2) labels in red."""
    scale = _TILE / (1.5 * box_size(box).item())
    shift = _TILE / 2 - (box[:2] + box[2:]).cpu() / 2 * scale
    matrix = np.array([[scale, 0, shift[0]], [0, scale, shift[1]]], np.float64)
    tile = cv2.warpAffine(Picture.of(image).rgb(), matrix, (_TILE, _TILE))
    _dots(tile, (labels.cpu() * scale + shift).numpy(), 1.5, _RED)
    tile = draw(tile, (points.cpu() * scale + shift).unsqueeze(0), scheme)
    if caption:
        tile[:28, :56] = 0
        cv2.putText(tile, caption, (6, 20), _FONT, 0.6, _GREEN, 1, cv2.LINE_AA)
    return tile


def save_picture(path: Path, rgb: Array, backup: bool = False) -> None:
    """Write a PNG file if it is named so, or else a JPEG file, as `write_atomically` does."""
    encoded, kind = io.BytesIO(), "PNG" if path.suffix.lower() == ".png" else "JPEG"
    Image.fromarray(rgb).save(encoded, kind, quality=92, compress_level=1)
    write_atomically(path, encoded.getvalue(), backup)


def _fixed_point(points: Array) -> Array:
    return np.rint(np.nan_to_num(points) * 2**_BITS).astype(np.int32)


def _dots(
    canvas: Array, points: Array, radius: float, colour: tuple[int, int, int], line: int = -1
) -> None:
    for centre in _fixed_point(points[np.isfinite(points).all(1)]).tolist():
        cv2.circle(canvas, centre, round(radius * 2**_BITS), colour, line, cv2.LINE_AA, _BITS)
