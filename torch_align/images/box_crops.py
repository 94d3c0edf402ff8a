"""Plain crops: each face's box and a margin, not turned."""

import torch
from torch import Tensor

from torch_align.geometry.boxes import MAX_COORDINATE, box_centre
from torch_align.geometry.similarity import Similarity
from torch_align.images.borders import Border, cut_region
from torch_align.images.decoding import check_size
from torch_align.images.picture import Picture, Region
from torch_align.tracing import is_traced

# With this much, a detector's box takes in the forehead and the ears.
DEFAULT_MARGIN = 0.4
MAX_MARGIN = 10


def with_margin(boxes: Tensor, margin: float | None) -> Tensor:
    """(N, 4) boxes, and `margin` times the longer side of each all round."""
    margin = DEFAULT_MARGIN if margin is None else margin
    if not 0 <= margin <= MAX_MARGIN:
        raise ValueError(f"the margin is a share of the box, from 0 to {MAX_MARGIN}, not {margin}")
    sides = boxes[:, 2:] - boxes[:, :2]
    longer = sides.amax(1, keepdim=True)
    is_sound = (sides >= 0).all(1) & (longer[:, 0] > 0) & (boxes.abs() <= MAX_COORDINATE).all(1)
    if not is_traced() and not is_sound.all():
        face = (~is_sound).int().argmax()
        raise ValueError(f"face {face} needs a finite box, x0, y0, x1, y1, that is not empty")
    return torch.cat((boxes[:, :2] - margin * longer, boxes[:, 2:] + margin * longer), 1)


def onto_squares(boxes: Tensor, size: int) -> Similarity:
    """Takes the square about each of (N, 4) boxes to a crop with this side."""
    if size < 1:
        raise ValueError(f"a crop needs a positive size, not {size}")
    check_size(size, size, "the crop")
    scales = size / (boxes[:, 2:] - boxes[:, :2]).amax(1, keepdim=True)
    shift = (size - 1) / 2 - scales * (box_centre(boxes) - 0.5)
    return Similarity(torch.cat((scales, 0 * scales), 1), shift)


def box_region(box: Tensor, width: int, height: int, border: Border) -> Region:
    """The whole pixels of a (4,) box on a picture of this size: an integer box is its own slice."""
    left, top, right, bottom = (round(value) for value in box.tolist())
    right, bottom = max(right, left + 1), max(bottom, top + 1)
    if border == "cut":
        left, top, right, bottom = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
        if right <= left or bottom <= top:
            raise ValueError(
                f"a box is off the {width} x {height} picture, so nothing of it is left"
            )
    check_size(right - left, bottom - top, "the crop")
    return left, top, right, bottom


def cut_boxes(
    source: Picture | Tensor, boxes: Tensor, border: Border
) -> tuple[list[Tensor], Similarity]:
    """A (3, H, W) crop of each of (N, 4) boxes, at the picture's own scale, and the maps to them.

    A tensor is (N or 1, C, H, W).
    """
    height, width = (
        (source.height, source.width) if isinstance(source, Picture) else source.shape[2:]
    )
    regions, crops = [box_region(box, width, height, border) for box in boxes.cpu()], []
    for row, region in enumerate(regions):
        if isinstance(source, Picture):
            pixels = torch.tensor(cut_region(source, region, border)).to(boxes) / 255
        else:
            pixels = cut_region(source[row % len(source)], region, border).to(boxes)
        planes = pixels.permute(2, 0, 1).expand(3, -1, -1)
        crops.append(planes.clone(memory_format=torch.contiguous_format))
    shift = -boxes.new_tensor(regions).view(-1, 4)[:, :2]
    return crops, Similarity(boxes.new_tensor([1, 0]).expand_as(shift), shift)
