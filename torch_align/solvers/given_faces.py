"""The pictures and points that a caller passes, checked once for updates and for training."""

import os
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import BoxesLike, box_array, check_box, check_labels_fit
from torch_align.geometry.schemes import Scheme
from torch_align.geometry.sides import orient
from torch_align.images.picture import Channels, ImageLike, Picture, shareable
from torch_align.models import Cascade

type PointsLike = Tensor | Array | Sequence[Tensor | ArrayLike]


class GivenFaces:
    """Faces as `Aligner.update` takes them. Files are read only when they are asked for.

    Args:
        images: One for each face.
        points: (N, L, 2), with NaN for a point without a label.
        boxes: (N, 4), if there are any.
        channels: "bgr" for OpenCV's arrays.
        counts: The counts of points that a face may have. By default, any one count.

    Attributes:
        points: (N, L, 2), NaN where there is no label.
        boxes: (N, 4) or None.
        names: Each face's file, or else its number.
    """

    def __init__(
        self,
        images: Sequence[ImageLike],
        points: PointsLike,
        boxes: BoxesLike | None = None,
        channels: Channels = "rgb",
        counts: Sequence[int] | None = None,
    ) -> None:
        self.images, self.channels = list(images), channels
        rows = [p.detach().float().cpu().numpy() if isinstance(p, Tensor) else p for p in points]
        self.boxes = None if boxes is None else box_array(boxes)
        if not self.images:
            raise ValueError("images is empty: pass at least one face")
        for what, given in (("sets of points", rows), ("boxes", self.boxes)):
            if given is not None and len(given) != len(self.images):
                got = f"got {len(self.images)} images but {len(given)} {what}"
                raise ValueError(f"{got}: pass one a face")
        for index, box in enumerate(() if self.boxes is None else self.boxes):
            if not (np.isfinite(box).all() and (box[:2] <= box[2:]).all()):
                check_box(box.tolist(), 0, 0, f"face {index}: its box")
        self.points = _stacked(rows, counts or np.shape(rows[0])[:1])
        self.names = [
            os.fspath(image) if isinstance(image, str | os.PathLike) else f"face {index}"
            for index, image in enumerate(self.images)
        ]
        distinct = {id(image): image for image in self.images}
        distinct = {key: shareable(image) for key, image in distinct.items()}
        self.images = [distinct[id(image)] for image in self.images]

    def picture(self, index: int, box: Array | None = None) -> Picture:
        """One face's picture, once any (4,) box is known to be on it and to hold its points."""
        try:
            picture = Picture.of(self.images[index], self.channels)
        except Exception as error:
            error.add_note(f"This is the image of face {index}.")
            raise
        if box is None:
            return picture
        try:
            check_box(box.tolist(), picture.width, picture.height, "its box")
            check_labels_fit(self.points[index].numpy(), box)
        except ValueError as error:
            raise ValueError(f"{self.names[index]}: {error}") from None
        return picture


def _stacked(rows: Sequence[ArrayLike], counts: Sequence[int]) -> Tensor:
    shapes = [(count, 2) for count in dict.fromkeys(counts)]
    for index, row in enumerate(rows):
        if np.shape(row) not in shapes:
            expected = " or ".join(map(str, shapes)) or "(L, 2)"
            raise ValueError(
                f"face {index} has points of shape {np.shape(row)} where {expected} is expected; "
                "use NaN for a point without a label, `scheme` for a scheme that shares the "
                "model's points, and `adapt` for a model of other points"
            )
        shapes = [(np.shape(row)[0], 2)]
    labels = torch.from_numpy(np.array(rows, np.float32))
    if labels.isinf().any():
        raise ValueError(f"face {int(labels.isinf().nonzero()[0, 0])} has an infinite point")
    check_labelled(labels)
    return labels.masked_fill(labels.isnan().any(2, keepdim=True), torch.nan)


def check_labelled(labels: Tensor) -> None:
    """Refuse (N, L, 2) labels if a face has too few to place it."""
    if few := (labels.isfinite().all(2).sum(1) < 2).nonzero().flatten().tolist():
        raise ValueError(f"face {few[0]} has fewer than two labelled points: the others are NaN")


def labels_for(cascade: Cascade, points: Tensor, scheme: Scheme) -> Tensor:
    """(N, M, 2) points as a trained cascade's, with left and right the way that it has them.

    If `scheme` is not the cascade's own, the result goes on to that one's groups.
    """
    try:
        labels = points if scheme == cascade.scheme else cascade.scheme.adopt(points, scheme)
    except ValueError as error:
        raise ValueError(f"{error}, or make a model of the new points with `adapt`") from None
    return orient(labels, cascade.scheme, cascade.mean_shape)
