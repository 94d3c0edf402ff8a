"""Reading single pixels, and walking down trees that compare them."""

import numpy as np
import torch
from torch import Tensor

from torch_align.geometry.similarity import fit_similarity
from torch_align.ops._numba import as_arrays, kernels_apply, trees
from torch_align.ops.boxed import BoxedPictures


def walk(values: Tensor, pairs: Tensor, thresholds: Tensor) -> Tensor:
    """The (B, trees) leaves, counted through a `Forest`'s tables, that (B, pixels) values reach."""
    forest, splits = torch.arange(len(pairs), device=values.device), pairs.shape[1]
    nodes = forest.new_zeros(values.shape[0], len(pairs))
    for _ in range(splits.bit_length()):
        one, other = (values.gather(1, p) for p in pairs[forest, nodes].long().unbind(2))
        nodes = 2 * nodes + 2 - (one - other > thresholds[forest, nodes]).long()
    return nodes - splits + forest * (splits + 1)


def read_pixels(
    pictures: BoxedPictures,
    shapes: Tensor,
    reference: Tensor,
    anchors: Tensor,
    offsets: Tensor,
    partners: Tensor,
) -> Tensor:
    """The (B, P) greys that `Pixels`' tables place on (B, L, 2) shapes. `partners` may be empty."""
    pictures.check_shapes(shapes, len(reference))
    if kernels_apply(shapes, reference, offsets) and len(offsets) == len(anchors):
        out = np.empty((len(pictures.pictures), pictures.repeats, len(anchors)), np.float32)
        tensors = shapes.unflatten(0, out.shape[:2]), reference, anchors, offsets, partners
        by_face, *tables = as_arrays(*(tensor.contiguous() for tensor in tensors))
        for index, face in enumerate(pictures.faces()):
            trees.read_pixels(face, by_face[index], *tables, out[index])
        return torch.from_numpy(out).flatten(0, 1)
    if len(partners):
        offsets = offsets[:, :1] * (shapes[:, partners] - shapes[:, anchors])
    elif len(reference) > 1:
        offsets = fit_similarity(reference.expand_as(shapes), shapes).turn(offsets)
    return pictures.read(shapes.detach()[:, anchors] + offsets.detach())
