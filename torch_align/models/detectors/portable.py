"""`FaceDetector`'s search as one batch of fixed counts of candidates, for `torch.export`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, grid_sample, pad

from torch_align.images.windows import size_of
from torch_align.models.detectors.convnet import ConvNet
from torch_align.ops.candidate_rows import (
    corrected,
    crop_maps,
    crop_places,
    extents,
    sizes,
    upright_logits,
    with_logits,
)
from torch_align.ops.candidates import (
    CONTEXT,
    DARK,
    ENOUGH_PIXELS,
    FIRST_CELL,
    LOGIT,
    PROPOSAL_SIZE,
    STRIDE,
    SURE,
)
from torch_align.ops.convolution import GREY

# For faces from 40 pixels high up to 5,000.
_LEVELS = 7
# The best cells, the candidates of the first verifier and of each later one, and the results.
_CELLS, _FIRST, _LATER, RESULTS = 1024, 192, 32, 96
_DROPPED = -30.0


class PortableSearch(nn.Module):
    """(B, 3, H, W) RGB in [0, 1] to (B, 96, 4) boxes and (B, 96) scores, before suppression."""

    def __init__(self, networks: Sequence[ConvNet], bars: Tensor, evidence: Tensor) -> None:
        super().__init__()
        self.networks, self.bars, self.evidence = networks, bars.tolist(), evidence.tolist()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        gain = (DARK / images.amax((1, 2, 3), keepdim=True).clamp_min(1 / 255)).clamp_min(255)
        # Grey is 0 here, so that padding and sampling go on in grey.
        levels = [images * gain - GREY]
        for depth in range(1, _LEVELS + 1):
            # Whole cells, and two at least, keep the expressions of a trace's sizes short.
            height, width = (2 * STRIDE * (n // (STRIDE << depth) + 2) for n in images.shape[2:])
            spare = 0, width - levels[-1].shape[3], 0, height - levels[-1].shape[2]
            levels.append(avg_pool2d(pad(levels[-1], spare), 2))
        cells = torch.cat([self._cells(level, 2 << d) for d, level in enumerate(levels[1:])], 1)
        cells = _best(pad(cells, (0, 0, 0, _CELLS), value=_DROPPED), _CELLS, LOGIT + 1)
        faces = corrected(cells, cells[..., LOGIT + 1 :], (1, 0, 0))
        for index, bar in enumerate(self.bars, 1):
            passed = _is_peak(faces) & (faces[..., LOGIT] > bar)
            is_sure = (upright_logits(faces) > SURE) & (index > 1)
            given = _best(_only(faces, passed & ~is_sure), _LATER if index > 1 else _FIRST)
            sure, faces = _only(faces, passed & is_sure), self._verify(index, levels, given)
            faces = torch.cat((sure, faces), 1) if index > 1 else faces
        faces = _best(faces, RESULTS)
        return extents(faces), upright_logits(faces).sigmoid()

    def _cells(self, level: Tensor, zoom: int) -> Tensor:
        """(B, N, 13) the face that each of the proposer's cells expects, and then the cell."""
        cells = self.networks[0](level.permute(0, 2, 3, 1) + GREY)
        rows, columns = (torch.arange(n, device=level.device) for n in cells.shape[1:3])
        places = torch.stack(torch.broadcast_tensors(columns, rows[:, None]), 2).flatten(0, 1)
        centres = (places * STRIDE + FIRST_CELL + 0.5) * zoom - 0.5
        faces = pad(pad(centres, (0, 2), value=PROPOSAL_SIZE * zoom), (0, 2))
        return torch.cat((faces.expand(level.shape[0], -1, -1), cells.flatten(1, 2)), 2)

    def _verify(self, index: int, levels: list[Tensor], faces: Tensor) -> Tensor:
        side = self.networks[index].stride
        grid = faces.new_tensor(crop_places(side).reshape(-1, 3).tolist()) @ crop_maps(faces)
        steps, crops = sizes(faces)[:, None] * (CONTEXT / side), None
        for depth, level in enumerate(levels):
            own = grid * 2.0 ** (1 - depth) / size_of(level) - 1
            read = grid_sample(level, own, align_corners=False)
            crops = read if crops is None else read.where(steps > ENOUGH_PIXELS * 2**depth, crops)
        assert crops is not None
        pixels = crops.permute(0, 2, 3, 1).reshape(-1, side, side, 3) + GREY
        cells = self.networks[index](pixels).reshape(-1, faces.shape[1], 7)
        seen = corrected(faces, cells, self.evidence[index - 1])
        return _only(seen, faces[..., LOGIT] > _DROPPED)


def _only(faces: Tensor, kept: Tensor) -> Tensor:
    return with_logits(faces, faces[..., LOGIT].where(kept, _DROPPED))


def _best(faces: Tensor, count: int, column: int = LOGIT) -> Tensor:
    order = faces[..., column].topk(count).indices
    return faces.gather(1, order[..., None].expand(-1, -1, faces.shape[2]))


def _is_peak(faces: Tensor) -> Tensor:
    """Whether no better candidate has nearly the same place and size."""
    x, y, logits, size = faces[..., :1], faces[..., 1:2], faces[..., LOGIT, None], sizes(faces)
    apart = (x - x.mT).abs() + (y - y.mT).abs() + (size - size.mT).abs()
    return ~((apart < 0.45 * size) & (logits < logits.mT)).any(2)
