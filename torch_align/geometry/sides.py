"""Telling left from right by where points lie, since many labels name the person's own sides."""

import numpy as np
import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.head import named_points
from torch_align.geometry.schemes import SCHEMES, Scheme, guess_scheme
from torch_align.geometry.similarity import fit_similarity
from torch_align.geometry.symmetry import with_pairs

_SYNONYMS = {"nose": "nose_tip", "left_pupil": "left_eye", "right_pupil": "right_eye"}
# A handedness nearer to 0 than this proves nothing: a profile's eyes may well be seen crossed.
_PLAIN = 0.3
# Points whose breadth is under this share of their length lie in a line, and have no handedness.
_MIN_BREADTH = 0.08
_CHUNK = 4096


def orient(labels: Tensor, scheme: Scheme, mean_shape: Tensor | None = None) -> Tensor:
    """Labels with left and right swapped on each face that has them the other way round.

    Sides are told by handedness, which no roll changes. A face that shows none, such as a full
    profile or two eyes alone, follows the other faces.

    Args:
        labels: (N, L, 2), NaN where there is no label. They may go on to the scheme's groups.
        scheme: What the points mean.
        mean_shape: (L, 2) a trained model's, whose sides then count. Otherwise they are the
            picture's, and only a face's built-in names tell them.

    Returns:
        (N, L, 2)

    Examples:
        >>> from torch_align import FIVE
        >>> coco = torch.tensor([[[60.0, 30], [30, 30], [45, 50], [55, 70], [35, 70]]])
        >>> orient(coco, FIVE)[0, :, 0]
        tensor([30., 60., 45., 35., 55.])
    """
    if not len(labels):
        return labels
    points = labels.detach().cpu().float()
    mean = mean_shape.to(points) if mean_shape is not None and mean_shape.any() else None
    template = _frontal_face(scheme.with_groups) if mean is None else scheme.append_groups(mean)
    parts = [_evidence(part, template[: points.shape[1]]) for part in points.split(_CHUNK)]
    handedness, order = map(torch.cat, zip(*parts, strict=True))
    plain = handedness[handedness.abs() > _PLAIN]
    # With no plain face, points in a line are taken to be upright on the whole.
    votes = plain if len(plain) else order[order.abs() > _PLAIN]
    usual = votes.sign().mean() if len(votes) else 1
    is_reversed = handedness + _PLAIN * (usual + 0.9 * order) < 0
    if not is_reversed.any():
        return labels

    # As they are, the two conventions would put the mean of each pair on the axis.
    alike = (points * torch.tensor([-1, 1])).where(is_reversed[:, None, None], points)
    alike = fit_similarity(alike, template[: points.shape[1]])(alike)[:, : len(scheme)]
    mean = None if mean is None else mean - mean.mean(0)
    scheme = with_pairs(scheme, alike - alike.nanmean(1, keepdim=True), mean)
    scheme = scheme if points.shape[1] == len(scheme) else scheme.with_groups
    if not scheme.can_mirror:
        return labels
    return labels[:, scheme.mirror].where(is_reversed.to(labels.device)[:, None, None], labels)


def recognise_scheme(shapes: Array) -> Scheme:
    """As `guess_scheme`, from (N, L, 2) labels that may have their sides either way round."""
    points = torch.from_numpy(np.asarray(shapes[:: len(shapes) // _CHUNK + 1], np.float32))
    for scheme in SCHEMES.values():
        if len(scheme) == points.shape[1]:
            points = orient(points, scheme)
            if points.isnan().any():  # Half a face's centre is not the face's.
                points = fit_similarity(points, _frontal_face(scheme))(points)
                return guess_scheme(points.nanmedian(0).values.numpy())
    points = points - points.nanmean(1, keepdim=True)
    points = points / points.square().nanmean((1, 2), keepdim=True).sqrt()
    return guess_scheme(points.nanmedian(0).values.numpy())


def _frontal_face(scheme: Scheme) -> Tensor:
    """(L, 2), NaN for a point whose name is not known."""
    known, unknown = named_points(), np.full(2, np.nan)
    rows = [known.get(_SYNONYMS.get(name, name), unknown)[:2] for name in scheme.names]
    return torch.tensor(np.array(rows, np.float32))


def _evidence(shapes: Tensor, template: Tensor) -> tuple[Tensor, Tensor]:
    """Two (N,) figures from -1, for the template's mirror image, to 1, for the template.

    The first is the handedness: how the affine map from the template scales its lesser axis beside
    its greater. For points in a line it is 0, and the second tells how their x order agrees.
    """
    known = (shapes.isfinite() & template.isfinite()).all(2, keepdim=True)
    source, target = (each.double().where(known, torch.nan) for each in (template, shapes))
    source, target = ((e - e.nanmean(1, keepdim=True)).nan_to_num() for e in (source, target))
    spread, cross = source.mT @ source, source.mT @ target
    breadth, length = torch.linalg.eigvalsh(spread).unbind(1)
    is_line = breadth <= _MIN_BREADTH**2 * length
    affine = torch.linalg.pinv(spread) @ cross
    handedness = affine.det() / torch.linalg.matrix_norm(affine, 2).square()
    order = cross[:, 0, 0] / (source.norm(dim=(1, 2)) * target.norm(dim=(1, 2)))
    return handedness.nan_to_num().where(~is_line, 0), order.nan_to_num().where(is_line, 0)
