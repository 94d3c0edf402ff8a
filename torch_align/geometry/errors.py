"""How far landmarks are from their labels."""

import torch
from torch import Tensor

from torch_align.geometry.schemes import Scheme, get_scheme

# The usual thresholds of failure: 300-W's, and MTFL's. Others get the first.
DEFAULT_FAILURE = 8.0
_FAILURE = {"inter-pupil": 10.0}
_NO_SCHEME = Scheme("none", ["any"])


def failure_threshold(normaliser: str) -> float:
    return _FAILURE.get(normaliser, DEFAULT_FAILURE)


def normalised_errors(
    points: Tensor,
    labels: Tensor,
    boxes: Tensor | None = None,
    scheme: Scheme | str | None = None,
    normaliser: str | None = None,
) -> Tensor:
    """Each face's mean distance from its labels, in percent of a normaliser: its NME.

    Args:
        points: (..., N, L, 2)
        labels: (N, L, 2), NaN where a point has no label.
        boxes: (N, 4), for the "box" normaliser; by default those that the labels imply.
        scheme: What the points mean. Without one, the normaliser is "box".
        normaliser: One of the scheme's, or "box". By default the scheme's first.

    Returns:
        (..., N), NaN for a face whose labels lack the normaliser's points, and infinite for one
        whose own points are NaN.

    Examples:
        >>> labels = torch.tensor([[[0.0, 0], [50, 50]]])
        >>> normalised_errors(labels + torch.tensor([3, 4]), labels)
        tensor([10.])
    """
    points, labels = torch.as_tensor(points), torch.as_tensor(labels)
    count = len(get_scheme(scheme)) if scheme else labels.shape[-2]
    scheme = get_scheme(scheme or _NO_SCHEME)
    if not points.shape[-2:] == labels.shape[-2:] == (count, 2):
        shapes = f"{tuple(points.shape)} and {tuple(labels.shape)}"
        raise ValueError(f"points and labels must both end in ({count}, 2), not {shapes}")
    boxes = scheme.boxes(labels) if boxes is None else boxes
    length = scheme.normaliser(scheme.normaliser_name(normaliser), labels, boxes)
    known = labels.isfinite().all(-1)
    distances = (points - labels.nan_to_num()).norm(dim=-1).nan_to_num(torch.inf, torch.inf)
    mean = distances.where(known, 0).sum(-1) / known.sum(-1)
    return 100 * mean / length.where(length > 0, torch.nan)
