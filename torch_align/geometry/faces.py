"""What `predict` and `track` return."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torch_align.geometry.head import VIEWS, head_of
from torch_align.geometry.schemes import Scheme


@dataclass(eq=False)
class Faces:
    """The N faces of one picture. `len` gives N, and an index, slice or mask gives some of them.

    `pose`, `view` and `visible` are worked out from the points when they are first read.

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

    @cached_property
    def pose(self) -> Tensor | None:
        """(N, 3) yaw, pitch and roll in degrees; None if the points are not a face's.

        Yaw is positive towards the picture's left, pitch upwards, and roll clockwise.
        """
        if (head := head_of(self.scheme)) is None:
            return None
        return torch.from_numpy(head.fit(self.points.numpy(force=True)).angles).to(self.points)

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
        if self.pose is None or (head := head_of(self.scheme)) is None:
            return inside
        return inside & torch.from_numpy(head.in_view(self.pose[:, 0].numpy(force=True))).to(inside)
