"""A small convolutional face detector that knows one octave of sizes and runs on a pyramid."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from torch_align.images import Array, Picture

STRIDE = 8
# The box size, in a level's pixels, in the middle of the octave that the network knows.
FACE_SIZE = 27.0
BACKGROUND = 128
DEFAULT_MIN_FACE = 40.0

# The finest level shows a face of `min_face` this high, which makes its box about 18 pixels.
_SMALLEST_FACE = 23.0
_SMALLEST_LEVEL = 16
# Levels this small share one pass, since a pass's fixed cost is then most of its time.
_SHARED_PASS_PIXELS = 160 * 160
# Larger levels go through in bands, so that memory stays bounded.
_BAND_PIXELS = 1 << 20
# Cells this far under the threshold still vote on their face's box.
_VOTE = 0.6


class Detections(NamedTuple):
    """(N, 4) boxes and their (N,) scores in [0, 1], best first."""

    boxes: Tensor
    scores: Tensor


class FaceDetector(nn.Module):
    """Finds faces. Its boxes are the extent of the 68 points: brows to chin, cheek to cheek.

    Args:
        widths: The channels at strides 2, 4 and 8.
        depth: The convolutions at stride 8.
        batch_norm: For training; `fused` folds it into the convolutions.

    Attributes:
        threshold: The lowest score of a face. Training sets it on validation scenes.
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
        nn.init.normal_(head.weight, std=0.01)
        head.bias = nn.Parameter(torch.tensor([-4.0, 0, 0, 0, 0]))  # Few cells hold a face.
        self.layers = nn.Sequential(*layers, head).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("threshold", torch.tensor(0.5))

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) RGB in [0, 1] to (B, 5, H / 8, W / 8).

        The cell in row i and column j looks at pixel (8 j, 8 i). It gives a logit, the offset of
        the box's centre in strides, and the logarithms of its sides over `FACE_SIZE`.
        """
        return self.layers(images - BACKGROUND / 255)

    def fused(self) -> "FaceDetector":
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
        found = [np.zeros((0, 5), np.float32)]
        for levels in _passes(picture.rgb(), _SMALLEST_FACE / min_face):
            sheet, lefts = _side_by_side(levels)
            cells = self._cells(sheet, _VOTE * threshold)
            x, y = cells[:, 1], cells[:, 2] - STRIDE
            for level, left in zip(levels, lefts, strict=True):
                height, width = level.shape[:2]
                inside = cells[
                    (x >= left) & (x < left + width - 0.5) & (y >= 0) & (y < height - 0.5)
                ]
                zoom = np.array([picture.width / width, picture.height / height], np.float32)
                centre = (inside[:, 1:3] - np.array([left, STRIDE], np.float32) + 0.5) * zoom - 0.5
                half = inside[:, 3:] * zoom / 2
                found.append(np.hstack((inside[:, :1], centre - half, centre + half)))
        return _merge(np.concatenate(found), threshold)

    def _cells(self, sheet: Array, least: float) -> Array:
        """(N, 5) score, centre and sides of the cells that score over `least`."""
        halo = STRIDE * (self.depth + 1)
        rows = max(_BAND_PIXELS // sheet.shape[1] // STRIDE * STRIDE, 4 * halo)
        bands = []
        for top in range(0, len(sheet), rows):
            first = max(top - halo, 0)
            band = torch.from_numpy(sheet[None, first : top + rows + halo]).to(self.threshold)
            with torch.autocast(band.device.type, enabled=False):
                maps = self(band.permute(0, 3, 1, 2).div_(255))[0].permute(1, 2, 0)
            bands.append(maps[(top - first) // STRIDE :][: rows // STRIDE])
        grid = torch.cat(bands).float().cpu()
        scores = grid[..., 0].sigmoid().numpy()
        row, column = np.nonzero(scores > least)
        cells = grid.numpy()[row, column]
        cells[:, 0] = scores[row, column]
        cells[:, 1:3] = (cells[:, 1:3] + np.stack((column, row), 1)) * STRIDE
        cells[:, 3:] = np.exp(cells[:, 3:].clip(-1, 1)) * FACE_SIZE
        return cells

    def config(self) -> dict[str, Any]:
        return {"widths": self.widths, "depth": self.depth, "batch_norm": self.batch_norm}


def halve(pixels: Array) -> Array:
    size = [(length + 1) // 2 for length in pixels.shape[1::-1]]
    # At a half, bilinear interpolation is the mean of four pixels.
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


def _passes(pixels: Array, scale: float) -> Iterator[list[Array]]:
    """The pyramid's levels, grouped into passes of the network."""
    size = [max(round(length * scale), 1) for length in pixels.shape[1::-1]]
    while pixels.shape[1] > 2 * size[0]:
        pixels = halve(pixels)
    level, shared = cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR), []
    while min(level.shape[:2]) >= _SMALLEST_LEVEL:
        if level.shape[0] * level.shape[1] > _SHARED_PASS_PIXELS:
            yield [level]
        else:
            shared.append(level)
        level = halve(level)
    if shared:
        yield shared


def _side_by_side(levels: list[Array]) -> tuple[Array, list[int]]:
    """One picture of the levels with a border round each, and their left edges."""
    widths = [STRIDE * math.ceil(level.shape[1] / STRIDE + 2) for level in levels]
    lefts = [STRIDE + sum(widths[:index]) for index in range(len(levels))]
    # Few distinct sizes, because the convolutions are compiled anew for each.
    size = [16 * math.ceil(length / 16) for length in (len(levels[0]) + 2 * STRIDE, sum(widths))]
    sheet = np.full((*size, 3), BACKGROUND, np.uint8)
    for level, left in zip(levels, lefts, strict=True):
        sheet[STRIDE : STRIDE + len(level), left : left + level.shape[1]] = level
    return sheet, lefts


def _merge(cells: Array, threshold: float) -> Detections:
    """One box a face from (N, 5) scores and boxes: the mean of those that overlap the best."""
    scores, boxes, starts, ends = cells[:, 0], cells[:, 1:], cells[:, 1:3], cells[:, 3:]
    areas = (ends - starts).prod(1)
    kept: list[int] = []
    voted = []
    rectangles = np.hstack((starts, ends - starts)).tolist()
    for index in cv2.dnn.NMSBoxes(rectangles, scores.tolist(), threshold, 0.3):
        shared = (np.minimum(ends, ends[index]) - np.maximum(starts, starts[index])).clip(0).prod(1)
        # A box mostly inside a better one, or around it, is a part of the same face.
        if not (shared[kept] > 0.6 * np.minimum(areas[kept], areas[index])).any():
            votes = (shared > 0.45 * (areas + areas[index] - shared)) * scores**2
            kept.append(int(index))
            voted.append(votes @ boxes / votes.sum())
    merged = np.array(voted, np.float32).reshape(-1, 4)
    return Detections(torch.from_numpy(merged), torch.from_numpy(scores[kept]))
