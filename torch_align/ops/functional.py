"""Patches and HOG at given points of an image batch, with no cascade to set up."""

import math

import torch
from torch import Tensor

from torch_align.ops.batched_pyramid import whole_pyramid
from torch_align.ops.histograms import cell_pooling, check_hog, histograms, orientation_bins
from torch_align.ops.sampling import check_patch, sample_patches


def extract_patches(
    images: Tensor,
    points: Tensor,
    window: float | Tensor,
    samples: int = 12,
    angle: float | Tensor = 0.0,
) -> Tensor:
    """Square grey patches around points, filtered against aliasing.

    Gradients reach the images, the points, the window and the angle. Past the image's edge, its
    edge pixels repeat.

    Args:
        images: (B, C, H, W) floats, with C of 1 or 3.
        points: (B, P, 2) x and y, with the origin at the centre of the top-left pixel.
        window: A patch's side in pixels: one value, or (B,), which cannot be exported.
        samples: Its side in the result.
        angle: How far the patches are turned clockwise, in degrees: one value, or (B,).

    Returns:
        (B, P, samples, samples)

    Examples:
        >>> ramp = torch.arange(8.0).expand(1, 1, 8, 8)
        >>> extract_patches(ramp, torch.tensor([[[4.0, 4.0]]]), window=3, samples=3)[0, 0, 0]
        tensor([3., 4., 5.])
    """
    images, points = torch.as_tensor(images), torch.as_tensor(points)
    if images.ndim != 4 or points.ndim != 3 or points.shape[::2] != (images.shape[0], 2):
        shapes = f"{tuple(images.shape)} and {tuple(points.shape)}"
        raise ValueError(f"images must be (B, C, H, W) and points (B, P, 2), not {shapes}")
    if not images.is_floating_point() or images.shape[1] not in (1, 3):
        kind = f"{images.dtype} with {images.shape[1]}"
        raise TypeError(f"images must be a float tensor with 1 or 3 channels, not {kind}")
    points = points.to(images.device, images.dtype if images.element_size() > 2 else torch.float32)
    if not points.numel():
        return points.new_zeros(*points.shape[:2], samples, samples)
    extremes = window.detach().aminmax() if isinstance(window, Tensor) else (window, window)
    for extreme in extremes:
        check_patch(float(extreme), samples)
    finest, coarsest = (max(round(math.log2(float(each) / samples)), 0) for each in extremes)
    pyramid = whole_pyramid(images.to(points), finest, coarsest)
    windows, angles = (
        torch.as_tensor(v).to(points).expand(images.shape[0]) for v in (window, angle)
    )
    turn = torch.stack((angles.deg2rad().cos(), angles.deg2rad().sin()), 1)
    return sample_patches(pyramid, points, turn * windows[:, None] / samples, samples).movedim(3, 1)


def hog(
    images: Tensor,
    points: Tensor,
    window: float | Tensor,
    cells: int = 3,
    samples: int = 12,
    orientations: int = 8,
    angle: float | Tensor = 0.0,
) -> Tensor:
    """Histograms of oriented gradients around points, as a `HOG` stage reads them.

    Each patch's values have unit length. Gradients reach all that `extract_patches` passes on.

    Args:
        images: (B, C, H, W) in [0, 1], with C of 1 or 3.
        points: (B, P, 2) x and y.
        window: A patch's side in pixels: one value, or (B,).
        cells: Cells along each side of a patch.
        samples: Samples along each side of a patch.
        orientations: Signed orientation bins, clockwise from a gradient that points right.
        angle: How far the patches are turned clockwise, in degrees: one value, or (B,).

    Returns:
        (B, P, orientations, cells, cells)

    Examples:
        >>> hog(torch.rand(2, 3, 64, 64), 64 * torch.rand(2, 5, 2), window=24).shape
        torch.Size([2, 5, 8, 3, 3])
    """
    check_hog(cells, samples, orientations)
    patches = extract_patches(images, points, window, samples, angle).movedim(1, 3)
    pooling, bins = cell_pooling(cells, samples - 2), orientation_bins(orientations)
    return histograms(patches, pooling.to(patches), bins.to(patches)).movedim(4, 1)
