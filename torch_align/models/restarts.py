"""Smart restarts, from Burgos-Artizzu et al., "Robust face landmark estimation", 2013."""

import math

import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import box_size
from torch_align.geometry.jitter import Jitter
from torch_align.models.cascade import Cascade
from torch_align.models.landmarker import Images

# The share of the stages that is run before the starts are compared.
_TRIAL = 0.1
# Starts agree if their points are within this many box sizes of their mean, on average.
_AGREEMENT = 0.04
_ATTEMPTS = 4
_JITTER = Jitter(shift=0.04, scale=0.06, roll=6.0)


def locate_with_restarts(cascade: Cascade, images: Images, boxes: Array, starts: int) -> Tensor:
    """The (B, L, 2) median of the results from several starts.

    A face whose starts disagree after a tenth of the cascade gets new ones. If none agree, the
    closest are used. The starts are the same in every call.
    """
    pyramid = cascade.pyramid(images, boxes).repeat_faces(starts)
    corners = torch.from_numpy(boxes).to(cascade.reference)
    mean, trial = cascade.start(corners), math.ceil(_TRIAL * len(cascade.stages))
    chosen = mean.unsqueeze(1).repeat(1, starts, 1, 1)
    spreads = corners.new_full((len(corners),), torch.inf)
    generator = torch.Generator().manual_seed(0)
    for _ in range(_ATTEMPTS):
        unsettled = spreads > _AGREEMENT
        if not unsettled.any():
            break
        noise = torch.randn(starts, 4, generator=generator).repeat(len(corners), 1)
        tried = _JITTER(mean.repeat_interleave(starts, 0), noise)
        early = cascade.every_stage(pyramid, boxes, tried, trial)[-1].view_as(chosen)
        spread = (early - early.mean(1, keepdim=True)).norm(dim=3).mean((1, 2)) / box_size(corners)
        better = unsettled & (spread < spreads)
        chosen[better], spreads[better] = tried.view_as(chosen)[better], spread.detach()[better]
    shapes = cascade.every_stage(pyramid, boxes, chosen.flatten(0, 1))[-1]
    return shapes.view_as(chosen).median(1).values
