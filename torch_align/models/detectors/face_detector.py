"""The face detector: one network proposes faces, and others check them, turned upright."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from torch_align.arrays import Array
from torch_align.images.picture import Picture
from torch_align.models.detectors.base import (
    DEFAULT_MIN_FACE,
    Candidates,
    Detections,
    Detector,
    is_large,
)
from torch_align.models.detectors.convnet import ConvNet, Layers
from torch_align.models.detectors.portable import PortableSearch
from torch_align.models.part import module_list
from torch_align.models.registry import register
from torch_align.ops.candidates import (
    ASTRAY,
    DARK,
    LOGIT,
    ROLL,
    STRIDE,
    best_of,
    corrected,
    extents,
    halve,
    proposed,
    upright_crops,
)

PROPOSER = ((32, 4, 4), (32, 3, 2), (32, 3, 1), (32, 3, 1), (32, 3, 1))
VERIFIERS = (
    ((32, 4, 2), (32, 3, 2), (32, 3, 1), (64, 3, 2), (64, 3, 1), (128, 4, 4)),
    ((32, 4, 2), (64, 3, 2), (64, 3, 1), (96, 3, 2), (96, 3, 1), (128, 5, 5)),
)
# The finest level shows a face of `min_face` this high, which makes its size about 12 pixels.
_FINEST_FACE = 16.0
# Grey right of and below a level, so that its last pixels have a cell too.
_MARGIN = 4
_SMALLEST_LEVEL = 10
# No candidate with a logit under this is passed on.
LOWEST_BAR = -3.5
# Boxes are of one face with this IoU; and in the end, also with this much of one inside the other.
_SAME_FACE, _PART_OF_FACE = 0.4, 0.6
# A face that would fit into the picture more often than this has as many more chances to be false.
_MANY_PLACES = 1500
# Past this many pixels, such a face is also likelier to be a blur in something larger.
_HUGE_PICTURE = 8e6
# A judge's logit of a face counts against it from here down, by so much, and so far.
_JUDGE_DOUBTS, _JUDGE_WEIGHT, _MAX_DOUBT = -2.0, 0.25, 9.0
# A coarser level has fewer cells to be wrong in, so its bar is lower by this for each octave.
_EASING = 0.7
# So many faces get a second look from each verifier. They fit into the picture at most this often,
# its logit is under this, and their logits add up to more than this.
_RETRIED, _FEW_PLACES, _SURE, _HOPELESS = 3, 20, 6.0, -4.0
_BATCH = 32


@register
class FaceDetector(Detector):
    """Finds faces at any roll. A box is the extent of the 68 points: brows to chin, cheek to cheek.

    A small network proposes faces and their rolls on a pyramid of the picture. Each verifier in
    turn looks at upright close-ups of the candidates that are left, and corrects them.

    Args:
        proposer: The channels, kernel size and stride of each layer. The strides multiply to 8.
        verifiers: The layers of each. Its strides multiply to the side of its close-ups.

    Attributes:
        threshold: The lowest score of a face. Training sets this and the next two.
        bars: The logit with which a candidate passes each network but the last.
        evidence: The weights of the networks' logits in a score, last network first, and a bias.

    Examples:
        >>> import torch_align
        >>> detector = torch_align.FaceDetector()  # Untrained.
        >>> len(detector.networks)
        3
    """

    threshold: Tensor
    bars: Tensor
    evidence: Tensor

    def __init__(
        self, proposer: Layers = PROPOSER, verifiers: Sequence[Layers] = VERIFIERS
    ) -> None:
        super().__init__()
        self.networks = module_list(map(ConvNet, (proposer, *verifiers)))
        if self.networks[0].stride != STRIDE or not verifiers:
            found = f"not {self.networks[0].stride} and {len(verifiers)}"
            raise ValueError(f"need a proposer of stride {STRIDE} and 1 or more verifiers, {found}")
        self.register_buffer("threshold", torch.tensor(0.5))
        self.register_buffer("bars", torch.full((len(verifiers),), -1.0))
        self.register_buffer("evidence", torch.eye(len(verifiers) + 2)[0].clone())

    def pyramid(self, pixels: Array, min_face: float) -> list[Array]:
        """The picture, and then the levels that the proposer reads, an octave apart."""
        size = [max(round(n * _FINEST_FACE / min_face), 1) for n in pixels.shape[1::-1]]
        level = pixels
        while level.shape[1] > 3 * size[0]:
            level = halve(level)
        levels = [pixels, cv2.resize(level, size, interpolation=cv2.INTER_LINEAR)]
        if (brightest := int(levels[1].max())) < DARK:
            levels = [cv2.convertScaleAbs(each, alpha=DARK / max(brightest, 1)) for each in levels]
        while min(levels[-1].shape[:2]) >= 2 * _SMALLEST_LEVEL:
            levels.append(halve(levels[-1]))
        return levels

    def propose(self, levels: Sequence[Array], bar: float) -> Array:
        """The (N, 6) candidates whose logits are over `bar`, best first."""
        network = self.networks[0].on_arrays()
        found = [
            proposed(
                network(level[None], _MARGIN)[0], bar - _EASING * min(depth, 3), level, levels[0]
            )
            for depth, level in enumerate(levels[1:])
        ]
        return best_of(np.concatenate(found), -np.inf, _SAME_FACE)

    def verify(self, index: int, levels: Sequence[Array], faces: Array) -> Array:
        """The candidates as network `index` corrects them, in order, with its logits put first."""
        if not len(faces):
            return np.zeros((0, faces.shape[1] + 1))
        network, side = self.networks[index].on_arrays(), self.networks[index].stride
        parts = (faces[first : first + _BATCH] for first in range(0, len(faces), _BATCH))
        cells = [network(upright_crops(levels, part, side), 0)[:, 0, 0] for part in parts]
        return corrected(faces, np.concatenate(cells))

    def search(self, pixels: Array, min_face: float, bars: Sequence[float]) -> Iterator[Array]:
        """The candidates of each network in turn. All but the last pass on those over their bar."""
        levels = self.pyramid(pixels, min_face)
        yield (faces := self.propose(levels, bars[0]))
        for index, bar in enumerate(bars[1:], 1):
            yield (faces := best_of(self._verify_twice(index, levels, faces, 4), bar, _SAME_FACE))
        yield self._verify_twice(len(bars), levels, faces, 1)

    def _verify_twice(self, index: int, levels: Sequence[Array], faces: Array, turns: int) -> Array:
        """`verify`, and again at so many rolls for the likeliest large faces still in doubt."""
        faces = self.verify(index, levels, faces)
        large = faces[faces[:, 2] * faces[:, 3] * _FEW_PLACES > levels[0].size / 3]
        large = best_of(large, -np.inf, _SAME_FACE, _PART_OF_FACE)
        large = large[(large[:, LOGIT] < _SURE) & (large[:, LOGIT:].sum(1) > _HOPELESS)][:_RETRIED]
        if not len(large):
            return faces
        turned = np.delete(large, LOGIT, 1).repeat(turns, 0)
        turned[:, ROLL] += np.arange(len(turned)) * 2 * np.pi / turns
        return np.concatenate((faces, self.verify(index, levels, turned)))

    def weigh(self, faces: Array, bar: float = -np.inf) -> Array:
        """The last network's candidates as (N, 6) faces, with one logit over `bar`, best first."""
        evidence = self.evidence.float().numpy(force=True)
        astray = (1 - 1.5 * np.cos(faces[:, ROLL])).clip(0, 1)
        logits = faces[:, LOGIT:] @ evidence[:-1] + evidence[-1] - ASTRAY * astray
        return best_of(np.column_stack((faces[:, :LOGIT], logits)), bar, _SAME_FACE, _PART_OF_FACE)

    def find_faces(self, picture: Picture, min_face: float = DEFAULT_MIN_FACE) -> Detections:
        return Detections(*self.candidates(picture, min_face, None, False)[:2])

    def candidates(
        self, picture: Picture, min_face: float, max_faces: int | None, is_judged: bool
    ) -> Candidates:
        *_, faces = self.search(picture.rgb(), min_face, self.bars.tolist())
        bar = self.threshold.logit().item()
        faces = self.weigh(faces, bar)
        area = picture.width * picture.height
        chances = np.maximum(area / (faces[:, 2] * faces[:, 3]) / _MANY_PLACES, 1)
        huge = (chances > 1) * np.log(max(area / _HUGE_PICTURE, 1))
        is_sure = faces[:, LOGIT] > bar + np.log(chances) / 2 + huge
        faces = faces[is_sure & is_large(faces[:, 2:ROLL].max(1), min_face)]
        faces = faces[: None if is_judged else max_faces]
        return Candidates(*detections(faces), faces[:, ROLL])

    def select(self, confidence: Tensor, face_logits: Tensor, scores: Tensor) -> Tensor:
        doubt = _JUDGE_WEIGHT * (_JUDGE_DOUBTS - face_logits).clamp(0, _MAX_DOUBT)
        is_face = confidence.logit() - doubt >= self.threshold.cpu().float().logit()
        order = scores.argsort(descending=True, stable=True)
        return order[is_face[order]]

    def portable(self) -> nn.Module:
        return PortableSearch(self.networks, self.bars, self.evidence)


def detections(faces: Array) -> Detections:
    """Candidates as boxes and scores."""
    scores = 0.5 + 0.5 * np.tanh(faces[:, LOGIT] / 2)
    return Detections(*(torch.from_numpy(a.astype(np.float32)) for a in (extents(faces), scores)))
