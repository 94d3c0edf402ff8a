"""The face detector's design at a smaller size, for a user's own objects."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from torch_align.images.picture import Picture
from torch_align.models.detectors.base import DEFAULT_MIN_FACE, Candidates
from torch_align.models.detectors.convnet import Layers
from torch_align.models.detectors.face_detector import FaceDetector
from torch_align.models.part import check_range
from torch_align.models.registry import register

_PROPOSER = ((16, 5, 5), (32, 3, 2), (32, 3, 1), (32, 3, 1), (32, 1, 1))
_VERIFIER = ((16, 4, 2), (32, 3, 2), (32, 3, 2), (64, 4, 4))
# A detector that has seen few objects passes on doubtful candidates, for a judge to settle.
_BAR, _THRESHOLD, UNJUDGED = -2.5, 0.05, 0.5
# What the judge's logit counts for beside the detector's, which counts up to the second number.
_JUDGE_WEIGHT, _SURE = 0.7, 8.0
# Points that score under this are on nothing, however sure the detector is.
_NO_FIT = 0.01
# Results are on one object if their centres are within this share of its points' RMS radius.
_SAME_OBJECT = 0.5


@register
class ObjectDetector(FaceDetector):
    """Finds objects of the sizes that it learned. It leaves their direction to the landmarker.

    Args:
        smallest: Takes the place of the default `min_face`, in pixels.
        proposer: As for `FaceDetector`.
        verifiers: Likewise.
    """

    finds_mirror_images = False

    def __init__(
        self,
        smallest: float,
        proposer: Layers = _PROPOSER,
        verifiers: tuple[Layers, ...] = (_VERIFIER, _VERIFIER),
    ) -> None:
        super().__init__(proposer, verifiers)
        check_range("smallest", smallest, 8, 1e5)
        self.smallest = smallest
        self.bars.fill_(_BAR)
        self.threshold.fill_(_THRESHOLD)

    def candidates(
        self, picture: Picture, min_face: float, max_faces: int | None, is_judged: bool
    ) -> Candidates:
        min_face = self.smallest if min_face == DEFAULT_MIN_FACE else min_face
        boxes, scores, _ = super().candidates(picture, min_face, max_faces, is_judged)
        kept = scores > (0 if is_judged else UNJUDGED)
        return Candidates(boxes[kept], scores[kept])

    def select(self, confidence: Tensor, face_logits: Tensor, scores: Tensor) -> Tensor:
        is_object = confidence.logit().clamp_max(_SURE) + _JUDGE_WEIGHT * face_logits > 0
        is_object &= scores > _NO_FIT
        order = scores.argsort(descending=True, stable=True)
        return order[is_object[order]]

    def distinct(self, selected: Tensor, points: Tensor) -> Tensor:
        # Boxes on two ends of a long object hardly overlap, but lead to the same points.
        points = points.cpu()[selected]
        centres = points.mean(1)
        radii = (points - centres[:, None]).square().sum(2).mean(1).sqrt()
        return selected[~(torch.cdist(centres, centres) < _SAME_OBJECT * radii).tril(-1).any(1)]

    def portable(self) -> nn.Module:
        return _Zoomed(super().portable(), DEFAULT_MIN_FACE / self.smallest)


class _Zoomed(nn.Module):
    """A portable search knows only the default `min_face`, so the picture is resized to suit."""

    def __init__(self, search: nn.Module, zoom: float) -> None:
        super().__init__()
        self.search, self.zoom = search, zoom

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        step = max(int(1 / self.zoom), 1)
        images = avg_pool2d(images, step)
        images = interpolate(images, scale_factor=self.zoom * step, mode="bilinear")
        boxes, scores = self.search(images)
        return (boxes + 0.5) / self.zoom - 0.5, scores
