"""MTCNN: Zhang et al., "Joint face detection and alignment using multitask cascaded CNNs", 2016.

The layers are named, and the boxes rounded, as in facenet-pytorch, whose files give its results.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from torch_align.geometry.boxes import BoxesLike, box_array
from torch_align.geometry.schemes import FIVE
from torch_align.images.picture import LUMA, Picture
from torch_align.models.detectors.base import DEFAULT_MIN_FACE, Detections, Detector, suppress
from torch_align.models.landmarker import Images, Landmarker, as_tensor
from torch_align.models.part import channels_last
from torch_align.models.registry import register
from torch_align.ops import check_faces
from torch_align.ops.precision import without_autocast

_CELL, _STRIDE, _FACTOR = 12, 2, 0.709
_BATCH = 256
# P-Net takes a larger level in bands, so that memory stays bounded.
_BAND_PIXELS = 1 << 21


class Outputs(NamedTuple):
    """A net's answer for each window: two logits, moves of the box's corners, and x1..x5 y1..y5.

    The last two are in sides of the window.
    """

    logits: Tensor
    moves: Tensor
    points: Tensor | None = None

    @property
    def scores(self) -> Tensor:
        return self.logits.softmax(1)[:, 1]


class Net(nn.Module):
    """One of the three. Each of `layers` is a convolution's channels and kernel, and its pooling.

    Without `dense` units it is fully convolutional.
    """

    def __init__(
        self, side: int, inputs: int, layers: Sequence[tuple[int, int, int]], dense: int, heads: int
    ) -> None:
        super().__init__()
        self.side, parts = side, OrderedDict[str, nn.Module]()
        for number, (channels, kernel, pool) in enumerate(layers, 1):
            parts[f"conv{number}"] = nn.Conv2d(inputs, channels, kernel)
            parts[f"prelu{number}"] = nn.PReLU(channels)
            if pool:
                parts[f"pool{number}"] = nn.MaxPool2d(pool, 2, ceil_mode=True)
            inputs = channels
        self.convolutions, number = list(parts), len(layers) + 1
        self.dense = [f"dense{number}", f"prelu{number}"] if dense else []
        if dense:
            parts |= zip(self.dense, (nn.Linear(9 * inputs, dense), nn.PReLU(dense)), strict=True)
        self.heads = [
            f"{'dense' if dense else 'conv'}{number + bool(dense)}_{i + 1}" for i in range(heads)
        ]
        for name, outputs in zip(self.heads, (2, 4, 10), strict=False):
            parts[name] = nn.Linear(dense, outputs) if dense else nn.Conv2d(inputs, outputs, 1)
        for name, part in parts.items():
            self.add_module(name, part)
        channels_last(self)

    def forward(self, pixels: Tensor) -> Outputs:
        """From (B, C, H, W) pixels in [0, 1]."""
        values = (255 * pixels - 127.5) / 128
        for name in self.convolutions:
            values = self.get_submodule(name)(values)
        if self.dense:
            values = values.permute(0, 3, 2, 1).flatten(1)
        for name in self.dense:
            values = self.get_submodule(name)(values)
        return Outputs(*(self.get_submodule(name)(values).to(pixels.dtype) for name in self.heads))


def squared(boxes: Tensor) -> Tensor:
    half = (boxes[:, 2:] - boxes[:, :2]).amax(1, keepdim=True) / 2
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return torch.cat((centres - half, centres + half), 1)


def cut_windows(image: Tensor, windows: Tensor, side: int) -> Tensor:
    """(N, C, side, side) from a (C, H, W) image. Windows are 1-based, and end at its edges."""
    height, width = image.shape[1:]
    crops = [image.new_zeros(0, len(image), side, side)]
    for x0, y0, x1, y1 in windows.trunc().int().tolist():
        left, top = min(max(x0, 1), width) - 1, min(max(y0, 1), height) - 1
        part = image[None, :, top : max(y1, top + 1), left : max(x1, left + 1)]
        crops.append(adaptive_avg_pool2d(part, side))
    return torch.cat(crops)


def window_sides(windows: Tensor) -> Tensor:
    return windows[:, 2:] - windows[:, :2] + 1


def _suppress_parts(boxes: Tensor, scores: Tensor, overlap: float) -> list[int]:
    """As `suppress`, but by the share of the smaller box, which OpenCV does not offer."""
    areas, left, kept = window_sides(boxes).prod(1), scores.argsort(descending=True), []
    while len(left):
        best, left = left[0], left[1:]
        kept.append(int(best))
        starts, ends = (
            boxes[left, :2].maximum(boxes[best, :2]),
            boxes[left, 2:].minimum(boxes[best, 2:]),
        )
        shared = (ends - starts + 1).clamp_min(0).prod(1)
        left = left[shared <= overlap * areas[left].minimum(areas[best])]
    return kept


@register
class MTCNN(Landmarker, Detector):
    """A detector and a five-point landmarker: P-Net on a pyramid, then R-Net, then O-Net.

    Args:
        colour: Read RGB, as the published weights do, and not grey.
        thresholds: The lowest score that passes each net.
    """

    takes_any_input = True

    def __init__(self, colour: bool = False, thresholds: Sequence[float] = (0.6, 0.7, 0.7)) -> None:
        super().__init__(FIVE)
        if len(thresholds) != 3:
            raise ValueError(f"thresholds must have one for each of three nets, not {thresholds}")
        self.colour, self.thresholds, inputs = colour, list(thresholds), 3 if colour else 1
        self.pnet = Net(_CELL, inputs, [(10, 3, 2), (16, 3, 0), (32, 3, 0)], 0, 2)
        self.rnet = Net(24, inputs, [(28, 3, 3), (48, 3, 3), (64, 2, 0)], 128, 2)
        self.onet = Net(48, inputs, [(32, 3, 3), (64, 3, 3), (64, 3, 2), (128, 2, 0)], 256, 3)

    def pixels(self, image: Tensor | Picture, device: str | None = None) -> Tensor:
        """A picture as the nets take it: (C, H, W) in [0, 1], by default on their device."""
        like = next(self.parameters()).new_empty(0, device=device)
        image = as_tensor(image, like)
        if self.colour or len(image) == 1:
            return image.expand(3 if self.colour else 1, -1, -1)
        with without_autocast(like.device):
            return (image.permute(1, 2, 0) @ like.new_tensor(LUMA))[None]

    def forward(self, images: Images, boxes: BoxesLike) -> Tensor:
        """B images and (B, 4) boxes to (B, 5, 2) points, by O-Net."""
        images, corners = list(images), box_array(boxes)
        check_faces(images, corners.tolist())
        windows = squared(torch.from_numpy(corners).to(next(self.parameters()))) + 1
        crops, side = [self.pixels(torch.zeros(1, 48, 48))[None][:0]], self.onet.side
        for image, window in zip(images, windows.split(1), strict=False):
            if isinstance(image, Picture):  # Only what the window holds is converted.
                size = window.new_tensor([image.width, image.height])
                start = (window[0, :2].trunc() - 1).clamp_min(0).minimum(size - 1)
                stop = window[0, 2:].maximum(start + 1).minimum(size)
                left, top, right, bottom = torch.cat((start, stop)).int().tolist()
                image = Picture(image.rgb((left, top, right, bottom)))
                window = window - start.tile(2)
            crops.append(cut_windows(self.pixels(image), window, side))
        with without_autocast(windows.device):
            return _placed(self.onet(torch.cat(crops)), windows)

    def portable(self) -> NoReturn:
        raise ValueError("an MTCNN cannot be exported, since it cuts its windows in Python")

    @torch.no_grad()
    def propose(self, image: Tensor, min_face: float) -> Tensor:
        """The (N, 4) square windows that P-Net passes on."""
        scale, found = _CELL / min_face, [image.new_zeros(0, 9)]
        while min(image.shape[1:]) * scale >= _CELL:
            found.append(self._scan(image, scale))
            scale *= _FACTOR
        table = torch.cat(found)
        boxes, _, moves = table[suppress(table[:, :4], table[:, 4], 0.7)].split([4, 1, 4], 1)
        return squared(boxes + moves * (window_sides(boxes) - 1).tile(2))

    @torch.no_grad()
    def refine(self, image: Tensor, windows: Tensor) -> Tensor:
        """Those of (N, 4) windows that R-Net passes on, moved and squared."""
        windows, outputs = self._pass(self.rnet, image, windows, self.thresholds[1])
        kept = suppress(windows, outputs.scores, 0.7)
        return squared(windows + outputs.moves * window_sides(windows).tile(2))[kept]

    def _scan(self, image: Tensor, scale: float) -> Tensor:
        """(N, 9) box, score and moves of P-Net's cells on one level."""
        height, width = (int(length * scale + 1) for length in image.shape[1:])
        level = adaptive_avg_pool2d(image[None], (height, width))
        rows = max(_BAND_PIXELS // width // _STRIDE, _CELL) * _STRIDE
        tops = range(0, height - _CELL + _STRIDE, rows)
        bands = [self.pnet(level[:, :, top : top + rows + _CELL - _STRIDE]) for top in tops]
        scores = torch.cat([band.scores[0] for band in bands])
        row, column = (scores >= self.thresholds[0]).nonzero().T
        corners = _STRIDE * torch.stack((column, row), 1).to(image)
        boxes = (torch.cat((corners + 1, corners + _CELL), 1) / scale).floor()
        moves = torch.cat([band.moves[0] for band in bands], 1)[:, row, column].T
        table = torch.cat((boxes, scores[row, column, None], moves), 1)
        return table[suppress(boxes, table[:, 4], 0.5)]

    def _pass(
        self, net: Net, image: Tensor, windows: Tensor, least: float
    ) -> tuple[Tensor, Outputs]:
        parts = [net(cut_windows(image, some, net.side)) for some in windows.split(_BATCH)]
        outputs = Outputs(
            *(torch.cat(each) for each in zip(*parts, strict=True) if each[0] is not None)
        )
        passed = outputs.scores > least
        return windows[passed], Outputs(*(each[passed] for each in outputs if each is not None))

    @torch.no_grad()
    def find_points(self, picture: Picture, min_face: float) -> tuple[Detections, Tensor]:
        """The faces, best first, and their (N, 5, 2) points, on the CPU."""
        image = self.pixels(picture)
        with without_autocast(image.device):
            windows = self.refine(image, self.propose(image, min_face))
            windows, outputs = self._pass(self.onet, image, windows, self.thresholds[2])
        boxes = (windows + outputs.moves * window_sides(windows).tile(2)).float().cpu()
        scores, points = outputs.scores.float().cpu(), _placed(outputs, windows).float().cpu()
        kept = _suppress_parts(boxes, scores, 0.7)
        return Detections(boxes[kept], scores[kept]), points[kept]

    def find_faces(self, picture: Picture, min_face: float = DEFAULT_MIN_FACE) -> Detections:
        return self.find_points(picture, min_face)[0]


def _placed(outputs: Outputs, windows: Tensor) -> Tensor:
    assert outputs.points is not None
    shares = outputs.points.unflatten(1, (2, -1)).mT
    return shares * window_sides(windows)[:, None] + windows[:, None, :2] - 1
