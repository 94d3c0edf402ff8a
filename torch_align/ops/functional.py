"""Patches and HOG at given points of an image batch, with no cascade to set up."""

import torch
from torch import Tensor

from torch_align.ops.histograms import cell_pooling, check_hog, histograms, orientation_bins
from torch_align.ops.pyramid import (
    Coverage,
    build_pyramid,
    check_faces,
    check_patch,
    sample_patches,
)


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
        window: A patch's side in pixels: one value, or (B,).
        samples: Its side in the result.
        angle: How far the patches are turned clockwise, in degrees: one value, or (B,).

    Returns:
        (B, P, samples, samples)

    Examples:
        >>> ramp = torch.arange(8.0).expand(1, 1, 8, 8)
        >>> extract_patches(ramp, torch.tensor([[[4.0, 4.0]]]), window=3, samples=3)[0, 0, 0]
        tensor([3., 4., 5.])
    """
    if images.ndim != 4 or points.ndim != 3 or points.shape[::2] != (len(images), 2):
        shapes = f"{tuple(images.shape)} and {tuple(points.shape)}"
        raise ValueError(f"images must be (B, C, H, W) and points (B, P, 2), not {shapes}")
    height, width = images.shape[2:]
    boxes = [[-1.0, -1.0, width, height]] * len(images)
    check_faces(list(images), boxes)
    points = points.to(images.device, torch.promote_types(images.dtype, torch.float32))
    if not points.numel():
        return points.new_zeros(*points.shape[:2], samples, samples)
    windows, angles = (torch.as_tensor(v).to(points).expand(len(images)) for v in (window, angle))
    extremes = [each.item() for each in windows.detach().aminmax()]
    for extreme in extremes:
        check_patch(extreme, samples)
    size = ((width + 1) * (height + 1)) ** 0.5
    # No block of the pyramid is larger than the image.
    finest, coarsest = (min(each / samples, height, width) / size for each in extremes)
    pyramid = build_pyramid(images, boxes, Coverage(0, finest, coarsest)).to(points)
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
