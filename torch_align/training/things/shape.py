"""What the labels say of the objects' shape: its mean, its symmetry, its hands and directions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from torch_align.formats.labels.labels import LabelledFace
from torch_align.geometry.boxes import box_centre, box_size, extent, in_box_units
from torch_align.geometry.hands import fitted, hands_of, mirror_image
from torch_align.geometry.schemes import Scheme
from torch_align.geometry.similarity import Similarity, fit_similarity
from torch_align.geometry.symmetry import with_pairs
from torch_align.images.augmentation import Example, cut_out
from torch_align.images.picture import Picture
from torch_align.models import HOG, Cascade, Linear, Stage
from torch_align.models.object_cascade import squares

# A shape's hand is plain if the other one fits this many times worse, in squared distance.
# A kind of object has hands if that is so of this share: a worm's bend is no hand.
_PLAIN_HAND, _PLAIN_SHARE = 3.0, 0.9
# Objects lie in any direction if their angles' deviation, or any one angle, is past these.
_SPREAD, _ASTRAY = math.radians(20), math.radians(60)
# The angles from the long axis at which a turned object's mirror line is looked for.
_MIRROR_LINES = (0, 90, 30, 60, 120, 150)
# An object looks symmetric if mirroring moves its mean HOG by under this share of the variance.
_SAME_LOOK, _OBJECTS_TO_LOOK_AT = 0.5, 40
# The window for that, and a wider one for points in a line, which may miss what lies beside it.
_WINDOW, _LINES_WINDOW = 150, 600
# Under this breadth for its length, a shape's extent may be too flat to be a box.
_THIN = 0.15
_ROUNDS = 5


class Shape(NamedTuple):
    """A kind of object.

    Attributes:
        scheme: With the mirror pairs that were found, if any.
        mean: (L, 2) about its extent's centre, in sizes of that extent's `squares`.
        either_hand: Whether some objects are the mean's mirror image.
        any_direction: Whether their directions are spread.
    """

    scheme: Scheme
    mean: Tensor
    either_hand: bool
    any_direction: bool

    def hands(self, points: Tensor) -> Tensor:
        """(N, 1, 2) as `hands_of` gives them."""
        return hands_of(points, self.mean) if self.either_hand else torch.ones(len(points), 1, 2)

    def places(self, points: Tensor) -> Similarity:
        """The maps from the mean, of each one's own hand, to (N, L, 2) labels."""
        return fit_similarity(self.mean * self.hands(points), points)

    def boxes(self, points: Tensor) -> Tensor:
        """(N, 4) squares about the objects, whichever of their points are labelled."""
        return squares(extent(fitted(self.mean, points, self.either_hand)))

    def cascade(self, stages: Sequence[Stage]) -> Cascade:
        """A plain cascade for objects of the mean's hand."""
        cascade = Cascade(self.scheme, stages)
        cascade.set_shapes(self.mean[None], squares(extent(self.mean[None])))
        return cascade.eval().requires_grad_(False)

    def cut_out(self, face: LabelledFace, picture: Picture, size: float) -> Example:
        """An object's surroundings, flipped if it is of the other hand."""
        points = torch.from_numpy(face.points)[None]
        example = cut_out(picture, face.points, self.boxes(points)[0].numpy(), size)
        unpaired = replace(self.scheme, pairs=[[self.scheme.names[0]] * 2])
        return example.mirrored(unpaired) if self.hands(points)[0, 0, 0] < 0 else example


def measure_shape(
    faces: Sequence[LabelledFace], points: Tensor, scheme: Scheme, any_direction: bool | None
) -> tuple[Shape, Tensor]:
    """The objects' shape, and their (N, L, 2) labels with any swapped pairs put right."""
    hands = _hands(points)
    mean = _mean(points * hands)
    angles = angles_of(fit_similarity(mean, points * hands))
    usual = torch.atan2(angles.sin().sum(), angles.cos().sum())
    leans = ((angles - usual + math.pi) % math.tau - math.pi).abs()
    if any_direction is None:
        any_direction = bool(leans.square().mean().sqrt() > _SPREAD or leans.max() > _ASTRAY)
    mean = _standing(mean) if any_direction else turned(mean, usual)
    shape = Shape(scheme, _normalised(mean), bool((hands < 0).any()), any_direction)

    if not scheme.can_mirror:
        found = (each for each in _pairings(shape, points) if _looks_symmetric(shape, each, faces))
        scheme = next(found, replace(scheme, pairs=[]))
    if scheme.can_mirror:
        points = points[:, scheme.mirror].where(hands[..., :1] < 0, points)
        if any_direction:  # Its mirror line is stood upright, as a detector's training needs.
            mean = turned(
                mean, -angles_of(fit_similarity(mirror_image(mean), mean[scheme.mirror])) / 2
            )
        shape = shape._replace(mean=_normalised(mean), either_hand=False)
    if _is_thin(mean) and scheme.box_from_spread is None:
        radius = shape.mean.var(0, correction=0).sum().sqrt().item()
        scheme = replace(scheme, box_from_spread=[1 / radius, 0.0])
    return shape._replace(scheme=scheme), points


def angles_of(places: Similarity) -> Tensor:
    """How far similarities turn, clockwise in radians."""
    return torch.atan2(places.axis[..., 1], places.axis[..., 0])


def turned(points: Tensor, angles: Tensor) -> Tensor:
    """(..., L, 2) points turned about the origin by (...,) angles."""
    axis = torch.stack((angles.cos(), angles.sin()), -1)
    return Similarity(axis, axis).turn(points)


def _mean(points: Tensor) -> Tensor:
    """`procrustes_mean` would start from each shape's own centre and size, which gaps move."""
    mean = _whole(points)
    for _ in range(_ROUNDS):
        mean = fit_similarity(points, mean)(points).nanmean(0)
    return mean - mean.mean(0)


def _whole(points: Tensor) -> Tensor:
    """(L, 2) the fullest shape, with its gaps filled from those that share two points with it."""
    whole = points[points.isfinite().sum((1, 2)).argmax()]
    while gaps := whole.isnan().sum():
        linked = points[(points + whole)[..., 0].isfinite().sum(1) >= 2]
        others = fit_similarity(linked, whole)(linked).nanmedian(0).values
        whole = whole.where(whole.isfinite(), others)
        if whole.isnan().sum() == gaps:
            cause = "some points are never labelled together with two of the others"
            raise ValueError(f"{cause}, so their places are unknown: label one object in full")
    return whole


def _hands(points: Tensor) -> Tensor:
    """(N, 1, 2) factors that give all shapes the commoner hand."""
    mean = _mean(points * hands_of(points, _whole(points)))
    hands = hands_of(points, mean)
    own, other = (
        (fitted(each, points) - points).square().nansum((1, 2))
        for each in (mean * hands, mirror_image(mean * hands))
    )
    is_plain, can_tell = other > _PLAIN_HAND * own, points[..., 0].isfinite().sum(1) > 2
    if not is_plain[can_tell].float().mean() >= _PLAIN_SHARE:
        return torch.ones_like(hands)
    hands = mirror_image(hands) if hands[is_plain, 0, 0].sum() < 0 else hands
    return hands.where((is_plain & can_tell)[:, None, None], 1)


def _standing(mean: Tensor) -> Tensor:
    """With its long axis upright."""
    x, y = torch.linalg.eigh(mean.T.cov()).eigenvectors[:, 1]
    return turned(mean, torch.atan2(x, y))


def _is_thin(mean: Tensor) -> bool:
    breadth, length = extent(_standing(mean)).view(2, 2).diff(dim=0)[0]
    return bool(breadth < _THIN * length)


def _normalised(mean: Tensor) -> Tensor:
    box = squares(extent(mean[None]))
    return (mean - box_centre(box)) / box_size(box)


def _pairings(shape: Shape, points: Tensor) -> Iterator[Scheme]:
    """The scheme with each set of mirror pairs that the points' places allow."""
    aligned = fit_similarity(points * shape.hands(points), shape.mean)(points * shape.hands(points))
    # Points in a line have no hand, so nothing would tell its ends apart once they were paired.
    for angle in _MIRROR_LINES if shape.any_direction and not _is_thin(shape.mean) else (0,):
        shapes = turned(aligned, torch.tensor(math.radians(angle)))
        scheme = with_pairs(shape.scheme, in_box_units(shapes, squares(extent(shapes))))
        if scheme.can_mirror:
            yield scheme


def _looks_symmetric(shape: Shape, paired: Scheme, faces: Sequence[LabelledFace]) -> bool:
    """Places alone would pair a fish's snout with its tail."""
    window = _LINES_WINDOW if _is_thin(shape.mean) else _WINDOW
    reader = shape.cascade([Stage(HOG(window, points=16), Linear())])
    chosen = faces[:: math.ceil(len(faces) / _OBJECTS_TO_LOOK_AT)]
    plain, looks = [shape.cut_out(face, face.picture(), 128) for face in chosen], []
    for examples in (plain, [example.mirrored(paired) for example in plain]):
        pyramid = reader.pyramid([Picture(e.pixels) for e in examples], [e.box for e in examples])
        points = torch.stack([torch.from_numpy(example.points) for example in examples])
        points = points.where(points.isfinite(), fitted(shape.mean, points))
        looks.append(reader.stages[0].features(pyramid, points, reader.reference))
    change = (looks[0].mean(0) - looks[1].mean(0)).square().sum()
    return bool(change < _SAME_LOOK * looks[0].var(0).sum())
