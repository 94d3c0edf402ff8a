"""Boxes, which are x0, y0, x1, y1: their geometry, and checks on those that callers pass."""

import math
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_align.arrays import Array

type BoxesLike = Sequence[Any] | Array | torch.Tensor

# Our boxes start at the brows. This share of the usual box (WIDER FACE's) is above them.
FOREHEAD = 0.2
MIN_BOX_SIDE = 2.0
MAX_COORDINATE = 1e6
MAX_FACES = 100_000


def extent(points: Tensor) -> Tensor:
    """The (..., 4) box around (..., L, 2) points, ignoring NaN."""
    low = points.nan_to_num(nan=torch.inf).amin(-2)
    high = points.nan_to_num(nan=-torch.inf).amax(-2)
    return torch.cat((low, high), -1)


def box_size[Values: (Tensor, Array)](boxes: Values) -> Values:
    """The square root of the area of (..., 4) boxes."""
    sides = boxes[..., 2:] - boxes[..., :2]
    return (sides[..., 0] * sides[..., 1]) ** 0.5


def box_centre[Values: (Tensor, Array)](boxes: Values) -> Values:
    """The (..., 2) centres of (..., 4) boxes."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def in_box_units(shapes: Tensor, boxes: Tensor) -> Tensor:
    """(N, L, 2) shapes in sizes of their (N, 4) boxes, from those boxes' centres."""
    return (shapes - box_centre(boxes)[:, None]) / box_size(boxes)[:, None, None]


def place_in_boxes[Values: (Tensor, Array)](shape: Values, boxes: Values) -> Values:
    """An (L, 2) shape, given in box sizes from a box's centre, in each of (B, 4) boxes."""
    return shape * box_size(boxes)[:, None, None] + box_centre(boxes)[:, None]


def box_array(boxes: BoxesLike) -> Array:
    """A new (N, 4) float32 array from N boxes, or from one."""
    if isinstance(boxes, torch.Tensor):
        boxes = boxes.detach().float().cpu().numpy()
    try:
        array = np.array(boxes, np.float32, order="C")
    except (TypeError, ValueError) as error:
        found: Any = boxes if isinstance(boxes, Sized) else [boxes]
        if all(hasattr(box, "bottom") for box in found):  # dlib's rectangles.
            return box_array([(b.left(), b.top(), b.right(), b.bottom()) for b in found])
        raise ValueError(f"boxes must be rows of four numbers, x0, y0, x1, y1: {error}") from None
    if array.shape not in ((0,), (4,)) and (array.ndim != 2 or array.shape[1] != 4):
        raise ValueError(f"boxes must have shape (N, 4), x0, y0, x1, y1, not {array.shape}")
    return array.reshape(-1, 4)


def box_tensor(boxes: BoxesLike) -> Tensor:
    """(N, 4) from N boxes, or from one. A tensor keeps its device, type and gradients."""
    if isinstance(boxes, Tensor) and boxes.ndim in (1, 2) and boxes.shape[-1] == 4:
        return boxes.reshape(-1, 4)
    if torch.compiler.is_compiling():
        return torch.as_tensor(boxes, dtype=torch.float32).reshape(-1, 4)
    return torch.from_numpy(box_array(boxes))


def check_box(box: Sequence[float], width: float, height: float, name: str) -> None:
    """Refuse a box that no face of a `width` x `height` picture can be in."""
    x0, y0, x1, y1 = box
    if not math.isfinite(x0 + y0 + x1 + y1):
        cause = "is NaN or infinite"
    elif x1 <= x0 or y1 <= y0:
        cause = "is empty: boxes are x0, y0, x1, y1 with x0 < x1 and y0 < y1, not x, y, w, h"
    elif min(x1 - x0, y1 - y0) < MIN_BOX_SIDE:
        cause = f"is under {MIN_BOX_SIDE:g} pixels across: boxes are in pixels, not fractions"
    elif x1 <= 0 or y1 <= 0 or x0 >= width - 0.5 or y0 >= height - 0.5:
        cause = f"is off the {width} x {height} picture"
    elif max(-x0, -y0, x1, y1) > MAX_COORDINATE:
        cause = f"reaches past the limit of {MAX_COORDINATE:,.0f} pixels"
    else:
        return
    raise ValueError(f"{name} ({x0:g}, {y0:g}, {x1:g}, {y1:g}) {cause}")


def check_labels_fit(points: Array, box: Array) -> None:
    """Refuse (L, 2) labels that are far outside their box, or a speck in it."""
    corners, size = np.array((np.nanmin(points, 0), np.nanmax(points, 0))), max(box[2:] - box[:2])
    reach = np.abs(corners - box_centre(box)).max()
    is_speck = np.isfinite(points).all(1).sum() > 2 and max(corners[1] - corners[0]) < 0.05 * size
    if reach > 1.25 * size or is_speck:
        where = ", ".join(f"{value:g}" for value in corners.flat)
        raise ValueError(f"its points, within ({where}), do not fit its box")
