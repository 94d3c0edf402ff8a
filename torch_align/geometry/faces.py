"""What `predict` and `track` return."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_align.geometry.boxes import box_size
from torch_align.geometry.head import VIEWS, head_of
from torch_align.geometry.openings import aspect_ratios, eyes_of, mouths_of
from torch_align.geometry.rotations import angles_of
from torch_align.geometry.schemes import Scheme

# The columns of a judge's logits. Each point's error may follow, and then each one's occlusion.
GOOD, FACE, FIRST_POINT = range(3)
# An error is given as its logarithm, in this share of the face's size.
_ERROR_UNIT = 0.02


def point_columns(logits: Tensor) -> tuple[Tensor, ...]:
    """Of a judge's (N, 2 + 2 L) outputs, the (N, L) of the errors and the (N, L) of occlusion."""
    return logits[:, FIRST_POINT:].tensor_split(2, 1)


def error_units(points: Tensor, scheme: Scheme) -> Tensor:
    """(N, 1) the pixels in which a judge gives the errors of (N, L, 2) points."""
    return _ERROR_UNIT * box_size(scheme.boxes(points)).unsqueeze(1)


class Origin(NamedTuple):
    """How L points follow from those of a base's scheme. `Adapted` describes the (L,) tensors."""

    scheme: Scheme
    nearest: Tensor
    error_gains: Tensor


@dataclass(eq=False)
class Faces:
    """The N faces of one picture. `len` gives N, and an index, slice or mask gives some of them.

    The properties are worked out when they are first read.

    Attributes:
        points: (N, L, 2) float32 (x, y), with the origin at the centre of the top-left pixel.
        boxes: (N, 4) x0, y0, x1, y1.
        scores: (N,) the chance that the points are a good fit to a face. For a model without a
            judge: the detector's confidence, or 1 for a box that was given.
        scheme: What the points mean.
        size: The picture's width and height.
        fitness: (N, V) from a multi-view model: how well each of `views` fits.
        views: The views' yaws.
        ids: (N,) int64 when tracking: the same for as long as a face is followed.
        confidence: (N,) that it is a face, however good its points are: the detector's; or for a
            box that was given, the judge's, or else 1.
        logits: (N, K) all of a judge's outputs.
        base_points: (N, K, 2) from an adapted model: those of the model that it was adapted from.
        origin: How `points` follow from those.
        time: When tracking a video or a camera: the seconds from its start.

    Examples:
        >>> from torch_align import FIVE
        >>> points, boxes = torch.rand(2, 5, 2), torch.rand(2, 4)
        >>> faces = Faces(points, boxes, torch.tensor([0.9, 0.2]), FIVE, (640, 480))
        >>> faces[faces.scores > 0.5]
        Faces(1 of 5 points, scores [0.90])
    """

    points: Tensor
    boxes: Tensor
    scores: Tensor
    scheme: Scheme
    size: tuple[int, int]
    fitness: Tensor | None = None
    views: tuple[int, ...] = VIEWS
    ids: Tensor | None = None
    confidence: Tensor = None  # type: ignore[assignment]
    logits: Tensor | None = None
    base_points: Tensor | None = None
    origin: Origin | None = None
    time: float | None = None

    def __post_init__(self) -> None:
        if self.confidence is None:
            self.confidence = torch.ones_like(self.scores)

    def __len__(self) -> int:
        return self.points.shape[0]

    def __getitem__(self, rows: Any) -> "Faces":
        if isinstance(rows, int) or getattr(rows, "ndim", 1) == 0:
            rows = [range(len(self))[rows]]
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return Faces(**{k: v[rows] if isinstance(v, Tensor) else v for k, v in fields.items()})  # type: ignore[arg-type]

    def __repr__(self) -> str:
        scores = ", ".join(f"{score:.2f}" for score in self.scores[:8].tolist())
        more = ", ..." * (len(self) > 8)
        return f"Faces({len(self)} of {len(self.scheme)} points, scores [{scores}{more}])"

    @property
    def base(self) -> "Faces | None":
        """From an adapted model, the same faces as the model that it was adapted from has them."""
        if self.base_points is None or self.origin is None:
            return None
        points, scheme = self.base_points, self.origin.scheme
        return replace(self, points=points, scheme=scheme, base_points=None, origin=None)

    def _of_own_points(self, values: Tensor) -> Tensor:
        """The (N, L) of the (N, K) values of a base's points, if there is a base."""
        return values if self.origin is None else values[:, self.origin.nearest]

    @cached_property
    def occlusion(self) -> Tensor | None:
        """(N, L) the chance that something, such as hair, a hand or a mask, covers the point.

        None without a judge of points.
        """
        if self.logits is None or self.logits.shape[1] == FIRST_POINT:
            return None
        return self._of_own_points(point_columns(self.logits)[1].sigmoid().to(self.points))

    @cached_property
    def uncertainty(self) -> Tensor | None:
        """(N, L) the expected distance from the true point, in pixels. None as for `occlusion`."""
        if self.logits is None or self.logits.shape[1] == FIRST_POINT:
            return None
        errors = point_columns(self.logits)[0].exp().to(self.points)
        judged = self.judged
        errors = self._of_own_points(errors * error_units(judged.points, judged.scheme))
        return errors if self.origin is None else errors * self.origin.error_gains.to(errors)

    @cached_property
    def eye_openness(self) -> Tensor | None:
        """(N, 2) the gap between the lids over the eye's width, for the picture's left eye first.

        It is about 0.3 for an open eye. None if the points have no lids.
        """
        return self._openness(eyes_of, 2)

    @cached_property
    def mouth_openness(self) -> Tensor | None:
        """(N,) the gap between the lips over the width between the mouth's inner corners.

        It is about 0 for a closed mouth. None if the points have no inner lips.
        """
        ratios = self._openness(mouths_of, 1)
        return None if ratios is None else ratios[:, 0]

    def _openness(self, parts_of: Callable[[Scheme], list[list[int]]], count: int) -> Tensor | None:
        for faces in (self.judged, self):
            if len(parts := parts_of(faces.scheme)) == count:
                return aspect_ratios(faces.points[:, torch.tensor(parts)])
        return None

    @property
    def judged(self) -> "Faces":
        """These faces with the points that the logits and the pose are of: any base's."""
        return self if (base := self.base) is None else base

    @cached_property
    def rotation(self) -> Tensor | None:
        """(N, 3, 3) from the head's axes to the camera's; None if the points are not a face's.

        x is to the right, y down and z away. A level head that faces the camera has the identity.
        """
        judged = self.judged
        if (head := head_of(judged.scheme)) is None:
            return None
        rotation = head.fit(judged.points.numpy(force=True)).rotation
        return torch.from_numpy(rotation).to(self.points.device, torch.float32)

    @cached_property
    def pose(self) -> Tensor | None:
        """(N, 3) the `rotation` as yaw, pitch and roll in degrees.

        Yaw is positive towards the picture's left, pitch upwards, and roll clockwise.
        """
        if self.rotation is None:
            return None
        return torch.from_numpy(angles_of(self.rotation.numpy(force=True))).to(self.rotation)

    @cached_property
    def view(self) -> Tensor | None:
        """(N,) int64, one of `views`: a multi-view model's choice, or the nearest to the yaw."""
        views = torch.tensor(self.views, device=self.points.device)
        if self.fitness is not None:
            return views[self.fitness.argmax(1)]
        return None if self.pose is None else views[(self.pose[:, :1] - views).abs().argmin(1)]

    @cached_property
    def visible(self) -> Tensor:
        """(N, L) bool: whether the point is in the picture, and not hidden by the face itself."""
        last = self.points.new_tensor(self.size) - 0.5
        inside = ((self.points >= -0.5) & (self.points <= last)).all(2)
        if self.pose is None or (head := head_of(self.judged.scheme)) is None:
            return inside
        in_view = torch.from_numpy(head.in_view(self.pose[:, 0].numpy(force=True))).to(inside)
        return inside & self._of_own_points(in_view)
