"""The detector in model files of version 0.2: one network, for upright faces, on a pyramid."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad
from torch.nn.utils import fuse_conv_bn_eval

from torch_align.arrays import Array
from torch_align.images.picture import Picture
from torch_align.models.detectors.base import DEFAULT_MIN_FACE, Candidates, Detections, Detector
from torch_align.models.detectors.sheets import (
    BACKGROUND,
    FACE_SIZE,
    STRIDE,
    close_up,
    merge,
    pack,
    passes,
)
from torch_align.models.part import channels_last
from torch_align.models.registry import register
from torch_align.ops.precision import without_autocast

# The finest level shows a face of `min_face` this high, which makes its box about 17 pixels.
_SMALLEST_FACE = 21.0
# Larger levels go through in bands, so that memory stays bounded.
_BAND_PIXELS = 1 << 20
# Candidates with scores in this range get a second look. Cells under it are dropped.
_DOUBTFUL = (0.35, 0.9)
_CLOSE_UP_BATCH = 64
# Detections scoring this far under the threshold, in logits, may be saved by a judge.
_DOUBT = 1.0
# How much the judge's logit of a face counts beside the detector's, and from where.
_JUDGE_WEIGHT, _EVEN_LOGIT = 0.25, -0.5
# Under this logit the points are worthless, however sure the detector is.
_NO_FACE = -6.0
# An export's pyramid: faces from about 40 pixels high up to 7,000.
_LEVELS = 7


@register
class SingleNetworkDetector(Detector):
    """Opens the detectors that users trained with version 0.2. Nothing trains it now.

    Args:
        widths: The channels at strides 2, 4 and 8.
        depth: The convolutions at stride 8.
        batch_norm: `fused` folds it into the convolutions.

    Attributes:
        threshold: The lowest score of a face.
    """

    threshold: Tensor

    def __init__(
        self, widths: Sequence[int] = (16, 32, 48), depth: int = 5, batch_norm: bool = True
    ) -> None:
        super().__init__()
        if len(widths) != 3 or min(widths) < 1 or not 1 <= depth <= 32:
            raise ValueError(f"need three widths and a depth from 1 to 32, not {widths}, {depth}")
        self.widths, self.depth, self.batch_norm = list(widths), depth, batch_norm
        first, second, third = widths
        plan = [(first, 2), (second, 2), (second, 1), (third, 2), *[(third, 1)] * (depth - 1)]
        layers: list[nn.Module] = []
        channels = 3
        for width, stride in plan:
            layers.append(nn.Conv2d(channels, width, 3, stride, 1, bias=not batch_norm))
            layers += [nn.BatchNorm2d(width)] if batch_norm else []
            layers.append(nn.ReLU(inplace=True))
            channels = width
        head = nn.Conv2d(channels, 5, 1)
        self.layers = channels_last(nn.Sequential(*layers, head))
        self.register_buffer("threshold", torch.tensor(0.5))

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) RGB in [0, 1] to (B, 5, H / 8, W / 8).

        The cell in row i and column j looks at pixel (8 j, 8 i). It gives a logit, the offset of
        the box's centre in strides, and the logarithms of its sides over `FACE_SIZE`.
        """
        return self.layers(images - BACKGROUND / 255)

    def fused(self) -> "SingleNetworkDetector":
        """A copy for prediction, without batch normalisation."""
        source = copy.deepcopy(self).eval()
        layers: list[Any] = []
        for layer in source.layers:
            if isinstance(layer, nn.BatchNorm2d):
                layers[-1] = fuse_conv_bn_eval(layers[-1], layer)
            else:
                layers.append(layer)
        source.layers, source.batch_norm = nn.Sequential(*layers), False
        return source

    @torch.no_grad()
    def find_faces(
        self, picture: Picture, min_face: float = DEFAULT_MIN_FACE, threshold: float | None = None
    ) -> Detections:
        """The faces from `min_face` pixels high up to the picture's size, on the CPU."""
        if self.batch_norm and self.training:
            return self.fused().find_faces(picture, min_face, threshold)
        threshold = self.threshold.item() if threshold is None else threshold
        pixels, found = picture.rgb(), [np.zeros((0, 5), np.float32)]
        for levels in passes(pixels, _SMALLEST_FACE / min_face):
            sheet, corners = pack(levels)
            cells = self._cells(sheet, min(_DOUBTFUL[0], threshold))
            for level, corner in zip(levels, corners, strict=True):
                size, centres = np.array(level.shape[1::-1]), cells[:, 1:3] - corner
                inside = ((centres >= 0) & (centres < size - 0.5)).all(1)
                if inside.any():
                    zoom = (picture.width, picture.height) / size
                    centre, half = (
                        (centres[inside] + 0.5) * zoom - 0.5,
                        cells[inside, 3:] * zoom / 2,
                    )
                    found.append(np.hstack((cells[inside, :1], centre - half, centre + half)))
        boxes, scores = merge(np.concatenate(found, dtype=np.float32))
        doubtful = np.flatnonzero(scores < _DOUBTFUL[1])
        for first in range(0, len(doubtful), _CLOSE_UP_BATCH):
            some = doubtful[first : first + _CLOSE_UP_BATCH]
            scores[some] = self._look_again(pixels, boxes[some], scores[some])
        best = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > threshold)]
        return Detections(torch.from_numpy(boxes[best]), torch.from_numpy(scores[best]))

    def candidates(
        self, picture: Picture, min_face: float, max_faces: int | None, is_judged: bool
    ) -> Candidates:
        if not is_judged:
            return super().candidates(picture, min_face, max_faces, is_judged)
        lowest = (self.threshold.cpu().float().logit() - _DOUBT).sigmoid().item()
        return Candidates(*self.find_faces(picture, min_face, lowest).at_least(min_face))

    def select(self, confidence: Tensor, face_logits: Tensor, scores: Tensor) -> Tensor:
        # Only good points save a face that the detector would have refused.
        sway = (_JUDGE_WEIGHT * (face_logits - _EVEN_LOGIT)).minimum(_DOUBT * (scores > 0.5))
        bar = self.threshold.cpu().float().logit()
        is_face = (confidence.logit() + sway > bar) & (face_logits > _NO_FACE)
        order = scores.argsort(descending=True, stable=True)
        return order[is_face[order]]

    def portable(self) -> nn.Module:
        return PortableDetector(self)

    def _look_again(self, pixels: Array, boxes: Array, scores: Array) -> Array:
        """Scores that also count each box centred at the network's best size, and mirrored."""
        close_ups = np.stack([close_up(pixels, box) for box in boxes])
        maps = self._maps(np.concatenate((close_ups, close_ups[:, :, ::-1])))
        middle = maps.shape[1] // 2
        logits = maps[:, middle, middle, 0].view(2, -1).sum(0) + torch.from_numpy(scores).logit()
        return (logits / 3).sigmoid().numpy()

    def _maps(self, pixels: Array) -> Tensor:
        """`forward` from (B, H, W, 3) uint8 to (B, H / 8, W / 8, 5) float32 on the CPU."""
        images = torch.from_numpy(pixels).to(self.threshold).permute(0, 3, 1, 2)
        with without_autocast(images.device):
            return self(images.div_(255)).permute(0, 2, 3, 1).float().cpu()

    def _cells(self, sheet: Array, least: float) -> Array:
        """(N, 5) score, centre and sides of the cells that score over `least`."""
        halo = STRIDE * (self.depth + 1)
        rows = max(_BAND_PIXELS // sheet.shape[1] // STRIDE * STRIDE, 4 * halo)
        bands = []
        for top in range(0, len(sheet), rows):
            first = max(top - halo, 0)
            maps = self._maps(sheet[None, first : top + rows + halo])[0]
            bands.append(maps[(top - first) // STRIDE :][: rows // STRIDE])
        grid = torch.cat(bands)
        scores = grid[..., 0].sigmoid().numpy()
        row, column = np.nonzero(scores > least)
        cells = grid.numpy()[row, column]
        cells[:, 0] = scores[row, column]
        cells[:, 1:3] = (cells[:, 1:3] + np.stack((column, row), 1)) * STRIDE
        cells[:, 3:] = np.exp(cells[:, 3:].clip(-1, 1)) * FACE_SIZE
        return cells


class PortableDetector(nn.Module):
    """(B, 3, H, W) RGB in [0, 1] to every cell's (B, K, 4) box and (B, K) score.

    Overlapping boxes are left for the caller to suppress.
    """

    def __init__(self, detector: SingleNetworkDetector) -> None:
        super().__init__()
        self.detector = detector.fused()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores, level = [], [], images
        for depth in range(1, _LEVELS + 1):
            # Padded, so that no level is ever too small for the graph.
            level = avg_pool2d(pad(level, (0, 2 * STRIDE + 2, 0, 2 * STRIDE + 2), value=0.5), 2)
            logits, across, down, wide, high = self.detector(level).unbind(1)
            columns, rows = (torch.arange(logits.shape[axis]).to(logits) for axis in (2, 1))
            cells = torch.stack((across + columns, down + rows[:, None]), 3).flatten(1, 2)
            centres = (cells * STRIDE + 0.5) * 2**depth - 0.5
            half = (
                torch.stack((wide, high), 3).flatten(1, 2).clamp(-1, 1).exp()
                * FACE_SIZE
                * 2**depth
                / 2
            )
            inside = (centres[..., 0] < images.shape[3]) & (centres[..., 1] < images.shape[2])
            boxes.append(torch.cat((centres - half, centres + half), 2))
            scores.append(logits.flatten(1).sigmoid() * inside)
        return torch.cat(boxes, 1), torch.cat(scores, 1)
