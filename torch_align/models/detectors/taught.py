"""A face detector that updates have taught new kinds of face."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from torch_align.arrays import Array
from torch_align.models.detectors.convnet import Layers
from torch_align.models.detectors.face_detector import PART_OF_FACE, FaceDetector
from torch_align.models.part import module_list
from torch_align.models.registry import arguments_of, register
from torch_align.ops.candidates import best_of


@register
class TaughtDetector(FaceDetector):
    """Finds what its own networks do, and what any of its specialists does.

    Args:
        proposer: As for `FaceDetector`, like the verifiers.
        verifiers: Their layers.
        specialists: Detectors that search the same pyramid, with this one's threshold.
    """

    def __init__(
        self, proposer: Layers, verifiers: Sequence[Layers], specialists: Sequence[FaceDetector]
    ) -> None:
        super().__init__(proposer, verifiers)
        self.specialists = module_list(specialists)

    @classmethod
    def of(cls, detector: FaceDetector, specialists: Sequence[FaceDetector]) -> "TaughtDetector":
        """A copy of a detector, with copies of these specialists in place of any that it has."""
        with torch.random.fork_rng(devices=[]):
            taught = cls(**arguments_of(detector) | {"specialists": []})
        taught.load_state_dict(detector.state_dict(), strict=False)
        taught.specialists = module_list(map(copy.deepcopy, specialists))
        return taught.to(detector.threshold).train(detector.training)

    def search(self, levels: Sequence[Array], bars: Sequence[float]) -> Array:
        found = [super().search(levels, bars)]
        if len(bars) < len(self.networks):
            return found[0]
        found += [each.search(levels, [*each.bars.tolist(), bars[-1]]) for each in self.specialists]
        return best_of(np.concatenate(found), -np.inf, *PART_OF_FACE)

    def portable(self) -> nn.Module:
        return _Joined([super().portable(), *(each.portable() for each in self.specialists)])


class _Joined(nn.ModuleList):
    """The best boxes of several searches, as many as one of them gives."""

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores = zip(*(search(images) for search in self), strict=True)
        best, order = torch.cat(scores, 1).topk(scores[0].shape[1])
        return torch.cat(boxes, 1).gather(1, order[..., None].expand(-1, -1, 4)), best
