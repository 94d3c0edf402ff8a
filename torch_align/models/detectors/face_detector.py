"""The face detector: one network proposes faces, and others check them, turned upright."""

from collections.abc import Callable, Sequence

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
    DARK,
    LOGIT,
    ROLL,
    STRIDE,
    SURE,
    best_of,
    corrected,
    extents,
    halve,
    proposed,
    sizes,
    upright_crops,
    upright_logits,
)

PROPOSER = ((32, 5, 5), (64, 3, 2), (32, 3, 1), (32, 3, 1), (32, 3, 1), (64, 1, 1))
VERIFIERS = (
    ((32, 4, 2), (64, 3, 2), (64, 3, 1), (64, 3, 2), (64, 3, 1), (96, 4, 4)),
    ((32, 4, 2), (64, 3, 2), (64, 3, 1), (96, 3, 2), (96, 3, 1), (128, 6, 6)),
)
# The finest level shows a face of `min_face` this high. By default that takes a plain halving.
FINEST_FACE = 20.0
# Grey right of and below a level, so that its last pixels have a cell too.
MARGIN = 5
SMALLEST_LEVEL = 12
# No candidate with a logit under this is passed on.
LOWEST_BAR = -3.5
# Boxes are of one face with this IoU; and in the end, also with this much of one inside the other.
SAME_FACE, PART_OF_FACE = (0.4, 2.0), (0.4, 0.6)
# A face that would fit into the picture more often than this has as many more chances to be false.
MANY_PLACES = 1500
# Past this many pixels, such a face is also likelier to be a blur in something larger.
HUGE_PICTURE = 8e6
# A coarser level has fewer cells to be wrong in, so its bar is lower by this for each octave.
_EASING = 0.4
# And by this on a level of so few pixels, where a face fills much of the picture.
_SMALL_EASING, SMALL_LEVEL = 1.0, 3000
# So many faces get a second look from each verifier. They fit into the picture at most this often,
# and their logits are over this.
RETRIED, FEW_PLACES, HOPELESS = 3, 20, -4.0
# A verifier seldom enlarges a box by more, so it is spared those that would still be too small.
GROWTH = 1.05
# A later verifier's logit this near to the usual threshold is averaged with the mirror image's.
_CLOSE_CALL = (0.7, 1.5)
# In a face's sizes: how near its brow, upside down, passes for a second face.
TWIN_REACH = 0.8
# Rolls whose difference has a cosine under this are of such a pair.
OPPOSED = -0.5
BATCH = 48
# In a picture under this many pixels long, the default `min_face` is a third of that length.
THUMBNAIL = 64


@register
class FaceDetector(Detector):
    """Finds faces at any roll. A box is the extent of the 68 points: brows to chin, cheek to cheek.

    A small network proposes faces and their rolls on a pyramid of the picture. Each verifier in
    turn looks at upright close-ups of the candidates that are left, and corrects them.

    Args:
        proposer: Its layers, as `ConvNet` takes them. The strides multiply to 10.
        verifiers: The layers of each. Its strides multiply to the side of its close-ups.

    Attributes:
        threshold: The lowest score of a face. Training sets this and the next two.
        bars: The logit with which a candidate passes each network but the last.
        evidence: For each verifier, the weights of its logit and of the one so far, and a bias.

    Examples:
        >>> import torch_align
        >>> detector = torch_align.FaceDetector()  # Untrained.
        >>> len(detector.networks)
        3
    """

    threshold: Tensor
    bars: Tensor
    evidence: Tensor
    finds_mirror_images = True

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
        self.register_buffer("evidence", torch.tensor([[1.0, 0, 0]] * len(verifiers)))

    def pyramid(self, pixels: Array, min_face: float) -> list[Array]:
        """The picture, and then the levels that the proposer reads, an octave apart."""
        # OpenCV halves even sides fastest.
        pixels = pixels[: max(len(pixels) & -2, 1), : max(pixels.shape[1] & -2, 1)]
        size = [max(round(n * FINEST_FACE / min_face), 1) for n in pixels.shape[1::-1]]
        level = pixels
        while level.shape[1] > 3 * size[0]:
            level = halve(level)
        levels = [pixels, cv2.resize(level, size, interpolation=cv2.INTER_LINEAR)]
        if (brightest := int(levels[1].max())) < DARK:
            levels = [cv2.convertScaleAbs(each, alpha=DARK / max(brightest, 1)) for each in levels]
        while min(levels[-1].shape[:2]) >= 2 * SMALLEST_LEVEL:
            levels.append(halve(levels[-1]))
        return levels

    def propose(self, levels: Sequence[Array], bar: float) -> Array:
        """The (N, 6) candidates whose logits are over `bar`, best first."""
        network = self.networks[0].on_arrays()
        found = []
        for depth, level in enumerate(levels[1:]):
            eased = bar - easing(depth, level.size / 3 < SMALL_LEVEL)
            found.append(proposed(network(level[None], MARGIN)[0], eased, level, levels[0]))
        return best_of(np.concatenate(found), -np.inf, *SAME_FACE)

    def verify(self, index: int, levels: Sequence[Array], faces: Array) -> Array:
        """The candidates as network `index` corrects them, in order, with its own logits."""
        return self._verifier(index, levels, (1.0, 0.0, 0.0))(faces) if len(faces) else faces

    def _verifier(
        self, index: int, levels: Sequence[Array], evidence: Sequence[float]
    ) -> Callable[..., Array]:
        network = self.networks[index]
        run, side = network.on_arrays(), network.stride

        def verify(faces: Array, mirrored: bool = False) -> Array:
            """Of the result for a mirror image, only the logits hold."""
            if len(faces) > BATCH:
                parts = np.array_split(faces, len(faces) // BATCH + 1)
                return np.concatenate([verify(part, mirrored) for part in parts])
            crops = upright_crops(levels, faces, side)
            if mirrored:
                crops = cv2.flip(crops.reshape(-1, side, 3), 1).reshape(crops.shape)
            cells = run(crops, 0)[:, 0, 0]
            return corrected(faces, cells, tuple(evidence))

        return verify

    def search(self, levels: Sequence[Array], bars: Sequence[float]) -> Array:
        """The candidates of as many networks as there are `bars`. Each keeps those over its own."""
        faces, evidence = self.propose(levels, bars[0]), self.evidence.tolist()
        min_face = FINEST_FACE * levels[0].shape[1] / levels[1].shape[1]
        for index, bar in enumerate(bars[1:], 1):
            faces = faces[is_large(GROWTH * faces[:, 2:ROLL].max(1), min_face)]
            faces = self._look(index, levels, faces, evidence[index - 1])
            if index < len(evidence):
                faces = best_of(faces, bar, *SAME_FACE)
            else:
                faces[:, LOGIT] = upright_logits(faces)
                faces = best_of(faces, bar, *PART_OF_FACE)
        return faces

    def _look(
        self, index: int, levels: Sequence[Array], faces: Array, evidence: Sequence[float]
    ) -> Array:
        """`verify`, with the logits weighed, and again for the likeliest large faces in doubt."""
        is_sure = upright_logits(faces) > (SURE if index > 1 else np.inf)
        if not len(given := faces[~is_sure]):
            return faces
        verify = self._verifier(index, levels, evidence)
        parts = [faces[is_sure], seen := verify(given)]
        close = is_close_call(seen[:, LOGIT])
        if index > 1 and self.finds_mirror_images and close.any():
            again = np.column_stack((seen[close, :LOGIT], given[close, LOGIT]))
            seen[close, LOGIT] = (seen[close, LOGIT] + verify(again, True)[:, LOGIT]) / 2
        is_large = seen[:, 2] * seen[:, 3] * FEW_PLACES > levels[0].size / 3
        if is_large.any():
            large = np.column_stack((seen, given[:, LOGIT]))[is_large]
            large = best_of(large, HOPELESS, *PART_OF_FACE)
            turns = retried_turns(index)
            turned = np.delete(large[large[:, LOGIT] < SURE][:RETRIED], LOGIT, 1).repeat(turns, 0)
            if len(turned):
                turned[:, ROLL] += np.arange(len(turned)) * 2 * np.pi / turns
                parts.append(verify(turned))
        return np.concatenate(parts)

    def find_faces(self, picture: Picture, min_face: float = DEFAULT_MIN_FACE) -> Detections:
        return Detections(*self.candidates(picture, min_face, None, False)[:2])

    def candidates(
        self, picture: Picture, min_face: float, max_faces: int | None, is_judged: bool
    ) -> Candidates:
        bar = self.threshold.logit().item()
        if min_face == DEFAULT_MIN_FACE and max(picture.width, picture.height) < THUMBNAIL:
            min_face = max(picture.width, picture.height, 3 * SMALLEST_LEVEL) / 3
        faces = self.search(self.pyramid(picture.rgb(), min_face), [*self.bars.tolist(), bar])
        area = picture.width * picture.height
        chances = np.maximum(area / (faces[:, 2] * faces[:, 3]) / MANY_PLACES, 1)
        huge = (chances > 1) * np.log(max(area / HUGE_PICTURE, 1))
        is_sure = faces[:, LOGIT] > bar + np.log(chances) / 2 + huge
        faces = faces[is_sure & is_large(faces[:, 2:ROLL].max(1), min_face)]
        faces = _without_inverted_twins(faces)[: None if is_judged else max_faces]
        return Candidates(*detections(faces), faces[:, ROLL])

    def select(self, confidence: Tensor, face_logits: Tensor, scores: Tensor) -> Tensor:
        # On validation scenes, a judge's veto does no better than a higher threshold.
        return scores.argsort(descending=True, stable=True)

    def portable(self) -> nn.Module:
        return PortableSearch(self.networks, self.bars, self.evidence)


def easing(depth: int, is_small: float) -> float:
    """How much lower the proposer's bar is on a level."""
    return _EASING * min(depth, 3) + _SMALL_EASING * is_small


def is_close_call[Values: (Tensor, Array)](logits: Values) -> Values:
    return abs(logits - _CLOSE_CALL[0]) < _CLOSE_CALL[1]


def retried_turns(index: int) -> int:
    """At how many rolls, evenly spread, a verifier takes its second look."""
    return 4 if index == 1 else 1


def _without_inverted_twins(faces: Array) -> Array:
    """Best first, less the doubtful ones that hang over a better face, whose eyes they share."""
    if (
        len(faces) < 2
        or not (is_opposed := np.cos(faces[:, ROLL, None] - faces[:, ROLL]) < OPPOSED).any()
    ):
        return faces
    is_near = np.linalg.norm(faces[:, None, :2] - faces[:, :2], axis=2) < TWIN_REACH * sizes(faces)
    return faces[~np.tril(is_opposed & is_near).any(1) | (faces[:, LOGIT] > SURE)]


def detections(faces: Array) -> Detections:
    """Candidates as boxes and scores."""
    scores = 0.5 + 0.5 * np.tanh(faces[:, LOGIT] / 2)
    return Detections(*(torch.from_numpy(a.astype(np.float32)) for a in (extents(faces), scores)))
