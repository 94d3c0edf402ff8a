"""A landmark loss for other people's networks."""

import copy
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from torch_align.geometry.boxes import MIN_BOX_SIDE, BoxesLike, box_size, box_tensor
from torch_align.geometry.similarity import fit_similarity
from torch_align.images.picture import FLOAT_RANGE, Picture
from torch_align.inference.aligner import SMALLEST_MIN_FACE, Aligner
from torch_align.inference.loader import load
from torch_align.models import Cascade
from torch_align.models.landmarker import Images
from torch_align.names import DEFAULT_MODEL
from torch_align.ops.precision import without_autocast
from torch_align.threads import own_threads
from torch_align.tracing import is_traced

# A distance pulls as hard however small it is, so it fades to nothing between these, in box sizes.
# The first is above the rounding by which the kernels differ from PyTorch.
_SAME_POINT, _FULL_PULL = 1e-5, 1e-3
# The smallest face that is looked for, as a share of its image's shorter side.
_SMALLEST_FACE = 1 / 8


class LandmarkLoss(nn.Module):
    """The mean distance of the images' landmarks from targets, in sizes of the box.

    Gradients reach the images. The landmark model is a frozen copy, and stays in evaluation mode
    and in full precision whatever the surrounding model does.

    Args:
        model: A shipped model's name, a model file or an `Aligner`.
        weights: (L,) how much each point counts in the mean; by default, all alike.
        reduction: "mean" or "sum" over the images, or "none" for a loss each.
        align: First move, turn and scale the points onto the target's: only the shape counts.

    Examples:
        >>> images = torch.rand(2, 3, 64, 64, requires_grad=True)
        >>> loss = LandmarkLoss("face5")(images, images, boxes=[8, 8, 56, 56])
        >>> loss.backward()
        >>> loss.item(), images.grad.abs().max().item()
        (0.0, 0.0)
    """

    weights: Tensor

    def __init__(
        self,
        model: str | os.PathLike[str] | Aligner = DEFAULT_MODEL,
        weights: Tensor | Sequence[float] | None = None,
        reduction: Literal["mean", "sum", "none"] = "mean",
        align: bool = False,
    ) -> None:
        super().__init__()
        aligner = model if isinstance(model, Aligner) else load(model)
        count = len(aligner.scheme)
        shares = torch.ones(count) if weights is None else torch.as_tensor(weights).float()
        if shares.shape != (count,) or not ((shares >= 0).all() and 0 < shares.sum() < torch.inf):
            raise ValueError(f"weights must be {count} numbers, 0 or more and not all 0: {weights}")
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
        self.reduction, self.align = reduction, align
        with own_threads():
            self.landmarker = copy.deepcopy(aligner.landmarker).requires_grad_(False).eval()
        self.register_buffer("weights", shares.detach().clone(), persistent=False)
        # Not as a submodule: it finds boxes where it is, and has no place in a checkpoint.
        self._finders = [aligner]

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

    def forward(self, images: Images, target: Tensor, boxes: BoxesLike | None = None) -> Tensor:
        """Compare the images' landmarks with the target's.

        Args:
            images: (B, C, H, W) in [0, 1], or B (C, H, W) images. As in `predict`, an overshoot
                is read as it is, and values under -0.25 or over 1.5 are refused.
            target: (B, L, 2) points, with NaN for those that do not count; or (B, C, H, W) images
                in [0, 1], whose landmarks are the points.
            boxes: (B, 4) around the faces, or one box for all. By default the target's are found,
                and with `align` the images' own too. An image without one does not count.

        Returns:
            A scalar, or (B,).
        """
        expected, target = (len(images), len(self.weights), 2), torch.as_tensor(target)
        if target.shape != expected and (target.ndim != 4 or len(target) != len(images)):
            raise ValueError(
                f"the target must be {expected} points or images, not {(*target.shape,)}"
            )
        if target.ndim == 4 and not (self.align and boxes is None):
            for image in images[:1] if isinstance(images, Tensor) else images:
                if isinstance(image, Tensor) and image.shape[-2:] != target.shape[-2:]:
                    sizes_differ = "the target's images differ in size from the images"
                    raise ValueError(f"{sizes_differ}: resize them, or use align without boxes")
        device = next(self.parameters(), target).device
        with own_threads(), without_autocast(device):
            _check_range("images", images)
            _check_range("target", target if target.ndim == 4 else [])
            if boxes is None:
                corners, targets_boxes, counts = self._found_boxes(images, target)
            else:
                corners = box_tensor(boxes).detach().float().to(device)
                corners = corners.expand(len(images), 4) if len(corners) == 1 else corners
                targets_boxes, counts = corners, torch.ones_like(corners[:, :1])
            points = self.landmarker.run(images, corners)
            if target.ndim == 4:
                # With gradients or without, as the images went, so that equals give equal points.
                others = target.detach()
                if points.requires_grad and others.is_floating_point() and not is_traced():
                    others.requires_grad_()
                target = self.landmarker.run(others, targets_boxes).detach()
            target = target.to(points)
            shares = self.weights.to(points) * target.isfinite().all(2) * counts.to(points)
            if self.align:
                counted = target.where(shares[..., None] > 0, torch.nan)
                points = fit_similarity(points, counted)(points)
            sizes = box_size(targets_boxes.to(points)).unsqueeze(1)
            distances = (points - target.nan_to_num()).norm(dim=2) / sizes
        ramp = ((distances - _SAME_POINT) / _FULL_PULL).clamp(0, 1)
        sums, totals = (shares * distances * ramp * (2 - ramp)).sum(1), shares.sum(1)
        if self.reduction == "mean":
            sums, totals = sums.sum(), totals.sum()
        losses = sums / totals.where(totals > 0, 1)
        return losses.sum() if self.reduction == "sum" else losses

    @torch.compiler.disable
    def _found_boxes(self, images: Images, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The (B, 4) boxes of the images and of the target, and (B, 1) whether each pair counts."""
        theirs = self._detected(target) if target.ndim == 4 else self._implied(target)
        own = self._detected(images) if self.align else theirs
        # A generator's first pictures show no face, and the target's place is then the best guess.
        own = own.where(own.isfinite(), theirs)
        counts = ((theirs[:, 2:] - theirs[:, :2]) >= MIN_BOX_SIDE).all(1, keepdim=True)
        if len(counts) and not counts.any():
            warnings.warn("no target shows a face, so the loss is 0: pass boxes", stacklevel=2)
        anywhere = torch.tensor([0, 0, MIN_BOX_SIDE, MIN_BOX_SIDE])
        return own.where(counts, anywhere), theirs.where(counts, anywhere), counts

    def _implied(self, points: Tensor) -> Tensor:
        model, points = self._finders[0].landmarker, points.detach().float().cpu()
        return model.boxes_for(points) if isinstance(model, Cascade) else model.scheme.boxes(points)

    def _detected(self, images: Images) -> Tensor:
        """(B, 4) the best face in each, or NaN."""
        images = images.detach().cpu() if isinstance(images, Tensor) else images
        boxes = torch.full((len(images), 4), torch.nan)
        for box, picture in zip(boxes, map(Picture.of, images), strict=True):
            smallest = max(_SMALLEST_FACE * min(picture.width, picture.height), SMALLEST_MIN_FACE)
            if len(faces := self._finders[0].find(picture, smallest, 1)):
                box.copy_(faces.boxes[0])
        return boxes


def _check_range(name: str, images: Images) -> None:
    batches = [images] if isinstance(images, Tensor) else images
    # A `Picture` checks itself, and the landmarker refuses integers.
    floats = [b.detach() for b in batches if isinstance(b, Tensor) and b.is_floating_point()]
    if is_traced() or not any(each.numel() for each in floats):
        return
    ends = torch.stack([end for each in floats for end in each.aminmax()])
    low, high = torch.stack(ends.aminmax()).tolist()
    if not (FLOAT_RANGE[0] <= low and high <= FLOAT_RANGE[1]):
        raise ValueError(
            f"{name} must run from 0 to 1 for black to white, not from {low:g} to "
            f"{high:g}: pass (x + 1) / 2 for x in [-1, 1], or x / 255 for 0 to 255"
        )
