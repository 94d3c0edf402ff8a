"""Where in a box an object may be: the starts for each kind of box, and how far off they are."""

import math
from itertools import product

import torch
from torch import Tensor

from torch_align.geometry.boxes import box_centre, box_size, extent, in_box_units
from torch_align.geometry.hands import mirror_image
from torch_align.geometry.jitter import Jitter
from torch_align.geometry.similarity import fit_similarity
from torch_align.models.object_cascade import squares
from torch_align.training.things.shape import Shape, angles_of, turned

_TURNS = 12
# The points' extent in a box that is drawn round the whole object.
_LOOSE = 0.8


def centred_starts(shape: Shape) -> Tensor:
    """(S, L, 2) the mean in each of its directions and hands."""
    return _posed(shape, shape.mean)


def extent_starts(shape: Shape) -> Tensor:
    """For boxes that are the points' extent."""
    starts = centred_starts(shape)
    return in_box_units(starts, squares(extent(starts)))


def box_starts(shape: Shape, points: Tensor, boxes: Tensor | None) -> Tensor:
    """For boxes like the (N, 4) of these (N, L, 2) labels, or else for loose ones."""
    if boxes is None:
        return _LOOSE * extent_starts(shape)
    own, boxes = shape.boxes(points), squares(boxes)
    offsets = ((box_centre(own) - box_centre(boxes)) / box_size(boxes)[:, None])[:, None]
    offset = (turned(offsets, -angles_of(shape.places(points))) * shape.hands(points)).median(0)
    scale = (box_size(own) / box_size(boxes)).median()
    return scale * extent_starts(shape) + _posed(shape, offset.values)


def picture_starts(shape: Shape, points: Tensor, outlines: Tensor) -> Tensor:
    """For boxes that are the pictures' (N, 4) outlines."""
    axis, shift = shape.places(in_box_units(points, squares(outlines)))
    if shape.any_direction:
        return axis.norm(dim=1).median() * centred_starts(shape) + shift.median(0).values
    middle = (shift[:, None] * shape.hands(points)).median(0).values
    return _posed(shape, axis.norm(dim=1).median() * shape.mean + middle)


def spread_out(starts: Tensor, jitter: Jitter) -> Tensor:
    """The starts, and copies that are one deviation off in size and along each axis."""
    moves = (torch.tensor([0.0, *signs]) for signs in product((-1, 1), repeat=3))
    copies = (jitter(starts, move.expand(len(starts), 4)) for move in moves)
    return torch.cat((starts, *copies))


def stray(shape: Shape, starts: Tensor, points: Tensor, boxes: Tensor) -> Jitter:
    """How far the nearest of (S, L, 2) starts in each box is from that object's labels."""
    points = in_box_units(points, squares(boxes))
    distances = torch.stack([(points - start).square().nansum((1, 2)) for start in starts])
    mean = shape.mean * shape.hands(points)
    nearest = shape.places(points).inverse()(starts[distances.argmin(0)])
    left, shifts = fit_similarity(mean, nearest), nearest.mean(1) - mean.mean(1)
    side = (shape.mean.amax(0) - shape.mean.amin(0)).mean()
    errors = shifts / side, left.axis.norm(dim=1).log(), angles_of(left).rad2deg()
    return Jitter(*(each.square().mean().sqrt().nan_to_num(math.inf).item() for each in errors))


def _posed(shape: Shape, points: Tensor) -> Tensor:
    count = _TURNS if shape.any_direction else 1
    hands = (points, mirror_image(points))[: 1 + shape.either_hand]
    return torch.cat([turned(each, torch.arange(count) * math.tau / count) for each in hands])
