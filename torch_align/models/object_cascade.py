"""A cascade for things that may lie in any direction, and be of either hand."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torch_align.arrays import Array
from torch_align.geometry.boxes import BoxesLike, box_array, box_centre, extent, place_in_boxes
from torch_align.geometry.faces import FIRST_POINT
from torch_align.geometry.hands import fitted
from torch_align.geometry.schemes import Scheme
from torch_align.images.augmentation import Augmentation
from torch_align.models.cascade import Cascade
from torch_align.models.detectors.no_detector import NoDetector
from torch_align.models.either_hand import EitherHandStage
from torch_align.models.judge import Judge
from torch_align.models.landmarker import Images, Located, PortableLandmarker, Scorer
from torch_align.models.part import check_range
from torch_align.models.registry import register
from torch_align.models.stage import Stage
from torch_align.ops import Coverage, Pyramid, check_faces
from torch_align.ops.batched_pyramid import batched_pyramid
from torch_align.ops.pyramid import ImageList

# A result this many box sizes from the best one counts a third as much as it would on top of it.
_AGREEMENT = 0.02
_MAX_STARTS = 1000
# Boxes in one pass, which bounds the memory.
_BATCH = 16


def squares(boxes: Tensor) -> Tensor:
    """Squares with the centres and diagonals of (N, 4) boxes.

    As a long object turns, its box's area changes far more than its diagonal does.
    """
    half = ((boxes[:, 2:] - boxes[:, :2]).square().sum(1, keepdim=True) / 8).sqrt()
    return torch.cat((box_centre(boxes) - half, box_centre(boxes) + half), 1)


def object_augmentation(size: float) -> Augmentation:
    """For things that are no heads, whose boxes are about `size` pixels across."""
    return Augmentation(
        roll=10,
        turn=0,
        sizes=(0.8 * size, size),
        occlusion=0.1,
        gamma=0.3,
        blur=0.6 / size,
        noise=4,
    )


@register
class ObjectCascade(Cascade):
    """Runs from several starts in each box, and keeps the result that a judge likes best.

    `learn` makes one. Its starts cover the directions, the hands and the kinds of box in its data.

    Args:
        scheme: What the points mean.
        stages: From coarse to fine.
        picker: The judge that chooses.
        start_count: How many starts there are.
        size: The size in pixels of the boxes that it learns from.
        margin: As for `Cascade`.

    Attributes:
        starts: (S, L, 2) in sizes of a box's `squares`, from its centre.
    """

    starts: Tensor
    default_detector = NoDetector

    def __init__(
        self,
        scheme: Scheme | str,
        stages: Sequence[Stage],
        picker: Judge,
        start_count: int,
        size: float,
        margin: float = 0.5,
    ) -> None:
        super().__init__(scheme, stages, margin=margin)
        check_range("start_count", start_count, 1, _MAX_STARTS)
        check_range("size", size, 1, 1000)
        self.picker, self.size = picker, size
        self.register_buffer("starts", torch.zeros(start_count, len(self.scheme), 2))

    @property
    def start_shape(self) -> None:
        return None

    @property
    def either_hand(self) -> bool:
        """Whether it takes an object's mirror image too."""
        return isinstance(self.stages[0], EitherHandStage)

    @property
    def coverage(self) -> Coverage:
        margin, finest, coarsest, gain = super().coverage
        scales = self.starts.std(1).norm(dim=1) / self.mean_shape.std(0).norm()
        return Coverage(margin, finest * scales.min().item(), coarsest * scales.max().item(), gain)

    def mean_on(self, labels: Tensor) -> Tensor:
        """The mean shape laid on (N, L, 2) labels, which may go on to the scheme's groups."""
        return fitted(self._start_like(labels), labels, self.either_hand)[:, : len(self.scheme)]

    def training_start(self, boxes: Tensor, labels: Tensor) -> Tensor:
        # One of its starts has the labels' direction and hand.
        return self.mean_on(labels)

    def boxes_for(self, labels: Tensor) -> Tensor:
        return squares(extent(self.mean_on(labels)))

    def pyramid(self, images: Images, boxes: BoxesLike) -> Pyramid:
        corners = box_array(boxes)
        check_faces(images, corners.tolist())
        return super().pyramid(images, squares(torch.from_numpy(corners)))

    def search(self, pyramid: Pyramid) -> Tensor:
        """(B, L, 2) the best result in each box, averaged with those that agree with it."""
        boxes, count = pyramid.boxes, self.starts.shape[0]
        starts = place_in_boxes(self.starts.flatten(0, 1), boxes).view(-1, *self.starts.shape[1:])
        repeated = pyramid.repeat_faces(count)
        shapes = self.refine(repeated, starts)[-1]
        merits = logsigmoid(self.picker(repeated, shapes)[:, :FIRST_POINT]).sum(1).view(-1, count)
        shapes = shapes.view(-1, *self.starts.shape)
        best = shapes.gather(1, merits.argmax(1).view(-1, 1, 1, 1).expand_as(shapes[:, :1]))
        reach = _AGREEMENT * (boxes[:, 2:3] - boxes[:, :1])
        weights = (merits - (shapes - best).square().sum(3).mean(2) / reach**2).softmax(1)
        return (shapes * weights[..., None, None]).sum(1)

    def forward(
        self,
        images: Images,
        boxes: BoxesLike | None = None,
        start: Tensor | None = None,
        every_stage: bool = False,
    ) -> Tensor:
        """As `Cascade.forward`. `every_stage` starts from the mean shape on the best result."""
        if start is None and boxes is not None:
            points = self.search(self.pyramid(images, boxes))
            if not every_stage:
                return points
            start = self.mean_on(points)
        return super().forward(images, boxes, start, every_stage)

    def _locate(
        self, images: ImageList, boxes: Array, starts: Array | None, judge: Scorer | None
    ) -> Located:
        parts = []
        for first in range(0, len(boxes) or 1, _BATCH):
            pyramid = self.pyramid(images[first : first + _BATCH], boxes[first : first + _BATCH])
            points = self.search(pyramid)
            parts.append(Located(points, judge(pyramid, points) if judge else None))
        return Located.join(parts)

    def portable(self) -> PortableLandmarker:
        coverage = self.coverage

        def run(images: Tensor, boxes: Tensor) -> tuple[Tensor, Pyramid]:
            pyramid = batched_pyramid(images, squares(boxes), coverage)
            return self.search(pyramid), pyramid

        return run
