"""The share of a data set that one view of a multi-view model trains on."""

from dataclasses import dataclass

import numpy as np

from torch_align.arrays import Array
from torch_align.data.boxes import stacked_points
from torch_align.data.faceset import FaceSet
from torch_align.formats.labels.labels import LabelledFace, Split
from torch_align.formats.labels.tables import LabelError
from torch_align.geometry.head import HEAD68
from torch_align.geometry.schemes import IBUG68, Scheme, get_scheme
from torch_align.images.augmentation import Example


@dataclass(frozen=True)
class View:
    """The 68-point faces whose labels show a yaw near one value.

    Attributes:
        yaw: In degrees. Unless it is 0, faces that look the other way are mirrored to join in.
        reach: How many degrees from it a face may be.
        template: The points that the view keeps: a scheme of some of the 68, or its name.

    Examples:
        >>> View(yaw=90, reach=35, template="profile").scheme.name
        'profile'
    """

    yaw: float
    reach: float
    template: Scheme | str = "ibug68"

    @property
    def scheme(self) -> Scheme:
        """The points that the view keeps."""
        return get_scheme(self.template)

    def select(self, data: FaceSet, split: Split) -> list[LabelledFace]:
        """The faces of one part that are within reach."""
        if data.scheme != IBUG68:
            raise LabelError(f"{data.root}: a view needs 68 points, not {len(data.scheme)}")
        faces = data.required(split)
        near = abs(abs(_yaws(stacked_points(faces).numpy())) - abs(self.yaw)) <= self.reach
        if not near.any():
            within = f"within {self.reach:g} degrees of a yaw of {self.yaw:g}"
            raise LabelError(f"{data.root}: has no {split} face {within}")
        return [faces[index] for index in np.flatnonzero(near)]

    def adopt(self, face: Example) -> Example:
        """The face looking this view's way, with its points alone."""
        if self.yaw * _yaws(face.points[None])[0] < 0:
            face = face.mirrored(IBUG68)
        return face._replace(points=IBUG68.convert(face.points, self.scheme).numpy())


def _yaws(points: Array) -> Array:
    return HEAD68.fit(points).angles[:, 0]
