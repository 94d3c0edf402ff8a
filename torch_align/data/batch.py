"""What the trainers are fed."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_align.schemes import Scheme


class Batch(NamedTuple):
    """Faces, each in a picture of its own. A plain tuple of the first three fields will do.

    Attributes:
        images: B (C, H, W) float tensors in [0, 1], of any sizes.
        points: (B, L, 2), NaN where a point has no label.
        boxes: (B, 4)
        groups: (B, G, 2) labels for the scheme's groups, such as the eye centres of 5-point data.
        sources: (B,) each face's data set, where 0 is the one whose conventions count.
    """

    images: list[Tensor]
    points: Tensor
    boxes: Tensor
    groups: Tensor | None = None
    sources: Tensor | None = None

    def part(self, faces: slice) -> "Batch":
        return Batch(*(None if field is None else field[faces] for field in self))  # type: ignore[arg-type]

    def repeat_faces(self, times: int) -> "Batch":
        """Each face `times` times in a row."""
        images = [image for image in self.images for _ in range(times)]
        labels = (None if f is None else f.repeat_interleave(times, 0) for f in self[1:])
        return Batch(images, *labels)  # type: ignore[arg-type]

    def targets(self, shapes: Tensor, scheme: Scheme) -> Tensor:
        """Where (B, L, 2) shapes should go: the labels, or NaN.

        Unlabelled points in a labelled group move together, so that their mean is on its label.
        """
        if self.groups is None:
            return self.points
        targets = self.points.clone()
        for label, members in zip(self.groups.unbind(1), scheme.groups.values(), strict=True):
            current, known = shapes[:, members], targets[:, members]
            moved = current + (label - current.mean(1)).unsqueeze(1)
            targets[:, members] = torch.where(known.isnan(), moved, known)
        return targets
