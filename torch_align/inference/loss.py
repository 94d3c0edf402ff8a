"""A landmark loss for other people's networks."""

import copy
import os
from collections.abc import Callable

import torch
from torch import Tensor, nn

from torch_align.geometry.boxes import BoxesLike, box_array, box_size
from torch_align.images.picture import FLOAT_RANGE
from torch_align.inference.aligner import Aligner
from torch_align.inference.loader import load
from torch_align.models.landmarker import Images
from torch_align.names import DEFAULT_MODEL
from torch_align.ops.precision import without_autocast
from torch_align.threads import own_threads

# A distance pulls as hard however small it is, so it fades to nothing between these, in box sizes.
# The first is above the rounding by which the kernels differ from PyTorch.
_SAME_POINT, _FULL_PULL = 1e-5, 1e-3


class LandmarkLoss(nn.Module):
    """The mean distance of the images' landmarks from targets, in sizes of the box.

    Gradients reach the images. The landmark model is a frozen copy, and stays in evaluation mode
    and in full precision whatever the surrounding model does.

    Args:
        model: A shipped model's name, a model file or an `Aligner`.

    Examples:
        >>> images = torch.rand(2, 3, 64, 64, requires_grad=True)
        >>> loss = LandmarkLoss("face5")(images, images, boxes=[8, 8, 56, 56])
        >>> loss.backward()
        >>> loss.item(), images.grad.abs().max().item()
        (0.0, 0.0)
    """

    def __init__(self, model: str | os.PathLike[str] | Aligner = DEFAULT_MODEL) -> None:
        super().__init__()
        landmarker = (model if isinstance(model, Aligner) else load(model)).landmarker
        with own_threads():
            self.landmarker = copy.deepcopy(landmarker).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "LandmarkLoss":
        """Set the mode, but leave the landmark model in evaluation mode."""
        self.training = mode
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "LandmarkLoss":
        """Follow the surrounding model to another device, but not down to 16 bits."""

        def convert(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return moved if moved.element_size() >= 4 else tensor.to(moved.device)

        return super()._apply(convert, recurse)

    def forward(self, images: Images, target: Tensor, boxes: BoxesLike) -> Tensor:
        """Compare the images' landmarks with the target's.

        Args:
            images: (B, C, H, W) in [0, 1], or B (C, H, W) images. As in `predict`, an overshoot
                is read as it is, and values under -0.25 or over 1.5 are refused.
            target: (B, L, 2) points, with NaN for those that do not count; or (B, C, H, W) images
                in [0, 1], whose landmarks are the points.
            boxes: (B, 4) around the faces, or one box for all.

        Returns:
            A scalar.
        """
        device = next(self.parameters(), target).device
        corners = torch.from_numpy(box_array(boxes)).to(device)
        corners = corners.repeat(len(images), 1) if len(corners) == 1 else corners
        with own_threads(), without_autocast(device):
            points = self.landmarker.run(images, corners)
            _check_range("images", images)
            if target.ndim == 4:
                # With gradients or without, as the images went, so that equals give equal points.
                others = target.detach().requires_grad_(
                    points.requires_grad and target.is_floating_point()
                )
                target = self.landmarker.run(others, corners).detach()
                _check_range("target", others)
        if target.shape != points.shape:
            expected = f"{tuple(points.shape)} points or images"
            raise ValueError(f"the target must be {expected}, not {tuple(target.shape)}")
        known = target.isfinite().all(2).to(points.device)
        sizes = box_size(corners.to(points)).unsqueeze(1)
        distances = (points - target.to(points).nan_to_num()).norm(dim=2) / sizes
        ramp = ((distances - _SAME_POINT) / _FULL_PULL).clamp(0, 1)
        return (known * distances * ramp * (2 - ramp)).sum() / known.sum().clamp_min(1)


def _check_range(name: str, images: Images) -> None:
    for batch in [images] if isinstance(images, Tensor) else images:
        if isinstance(batch, Tensor):  # A `Picture` checks itself.
            low, high = map(float, batch.detach().aminmax())
            if not (FLOAT_RANGE[0] <= low and high <= FLOAT_RANGE[1]):
                raise ValueError(
                    f"{name} must run from 0 to 1 for black to white, not from {low:g} to "
                    f"{high:g}: pass (x + 1) / 2 for x in [-1, 1], or x / 255 for 0 to 255"
                )
