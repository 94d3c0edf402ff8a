"""What an adapted model's base can learn from labels of the new points."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_align.geometry.similarity import fit_similarity
from torch_align.images.picture import Picture
from torch_align.models import Adapted

# Faces are of a new kind if the model's error on them is this many times its usual one.
_NEW_KIND, _MAX_TRIED = 2.0, 64
# In face sizes: a label this near to one of the base's points tells where that is.
_NEAR = 0.08


@torch.no_grad()
def labels_for_base(
    model: Adapted, pictures: Sequence[Callable[[], Picture]], labels: Tensor, boxes: Tensor
) -> Tensor | None:
    """The (N, K, 2) points that (N, L, 2) labels imply, or None if the base should not change.

    They are rougher than its own, and so help only on faces where it fails.
    """
    reference, old = model.reference.cpu().float(), model.base.reference.cpu().float()
    frames = fit_similarity(reference.expand_as(labels), labels)
    tried = range(0, len(labels), len(labels) // _MAX_TRIED + 1)
    found = torch.cat([model([pictures[i]()], boxes[i : i + 1]).cpu() for i in tried])
    errors = (found - labels[tried]).norm(dim=2).nanmean(1) / frames.axis[tried].norm(dim=1)
    if errors.median() < _NEW_KIND * model.usual_error.item():
        return None
    gaps = torch.cdist(old, reference) / model.reference_size
    shares = (gaps < _NEAR) / (gaps.square() + 1e-4) * labels.isfinite().all(2)[:, None]
    implied = frames(old) + shares @ (labels - frames(reference)).nan_to_num() / shares.sum(2, True)
    return implied if implied.isfinite().all(2).sum(1).min() >= 2 else None
