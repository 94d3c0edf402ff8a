"""What the trainers and `update` are fed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_align.geometry.schemes import Scheme
from torch_align.geometry.sides import orient
from torch_align.images.augmentation import Example


class Batch(NamedTuple):
    """Faces, each in a picture of its own. A plain tuple of the first three fields will do.

    Attributes:
        images: B (C, H, W) float tensors in [0, 1], of any sizes.
        points: (B, L, 2), NaN where a point has no label.
        boxes: (B, 4)
        groups: (B, G, 2) labels for the scheme's groups, such as the eye centres of 5-point data.
        sources: (B,) each face's data set, where 0 is the one whose conventions count.
        weights: (B,) how much of a face each picture counts as; an augmented copy is a fraction.
        seeds: (B,) for what is random about each face, whichever process it goes to.
        covered: (B, L) 1 for a point that something covers, 0 for one in the open, and else NaN.
    """

    images: list[Tensor]
    points: Tensor
    boxes: Tensor
    groups: Tensor | None = None
    sources: Tensor | None = None
    weights: Tensor | None = None
    seeds: Tensor | None = None
    covered: Tensor | None = None

    @classmethod
    def of(cls, examples: Sequence[Example], scheme: Scheme, **columns: Sequence[float]) -> "Batch":
        """From grey examples whose points are the scheme's, and may go on to its groups."""
        images = [np.multiply(e.pixels[None], 1 / 255, dtype=np.float32) for e in examples]
        count = len(examples[0].points) if examples else len(scheme)
        labels = torch.tensor(np.array([e.points for e in examples], np.float32)).view(-1, count, 2)
        boxes = torch.tensor(np.array([e.box for e in examples], np.float32)).view(-1, 4)
        groups = labels[:, len(scheme) :] if count > len(scheme) else None
        others = {name: torch.tensor(values) for name, values in columns.items()}
        return cls(
            [*map(torch.from_numpy, images)], labels[:, : len(scheme)], boxes, groups, **others
        )

    @property
    def labels(self) -> Tensor:
        """(B, L + G, 2) the points, and then any groups."""
        return self.points if self.groups is None else torch.cat((self.points, self.groups), 1)

    def part(self, faces: slice) -> "Batch":
        """Some of the faces."""
        return Batch._make(None if field is None else field[faces] for field in self)

    def with_labels_on(self, device: torch.device | str) -> "Batch":
        """With all but the images on a device."""
        return Batch._make((self.images, *(f if f is None else f.to(device) for f in self[1:])))

    def oriented(self, scheme: Scheme, mean_shape: Tensor | None = None) -> "Batch":
        """With left and right put right on every face, as `orient` does."""
        points, groups = orient(self.labels, scheme, mean_shape).tensor_split([len(scheme)], 1)
        turned = self._replace(points=points, groups=None if self.groups is None else groups)
        if self.covered is None or not scheme.can_mirror:
            return turned
        is_swapped = (points - self.points).nan_to_num().flatten(1).any(1, keepdim=True)
        return turned._replace(
            covered=self.covered[:, scheme.mirror].where(is_swapped, self.covered)
        )

    def repeat_faces(self, times: int) -> "Batch":
        """Each face `times` times in a row."""
        images = [image for image in self.images for _ in range(times)]
        labels = (None if f is None else f.repeat_interleave(times, 0) for f in self[1:])
        return Batch._make((images, *labels))

    def targets(self, shapes: Tensor, scheme: Scheme) -> Tensor:
        """Where (B, L, 2) shapes should go: the labels, or NaN.

        Unlabelled points in a labelled group move together, so that their mean is on its label.
        """
        targets = self.points.to(shapes, copy=True)
        if self.groups is not None:
            labels = self.groups.to(shapes).unbind(1)
            for label, members in zip(labels, scheme.groups.values(), strict=True):
                current, known = shapes[:, members], targets[:, members]
                moved = current + (label - current.mean(1)).unsqueeze(1)
                targets[:, members] = torch.where(known.isnan(), moved, known)
        return targets
