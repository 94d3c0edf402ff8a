"""The detector of a model whose pictures each show one object."""

import torch
from torch import Tensor

from torch_align.images.picture import Picture
from torch_align.models.detectors.base import DEFAULT_MIN_FACE, Candidates, Detections, Detector
from torch_align.models.registry import register


@register
class WholePictureDetector(Detector):
    """Gives each picture's own outline as its one box.

    Examples:
        >>> WholePictureDetector().find_faces(Picture(torch.rand(3, 64, 48))).boxes
        tensor([[ 0.,  0., 47., 63.]])
    """

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        last = [torch.arange(images.shape[axis]).to(images)[-1] for axis in (3, 2)]
        boxes = torch.nn.functional.pad(torch.stack(last), (2, 0)).expand(images.shape[0], 1, 4)
        return boxes, torch.ones_like(boxes[..., 0])

    def find_faces(self, picture: Picture, min_face: float = DEFAULT_MIN_FACE) -> Detections:
        box = torch.tensor([[0.0, 0, picture.width - 1, picture.height - 1]])
        return Detections.checked(box, torch.ones(1), picture)

    def candidates(
        self, picture: Picture, min_face: float, max_faces: int | None, is_judged: bool
    ) -> Candidates:
        return Candidates(*self.find_faces(picture).at_least(0, max_faces))
