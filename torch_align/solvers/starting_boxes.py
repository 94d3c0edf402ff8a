"""The boxes that a cascade starts from: how a label file's relate to the detector's.

A model of faces must work from both. Lengths here are in sizes of the detector's box.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_align.geometry.boxes import MIN_BOX_SIDE, box_centre, box_size, extent, place_in_boxes
from torch_align.geometry.schemes import BUILT_IN, PROFILE, Scheme
from torch_align.geometry.similarity import fit_similarity, procrustes_mean
from torch_align.models import Cascade
from torch_align.solvers.face_boxes import covers_part_of_face

_UNIT_BOX = torch.tensor([-0.5, -0.5, 0.5, 0.5])
# Boxes whose median start is further from the points cost accuracy, unless the detector's is too.
_LOOSE_ERROR = 0.14
# Past these, a box or a set's median box is of another kind. Profiles stay within them.
_MAX_ERROR, _MAX_MEDIAN_ERROR, _MAX_MEDIAN_LOG_SIZE = 0.6, 0.4, 0.35
# Smaller boxes show a cascade too little of the face, and larger ones too few of its pixels.
_MIN_SIZE, _MAX_SIZE = 0.3, 2.2
# The deviations of a detector's box about a face's inner points: x, y and the size's logarithm.
_DETECTOR_NOISE = torch.tensor([0.07, 0.05, 0.09])


def implies_face_boxes(scheme: Scheme) -> bool:
    """Whether `scheme.boxes` are of the detector's kind."""
    return scheme in BUILT_IN.values() and scheme != PROFILE


def detection_of(points: Tensor, detections: Tensor) -> int | None:
    """The index of the first of (N, 4) detections whose face (L, 2) points are on, if any.

    Examples:
        >>> detections = torch.tensor([[0.0, 0, 50, 50], [60, 0, 110, 50]])
        >>> detection_of(torch.tensor([[75.0, 10], [95, 10]]), detections)
        1
    """
    corners = _relative(extent(points), detections.to(points))
    centres, sides = box_centre(corners), corners[:, 2:] - corners[:, :2]
    on_face = (centres.abs().amax(1) < 0.55) & (sides.amax(1) > 0.05) & (sides.amax(1) < 2)
    return next(iter(on_face.nonzero().flatten().tolist()), None)


def completed(points: Tensor, mean: Tensor) -> Tensor:
    """(N, L, 2) points, with those of the fitted (L, 2) mean shape in place of NaN."""
    return points.where(points.isfinite(), fit_similarity(mean.expand_as(points), points)(mean))


class BoxKind(NamedTuple):
    """Where a face's points and a kind of box lie, about the centre of the detector's box.

    Attributes:
        shape: (L, 2) the mean shape.
        usual_box: (4,) as a `Cascade`'s.
    """

    shape: Tensor
    usual_box: Tensor

    @classmethod
    def of(cls, cascade: Cascade) -> "BoxKind | None":
        """A trained cascade's. None for trees whose boxes' aspect is not known."""
        usual = cascade.usual_box
        is_known = implies_face_boxes(cascade.scheme) or not usual.cpu().float().equal(_UNIT_BOX)
        if cascade.start_shape is None and not is_known:
            return None
        return cls(cascade.start(usual[None])[0].cpu().float(), usual.cpu().float())

    @classmethod
    def of_detections(cls, points: Tensor, detections: Tensor) -> "BoxKind":
        """The detector's own, from (N, L, 2) labels and its (N, 4) boxes, with NaN for none."""
        mean = procrustes_mean(points, 1)
        face = _relative(detections, _squares(mean, points)).nanmedian(0).values
        return cls((mean - box_centre(face)) / box_size(face), _relative(face, face))

    def like(self, points: Tensor, boxes: Tensor, detections: Tensor) -> "BoxKind | None":
        """The kind of (N, 4) boxes, or None if they are a far worse start than the detections."""
        usual = _relative(boxes, _squares(self.shape, points)).nanmedian(0).values
        kind = self._replace(usual_box=usual)
        limit = max(_LOOSE_ERROR, 1.5 * self.errors(points, detections).nanmedian().item())
        is_sized = _MIN_SIZE <= box_size(usual) <= _MAX_SIZE
        return kind if is_sized and kind.errors(points, boxes).nanmedian() <= limit else None

    def with_groups(self, scheme: Scheme, count: int) -> "BoxKind":
        """For `count` points that may go on to the scheme's groups."""
        return self._replace(shape=scheme.append_groups(self.shape)[:count])

    def boxes_for(self, points: Tensor, noise: Tensor | None = None) -> Tensor:
        """(N, 4) boxes for (N, L, 2) points. (N, 3) normal noise moves them as a detector would."""
        faces = _squares(self.shape, points)
        if noise is not None:
            shift, growth = (noise * _DETECTOR_NOISE).split(2, 1)
            faces = _placed(_UNIT_BOX * growth.exp() + shift.tile(2), faces)
        return _placed(self.usual_box, faces)

    def errors(self, points: Tensor, boxes: Tensor) -> Tensor:
        """(N,) how far each of (N, 4) boxes puts the start from where its points would."""
        shape = (self.shape - box_centre(self.usual_box)) / box_size(self.usual_box)
        moves = place_in_boxes(shape, boxes) - place_in_boxes(shape, self.boxes_for(points))
        return moves.norm(dim=2).mean(1) / box_size(_squares(self.shape, points))

    def suits(self, points: Tensor, boxes: Tensor) -> Tensor:
        """(N,) which of a set's boxes are of this kind: none, unless most are close to it."""
        is_flat = (boxes[:, 2:] - boxes[:, :2]).amin(1) < MIN_BOX_SIDE
        errors = self.errors(points, boxes).masked_fill(is_flat, torch.inf)
        sizes = (box_size(boxes) / box_size(self.boxes_for(points))).log().abs()
        is_kind = errors.nanmedian() <= _MAX_MEDIAN_ERROR
        return ~(errors > _MAX_ERROR) & is_kind & (sizes.nanmedian() <= _MAX_MEDIAN_LOG_SIZE)


def suited_boxes(cascade: Cascade, points: Tensor, boxes: Tensor) -> Tensor:
    """A set's (N, 4) boxes where a trained cascade can start from them, and else its own kind.

    The (N, L, 2) points may go on to the scheme's groups.
    """
    kind = BoxKind.of(cascade)
    if kind is None or not len(boxes) or covers_part_of_face(cascade):
        return boxes
    kind = kind.with_groups(cascade.scheme, points.shape[1])
    return boxes.where(kind.suits(points, boxes)[:, None], kind.boxes_for(points))


def _squares(shape: Tensor, points: Tensor) -> Tensor:
    """The unit square about an (L, 2) shape's origin, once that is fitted to each of the points."""
    place = fit_similarity(shape.expand_as(points), points)
    return place.shift.tile(2) + _UNIT_BOX * place.axis.norm(dim=1, keepdim=True)


def _relative(boxes: Tensor, frames: Tensor) -> Tensor:
    return (boxes - box_centre(frames).tile(2)) / box_size(frames)[..., None]


def _placed(boxes: Tensor, frames: Tensor) -> Tensor:
    return boxes * box_size(frames)[..., None] + box_centre(frames).tile(2)
