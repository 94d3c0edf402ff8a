"""The base of all that find faces."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from torch_align.arrays import Array
from torch_align.geometry.boxes import FOREHEAD, check_box
from torch_align.images.picture import Picture
from torch_align.models.landmarker import as_tensor, like_weights
from torch_align.models.registry import is_built_in
from torch_align.ops.precision import without_autocast

DEFAULT_MIN_FACE = 40.0

# A face of just `min_face` may be boxed this many pixels too small.
_BOX_SLACK = 6
SAME_FACE_IOU = 0.3


class Detections(NamedTuple):
    """(N, 4) boxes and their (N,) scores in [0, 1], best first."""

    boxes: Tensor
    scores: Tensor

    @classmethod
    def checked(cls, boxes: Tensor, scores: Tensor, picture: Picture) -> "Detections":
        """From a user's boxes and scores, in any order."""
        if scores.numel() != len(boxes) or scores.isnan().any():
            raise ValueError(f"the detector gave {len(boxes)} boxes, but the scores {scores}")
        for index, box in enumerate(boxes.tolist()):
            check_box(box, picture.width, picture.height, f"the detector's box {index}")
        scores, order = scores.detach().flatten().float().cpu().sort(descending=True, stable=True)
        return cls(boxes.float().cpu()[order], scores.clamp(0, 1))

    def at_least(self, min_face: float, max_faces: int | None = None) -> "Detections":
        """The best of those that are large enough for a face `min_face` pixels high."""
        large = is_large((self.boxes[:, 2:] - self.boxes[:, :2]).amax(1), min_face)
        return Detections(self.boxes[large][:max_faces], self.scores[large][:max_faces])


class Candidates(NamedTuple):
    """`Detections`, with their (N,) rolls in radians if the detector tells them."""

    boxes: Tensor
    scores: Tensor
    rolls: Array | None = None


class Detector(nn.Module):
    """Finds faces. Subclass it, with `forward` or with `find_faces`.

    `forward` takes (B, 3, H, W) RGB images in [0, 1], and gives (B, K, 4) boxes, x0, y0, x1, y1
    from the brows to the chin, and their (B, K) scores in [0, 1]. Those that score over
    `threshold` and overlap no better one are the faces. It is also what an export holds.

    Attributes:
        threshold: The lowest score of a face; 0.5 unless the subclass sets it.
        is_saved: Whether it goes into the model's file.

    Examples:
        >>> import torch_align
        >>> @torch_align.register
        ... class WholePicture(torch_align.Detector):
        ...     def forward(self, images):
        ...         count, _, height, width = images.shape
        ...         box = images.new_tensor([0, 0, width - 1, height - 1])
        ...         return box.expand(count, 1, 4), images.new_ones(count, 1)
        >>> torch_align.load(detector=WholePicture()).detect(torch.rand(3, 64, 48)).boxes
        tensor([[ 0.,  0., 47., 63.]])
    """

    is_saved = True

    @torch.no_grad()
    def find_faces(self, picture: Picture, min_face: float = DEFAULT_MIN_FACE) -> Detections:
        """The faces of a picture.

        Args:
            picture: `picture.rgb()` is its (H, W, 3) uint8 pixels.
            min_face: Faces under this many pixels high may be left out.

        Returns:
            (N, 4) float32 boxes and (N,) scores.
        """
        like = like_weights(self)
        with without_autocast(like.device):
            [boxes], [scores] = self(as_tensor(picture, like)[None])
        last = boxes.new_tensor([picture.width, picture.height]) - 0.5
        is_on_picture = ((boxes[:, 2:] > 0) & (boxes[:, :2] < last)).all(1)
        passed = (scores > getattr(self, "threshold", 0.5)) & is_on_picture
        kept = suppress(boxes[passed], scores[passed], SAME_FACE_IOU)
        return Detections.checked(boxes[passed][kept], scores[passed][kept], picture)

    def find_points(self, picture: Picture, min_face: float) -> tuple[Detections, Tensor | None]:
        """For a detector that is its own landmarker: also the (N, L, 2) points, if it has them."""
        return Detections(*self.candidates(picture, min_face, None, False)[:2]), None

    def candidates(
        self, picture: Picture, min_face: float, max_faces: int | None, is_judged: bool
    ) -> Candidates:
        """The boxes to find points in. If those are judged, `select` then has the last word."""
        boxes, scores = self.find_faces(picture, min_face)
        found = Detections(boxes, scores)
        found = found if is_built_in(type(self)) else Detections.checked(boxes, scores, picture)
        return Candidates(*found.at_least(min_face, max_faces))

    def select(self, confidence: Tensor, face_logits: Tensor, scores: Tensor) -> Tensor | None:
        """The indices of the candidates to keep, best first; or None for all, as they are.

        Args:
            confidence: (N,) the candidates' own scores.
            face_logits: (N,) the judge's, that their points are on a face.
            scores: (N,) the judge's chances that their points are good.
        """
        return None

    def distinct(self, selected: Tensor, points: Tensor) -> Tensor:
        """The selected indices, less those whose (N, L, 2) points repeat a better one's."""
        return selected

    def portable(self) -> nn.Module:
        """A module for `torch.export`, whose `forward` is as this class describes it."""
        if type(self).forward is nn.Module.forward:
            raise ValueError(f"a {type(self).__name__} has no forward method to export")
        return self


def is_large[Values: (Tensor, Array)](sides: Values, min_face: float) -> Values:
    """Whether boxes with these longer sides may hold a face `min_face` pixels high."""
    return sides >= (1 - FOREHEAD) * min_face - _BOX_SLACK


def suppress(boxes: Tensor, scores: Tensor, overlap: float) -> Tensor:
    """The indices of the (N, 4) boxes whose IoU with every better one is at most `overlap`."""
    rectangles = torch.cat((boxes[:, :2], boxes[:, 2:] - boxes[:, :2]), 1).tolist()
    kept = cv2.dnn.NMSBoxes(rectangles, scores.tolist(), 0, overlap)
    return torch.tensor(np.array(kept), dtype=torch.long, device=boxes.device)
