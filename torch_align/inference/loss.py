"""A landmark loss for other people's networks."""

import copy
import os
from typing import Any

import torch
from torch import Tensor, nn

from torch_align.geometry.boxes import BoxesLike, box_array, box_size
from torch_align.inference.aligner import Aligner
from torch_align.inference.loader import load
from torch_align.models.cascade import Images
from torch_align.names import DEFAULT_MODEL
from torch_align.threads import survive_fork


class LandmarkLoss(nn.Module):
    """The mean distance of the images' landmarks from targets, in sizes of the box.

    Gradients reach the images. The landmark model is a frozen copy, and stays in evaluation mode
    and in full precision whatever the surrounding model does.

    Args:
        model: A shipped model's name, a model file or an `Aligner`.
    """

    def __init__(self, model: str | os.PathLike[str] | Aligner = DEFAULT_MODEL) -> None:
        super().__init__()
        landmarker = (model if isinstance(model, Aligner) else load(model)).landmarker
        assert isinstance(landmarker, nn.Module)
        self.landmarker = copy.deepcopy(landmarker).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "LandmarkLoss":
        self.training = mode
        return self

    def _apply(self, fn: Any, recurse: bool = True) -> "LandmarkLoss":
        """Follow the surrounding model to another device, but not down to 16 bits."""

        def convert(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return moved if moved.element_size() >= 4 else tensor.to(moved.device)

        return super()._apply(convert, recurse)

    def forward(self, images: Images, target: Tensor, boxes: BoxesLike) -> Tensor:
        """A scalar.

        Args:
            images: (B, C, H, W) in [0, 1].
            target: (B, L, 2) points, with NaN for those that do not count; or (B, C, H, W) images
                in [0, 1], whose landmarks are the points.
            boxes: (B, 4) around the faces, or one box for all.
        """
        survive_fork()
        corners = box_array(boxes)
        corners = corners.repeat(len(images), 0) if len(corners) == 1 else corners
        with torch.autocast(images[0].device.type, enabled=False):  # type: ignore[union-attr]
            points = self.landmarker(images, corners)
            if target.ndim == 4:
                target = self.landmarker(target.detach(), corners)
        if target.shape != points.shape:
            expected = f"{tuple(points.shape)} points or images"
            raise ValueError(f"the target must be {expected}, not {tuple(target.shape)}")
        known = target.isfinite().all(2).to(points.device)
        distances = (points - target.to(points).nan_to_num()).norm(dim=2)
        sizes = box_size(torch.from_numpy(corners).to(points)).unsqueeze(1)
        return (known * distances / sizes).sum() / known.sum().clamp_min(1)
