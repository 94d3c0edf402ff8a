"""A stage from few faces, in closed form: each point learns its step from its own patch alone."""

from collections.abc import Callable

import torch
from torch import Tensor

from torch_align.geometry.similarity import fit_similarity
from torch_align.models import HOG, Network, Stage
from torch_align.models.regressors.base import STEP_PER_WINDOW
from torch_align.models.regressors.network import OFFSET_SPREAD, TEXTURE_MEAN, TEXTURE_SPREAD
from torch_align.solvers.cross_validation import Examples, cross_validated_ridge, robust_weights

# More patches would be slow, and too many features for an update.
_MAX_PATCHES = 128
# In windows: how far patches are moved at random, so that a point learns to come back.
_SCATTER = 0.06
# In windows: the distances over which neighbours may share their steps.
_RADII = (0.02, 0.2, 0.4, 0.8)


def local_stage(window: float, reference: Tensor, size: float, errors: Tensor) -> Stage:
    """An empty stage for an (L, 2) reference. Of many points, it reads spread ones that err."""
    points, gaps = [], torch.full_like(errors, size)
    for _ in range(min(len(reference), _MAX_PATCHES)):
        points.append(int((gaps * (errors + 1e-3)).argmax()))
        gaps = gaps.minimum((reference - reference[points[-1]]).norm(dim=1) + 1e-3)
        gaps[points] = 0
    # Each axis takes two channels, one for each sign, which the ReLU then passes whole.
    return Stage(HOG(window, points=sorted(points)), Network([4], hidden=[]))


def solve_local_stage(
    stage: Stage,
    read: Callable[[Tensor], Tensor],
    shapes: Tensor,
    labels: Tensor,
    reference: Tensor,
    folds: Tensor,
) -> tuple[Tensor, Tensor]:
    """Set a `local_stage`'s weights.

    Args:
        stage: Built for L points.
        read: From (N, L, 2) shapes to the stage's (N, D) features at them.
        shapes: (N, L, 2) as the stage will be given them.
        labels: (N, L, 2), with NaN for none.
        reference: (L, 2)
        folds: (N,) for the cross-validation.

    Returns:
        The (N, L, 2) cross-validated shapes after it, and (N, D) features that it learned from.
    """
    hog, network = stage.features, stage.regressor
    assert isinstance(hog, HOG) and isinstance(network, Network)
    anchors, unit = hog.anchors, STEP_PER_WINDOW * hog.window
    frame = fit_similarity(shapes, reference)

    def examples(features: Tensor, at: Tensor) -> Examples:
        cells = features[:, : -reference.numel()].unflatten(1, (-1, len(anchors))).permute(2, 0, 1)
        cells = (cells * network.texture_gain).sub_(TEXTURE_MEAN / TEXTURE_SPREAD).contiguous()
        return Examples(cells, frame.turn(labels - at)[:, anchors].transpose(0, 1) / unit)

    noise = torch.randn(shapes.shape, generator=torch.Generator().manual_seed(0))
    scattered = shapes + frame.inverse().turn(noise * _SCATTER * hog.window)
    features = read(shapes)
    learned, plain = examples(read(scattered), scattered), examples(features, shapes)
    local = cross_validated_ridge(
        learned, robust_weights(learned.targets.norm(dim=2)), folds, plain
    )

    wanted, steps = frame.turn(labels - shapes) / unit, local.unseen.transpose(0, 1)
    distances = torch.cdist(reference, reference[anchors]) / hog.window
    kernels = torch.stack([(-((distances / radius) ** 2) / 2).softmax(1) for radius in _RADII])
    errors = torch.stack([(wanted - k @ steps).norm(dim=2).nanmean(0) for k in kernels])
    best = (errors + errors.nanmean(1, keepdim=True)).nan_to_num().argmin(0)
    shared = kernels[best, torch.arange(len(best))]

    # What the steps and the shape say together, such as that a point cannot leave its neighbours.
    left, offsets = wanted - shared @ steps, features[:, -reference.numel() :] / OFFSET_SPREAD
    joint = Examples(
        torch.cat((steps.flatten(1), offsets), 1)[None], left.flatten(1)[None].nan_to_num()
    )
    whole = cross_validated_ridge(
        joint, robust_weights(left.norm(dim=2).nanmean(1)[None], 2), folds
    )
    from_steps, from_shape = whole.weight[0].T.split([2 * len(anchors), reference.numel()], 1)
    from_steps = from_steps + torch.kron(shared, torch.eye(2))
    from_steps = from_steps.unflatten(1, (-1, 2)).mT.flatten(1)

    convolution = network.convolutions[0]
    convolution.weight.copy_(torch.cat((local.weight, -local.weight), 2).permute(2, 1, 0))
    convolution.bias.copy_(torch.cat((local.bias, -local.bias), 2)[:, 0].T)
    network.output.weight.copy_(unit * torch.cat((from_steps, -from_steps, from_shape), 1))
    network.output.bias.copy_(unit * whole.bias[0, 0])
    moves = unit * (shared @ steps + whole.unseen[0].view_as(shapes))
    return shapes + frame.inverse().turn(moves), features
