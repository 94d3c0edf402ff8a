"""`FaceDetector`'s search as one batched graph, for export."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, grid_sample, interpolate, pad

from torch_align.models.detectors.convnet import ConvNet
from torch_align.ops.candidates import (
    ASTRAY,
    CONTEXT,
    DARK,
    FIRST_CELL,
    LOGIT,
    PROPOSAL_SIZE,
    ROLL,
    STRIDE,
    SURE,
)
from torch_align.ops.convolution import GREY

# For faces from 40 pixels high up to 5,000.
_LEVELS, _FINEST = 7, 0.5
# The best cells, the candidates of the first verifier and of each later one, and the results.
_CELLS, _FIRST, _LATER, _RESULTS = 1024, 192, 32, 96
_DROPPED = -30.0


class PortableSearch(nn.Module):
    """(B, 3, H, W) RGB in [0, 1] to (B, 96, 4) boxes and (B, 96) scores, before suppression."""

    def __init__(self, networks: Sequence[ConvNet], bars: Tensor, evidence: Tensor) -> None:
        super().__init__()
        self.networks, self.bars, self.evidence = networks, bars.tolist(), evidence.tolist()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        gain = (DARK / images.amax((1, 2, 3), keepdim=True).clamp_min(1 / 255)).clamp_min(255)
        # Grey is 0 here, and pads each level so that none is ever too small for the graph.
        whole = pad(images * gain - GREY, (0, 44, 0, 44))
        level = interpolate(whole, scale_factor=_FINEST, mode="bilinear")
        levels = [(whole, 1.0), (level, _FINEST)]
        for step in (2**depth for depth in range(1, _LEVELS)):
            coarse = avg_pool2d(pad(level, (0, 21 * step, 0, 21 * step)), step)
            levels.append((coarse, _FINEST / step))
        faces = torch.cat([self._propose(*level) for level in levels[1:]], 1)
        faces = _best(pad(faces, (0, 0, 0, _CELLS), value=_DROPPED), _CELLS)
        for index, bar in enumerate(self.bars, 1):
            passed = _is_peak(faces) & (faces[..., LOGIT] > bar)
            is_sure = (_upright_logits(faces) > SURE) & (index > 1)
            given = _best(_only(faces, passed & ~is_sure), _LATER if index > 1 else _FIRST)
            sure, faces = _only(faces, passed & is_sure), self._verify(index, levels, given)
            faces = torch.cat((sure, faces), 1) if index > 1 else faces
        faces = _best(faces, _RESULTS)
        squares = faces[..., 2:ROLL].square()
        half = squares.lerp(squares.flip(2), faces[..., ROLL, None].sin().square()).sqrt() / 2
        scores = _upright_logits(faces).sigmoid()
        return torch.cat((faces[..., :2] - half, faces[..., :2] + half), 2), scores

    def _propose(self, level: Tensor, zoom: float) -> Tensor:
        maps = self.networks[0](level.permute(0, 2, 3, 1) + GREY)
        columns, rows = (torch.arange(maps.shape[axis]).to(maps) * STRIDE for axis in (2, 1))
        offsets = maps[..., 1:3] * PROPOSAL_SIZE + FIRST_CELL
        centres = torch.stack((offsets[..., 0] + columns, offsets[..., 1] + rows[:, None]), 3)
        sides = maps[..., 3:5].clamp(-1, 1).exp() * PROPOSAL_SIZE
        rolls = torch.atan2(maps[..., 6:], maps[..., 5:6])
        parts = (centres + 0.5) / zoom - 0.5, sides / zoom, rolls, maps[..., :1]
        return torch.cat(parts, 3).flatten(1, 2)

    def _verify(self, index: int, levels: list[tuple[Tensor, float]], faces: Tensor) -> Tensor:
        side, size = self.networks[index].stride, _sizes(faces)
        cos, sin = (
            size * part for part in (faces[..., ROLL, None].cos(), faces[..., ROLL, None].sin())
        )

        def placed(x: Tensor, y: Tensor) -> Tensor:
            return faces[:, :, None, :2] + torch.stack((cos * x - sin * y, sin * x + cos * y), 3)

        ticks = (np.arange(side) - (side - 1) / 2) * CONTEXT / side
        offsets = (faces.new_tensor(each.ravel().tolist()) for each in np.meshgrid(ticks, ticks))
        grid, crops = placed(*offsets) + 0.5, None
        for level, zoom in levels:
            x, y = (grid[..., axis] * 2 * zoom / level.shape[3 - axis] - 1 for axis in (0, 1))
            read = grid_sample(level, torch.stack((x, y), 3), align_corners=False)
            is_enough = (zoom * size * CONTEXT / side > 0.9)[:, None]
            crops = read if crops is None else read.where(is_enough, crops)
        assert crops is not None
        pixels = crops.permute(0, 2, 3, 1).reshape(-1, side, side, 3) + GREY
        cells = self.networks[index](pixels).reshape(-1, faces.shape[1], 7)
        centres = placed(cells[..., 1:2], cells[..., 2:3])[:, :, 0]
        rolls = faces[..., ROLL, None] + torch.atan2(cells[..., 6:], cells[..., 5:6])
        own, earlier, bias = self.evidence[index - 1]
        logits = own * cells[..., :1] + earlier * faces[..., LOGIT:] + bias
        sides = cells[..., 3:5].clamp(-1, 1).exp() * size
        return _only(torch.cat((centres, sides, rolls, logits), 2), faces[..., LOGIT] > _DROPPED)


def _only(faces: Tensor, kept: Tensor) -> Tensor:
    return torch.cat((faces[..., :LOGIT], faces[..., LOGIT:].where(kept[..., None], _DROPPED)), 2)


def _upright_logits(faces: Tensor) -> Tensor:
    return faces[..., LOGIT] - ASTRAY * (1 - 1.5 * faces[..., ROLL].cos()).clamp(0, 1)


def _sizes(faces: Tensor) -> Tensor:
    return (faces[..., 2:3] * faces[..., 3:4]).sqrt()


def _best(faces: Tensor, count: int) -> Tensor:
    order = faces[..., LOGIT].topk(count).indices
    return faces.gather(1, order[..., None].expand(-1, -1, faces.shape[2]))


def _is_peak(faces: Tensor) -> Tensor:
    """Whether no better candidate has nearly the same place and size."""
    x, y, logits, size = faces[..., :1], faces[..., 1:2], faces[..., LOGIT, None], _sizes(faces)
    apart = (x - x.mT).abs() + (y - y.mT).abs() + (size - size.mT).abs()
    return ~((apart < 0.45 * size) & (logits < logits.mT)).any(2)
