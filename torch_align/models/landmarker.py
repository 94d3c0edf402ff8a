"""The base of all that find a face's points in a box."""

from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor, nn

from torch_align.arrays import Array
from torch_align.geometry.boxes import BoxesLike, box_tensor
from torch_align.geometry.faces import Origin
from torch_align.geometry.head import VIEWS
from torch_align.geometry.schemes import Scheme, get_scheme
from torch_align.images.picture import Picture
from torch_align.models.modes import evaluating
from torch_align.ops import Pyramid
from torch_align.ops.plans import HogPlan
from torch_align.ops.precision import without_autocast
from torch_align.ops.pyramid import ImageList

type Images = Tensor | ImageList
# From images and boxes to the points, and the pyramid if there is one for a judge to share. The
# points for the judge follow, if they are others.
type PortableLandmarker = Callable[
    [Tensor, Tensor], tuple[Tensor, Pyramid | None, *tuple[Tensor, ...]]
]

# Faces in one pass, which bounds the memory.
_BATCH = 256


class Located(NamedTuple):
    """(B, L, 2) points, and as `Faces` describes them, any logits, fitness and base's points."""

    points: Tensor
    logits: Tensor | None = None
    fitness: Tensor | None = None
    base_points: Tensor | None = None

    @property
    def judged(self) -> Tensor:
        """The points that the logits and the pose are of."""
        return self.points if self.base_points is None else self.base_points

    def moved(self, matrix: Array) -> "Located":
        """With the points taken through a (2, 3) affine map."""
        linear, shift = map(self.points.new_tensor, (matrix[:, :2], matrix[:, 2]))

        def move(points: Tensor) -> Tensor:
            return nn.functional.linear(points, linear, shift)

        base = None if self.base_points is None else move(self.base_points)
        return self._replace(points=move(self.points), base_points=base)

    @classmethod
    def join(cls, parts: "list[Located]", order: Tensor | slice = slice(None)) -> "Located":
        """The faces of all parts, in this order."""
        points, *others = zip(*parts, strict=True)
        rest = (None if column[0] is None else torch.cat(column)[order] for column in others)
        return cls(torch.cat(points)[order], *rest)


class Scorer(Protocol):
    """What a landmarker knows of a `Judge`."""

    def __call__(self, pyramid: Pyramid, shapes: Tensor) -> Tensor: ...

    def pyramid(self, images: Images, boxes: Array) -> Pyramid: ...

    def plan(self) -> HogPlan | None: ...


class Landmarker(nn.Module):
    """Finds the points of one face in each box. Subclass it, with `forward`.

    Args:
        scheme: What the points mean, or a built-in scheme's name.

    Examples:
        >>> import torch_align
        >>> @torch_align.register
        ... class Corners(torch_align.Landmarker):
        ...     def __init__(self):
        ...         super().__init__(torch_align.Scheme("corners", ["top_left", "bottom_right"]))
        ...
        ...     def forward(self, images, boxes):
        ...         return boxes.unflatten(1, (2, 2))
        >>> aligner = torch_align.Aligner(Corners())
        >>> aligner.predict(torch.rand(3, 64, 64), [8, 8, 40, 40]).points.tolist()
        [[[8.0, 8.0], [40.0, 40.0]]]
    """

    # The yaws that `Faces.view` chooses among.
    yaws: tuple[int, ...] = VIEWS
    # Whether `forward` itself takes `Picture`s, images of several sizes, and boxes of any type.
    takes_any_input = False
    # For things that are no faces: makes what an `Aligner` uses in place of the face detector.
    default_detector: Callable[[], Any] | None = None

    def __init__(self, scheme: Scheme | str) -> None:
        super().__init__()
        self.scheme = get_scheme(scheme)

    def forward(self, images: Tensor, boxes: Tensor) -> Tensor:
        """Find the points.

        Args:
            images: (B, 3, H, W) RGB in [0, 1]: the whole picture of each face.
            boxes: (B, 4) x0, y0, x1, y1.

        Returns:
            (B, L, 2) in the images' pixels.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    @property
    def start_shape(self) -> Tensor | None:
        """The (L, 2) start in box sizes from the box's centre, if `locate` takes other `starts`."""
        return None

    @property
    def origin(self) -> Origin | None:
        """How its points follow from a base's, if they do."""
        return None

    @property
    def judged_scheme(self) -> Scheme:
        """That of the points which a judge reads, and which are followed in a video."""
        return self.origin.scheme if self.origin else self.scheme

    def reduction(self, size: float) -> float:
        """How many times smaller the picture of a face in a box of this size may be given to it."""
        return 1

    def check_ready(self) -> None:
        """Raise a ValueError if the model cannot give points yet."""

    def from_detections(
        self, picture: Picture, boxes: Array, guide: "Callable[[], Landmarker | None]"
    ) -> Array:
        """The (N, 4) boxes to work from, for a detector's. `guide` gives a model that may help."""
        return boxes

    def locate(
        self,
        images: ImageList,
        boxes: Array,
        starts: Array | None = None,
        judge: Scorer | None = None,
    ) -> Located:
        """The points, by the quickest way that there is, without gradients or dropout.

        Args:
            images: One for each box.
            boxes: (B, 4) float32, which have been checked.
            starts: (B, L, 2) in place of `start_shape`, if there is one.
            judge: Also gives its logits.
        """
        with torch.set_grad_enabled(False), evaluating(self, cast("nn.Module | None", judge)):
            if len(boxes) <= _BATCH:
                return self._locate(images, boxes, starts, judge)
            parts = []
            for rows in (slice(first, first + _BATCH) for first in range(0, len(boxes), _BATCH)):
                own = None if starts is None else starts[rows]
                parts.append(self._locate(images[rows], boxes[rows], own, judge))
        return Located.join(parts)

    def _locate(
        self, images: ImageList, boxes: Array, starts: Array | None, judge: Scorer | None
    ) -> Located:
        points, fitness = self._points_and_fitness(images, boxes)
        return Located(
            points, judge(judge.pyramid(images, boxes), points) if judge else None, fitness
        )

    def _points_and_fitness(self, images: ImageList, boxes: Array) -> tuple[Tensor, Tensor | None]:
        points = self.run(images, boxes)
        if not points.isfinite().all():
            raise ValueError(f"{type(self).__name__} gave points that are NaN or infinite")
        return points, None

    def run(self, images: Images, boxes: BoxesLike) -> Tensor:
        """Call the module on B images and (B, 4) boxes, in the form that its `forward` takes."""
        if self.takes_any_input:
            return self(images, boxes)
        like = like_weights(self)
        if len(corners := box_tensor(boxes).to(like)) != len(images):
            raise ValueError(f"got {len(images)} images but {len(corners)} boxes: pass one each")
        if isinstance(images, Tensor):
            batches = [images.to(like)]
        else:  # Each picture's faces in one batch.
            runs = ([*alike] for _, alike in groupby(images, id))
            batches = [as_tensor(run[0], like).expand(len(run), -1, -1, -1) for run in runs]
        parts = [like.new_zeros(0, len(self.scheme), 2)]
        for batch, own in zip(batches, corners.split([*map(len, batches)]), strict=False):
            with without_autocast(like.device):
                parts.append(self(batch.expand(-1, 3, -1, -1), own))
            if (shape := tuple(parts[-1].shape)) != (expected := (len(own), *parts[0].shape[1:])):
                raise ValueError(f"{type(self).__name__} must give {expected} points, not {shape}")
        return torch.cat(parts)

    def portable(self) -> PortableLandmarker:
        """The model as a function that `torch.export` can trace, for N boxes in N or 1 images."""

        def run(images: Tensor, boxes: Tensor) -> tuple[Tensor, None]:
            rows = torch.arange(boxes.shape[0], device=boxes.device).clamp_max(images.shape[0] - 1)
            return self(images[rows], boxes), None

        return run


def like_weights(module: nn.Module) -> Tensor:
    """A tensor on the module's device and of its float type."""
    tensors = (t for t in (*module.parameters(), *module.buffers()) if t.is_floating_point())
    return next(tensors, torch.zeros(0)).detach()


def as_tensor(image: Tensor | Picture, like: Tensor) -> Tensor:
    """(C, H, W) in [0, 1], on the device and of the type of `like`."""
    if isinstance(image, Picture):
        return torch.tensor(image.rgb()).to(like).div_(255).permute(2, 0, 1)
    return image.to(like)
