"""What a model holds in place of a detector if it has none, and its objects are not faces."""

from torch_align.images.picture import Picture
from torch_align.models.detectors.base import DEFAULT_MIN_FACE, Detections, Detector
from torch_align.models.registry import register


@register
class NoDetector(Detector):
    """Refuses to detect, where the face detector would find nothing, or the wrong things."""

    def find_faces(self, picture: Picture, min_face: float = DEFAULT_MIN_FACE) -> Detections:
        raise ValueError(
            "this model's objects are not faces, and it has no detector for them: pass boxes "
            "(--box) or a detector (--detector), or train it with `torch-align learn`"
        )
