"""What a judge should say of a fit, given the labels."""

import torch
from torch import Tensor

from torch_align.geometry import box_size
from torch_align.metrics import failure_threshold, normalised_errors
from torch_align.schemes import BOX_NORMALISER, Scheme

# Where the labels give no eye span, as on a profile: the failure threshold in percent of the face.
_PROFILE_FAILURE = 6.0
# Errors, in failure thresholds, up to which a fit is on its face, and from which it is not.
_ON_FACE, _OFF_FACE = 2.0, 4.0
# The logit of a good fit falls by this much as the error grows e times.
_SHARPNESS = 7.0


def excess_errors(points: Tensor, labels: Tensor, scheme: Scheme) -> Tensor:
    """(B,) errors in failure thresholds: a fit is good up to 1."""
    boxes, usual = scheme.boxes(labels), scheme.normaliser_name(None)
    by_size = normalised_errors(points, labels, boxes, scheme, BOX_NORMALISER) / _PROFILE_FAILURE
    errors = normalised_errors(points, labels, boxes, scheme, usual) / failure_threshold(usual)
    return errors.where(errors.isfinite(), by_size).where(box_size(boxes) > 0, torch.nan)


def ideal_logits(errors: Tensor) -> Tensor:
    """A judge's (B, 2) logits for `excess_errors`; NaN where either answer will do."""
    good = (-_SHARPNESS * errors.log()).where(errors < _OFF_FACE, torch.nan)
    face = torch.full_like(errors, torch.nan)
    face[errors <= _ON_FACE], face[errors >= _OFF_FACE] = torch.inf, -torch.inf
    return torch.stack((good, face), 1)
