"""Aligned crops: each face moved, turned and scaled onto a template."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from torch_align.geometry.faces import Faces
from torch_align.geometry.schemes import FIVE, SCHEMES, Scheme
from torch_align.geometry.similarity import Similarity, fit_similarity
from torch_align.images.decoding import check_size
from torch_align.images.picture import Channels, ImageLike, Picture
from torch_align.images.warping import warp
from torch_align.images.windows import is_traced
from torch_align.threads import own_threads


class Template(NamedTuple):
    """Where a face's points go in a crop.

    Attributes:
        points: (K, 2) the five points, or one for each of the faces' own. NaN leaves one out.
        size: The crop's side, or its width and height.
    """

    points: Tensor | ArrayLike
    size: int | tuple[int, int]


TEMPLATES = {
    # As InsightFace has it.
    "arcface": Template(
        [
            (38.2946, 51.6963),
            (73.5318, 51.5014),
            (56.0252, 71.7366),
            (41.5493, 92.3655),
            (70.7299, 92.2041),
        ],
        112,
    ),
    # The five-point form that face restoration models such as GFPGAN use.
    "ffhq": Template(
        [
            (192.98138, 239.94708),
            (318.90277, 240.1936),
            (256.63416, 314.01935),
            (201.26117, 371.41043),
            (313.08905, 371.15118),
        ],
        512,
    ),
}


class Crops(NamedTuple):
    """The aligned crops of N faces.

    Attributes:
        images: (N, 3, H, W) RGB in [0, 1], or in a float tensor's own range; 0 past the edge.
        transform: From the pictures' pixels to the crops'.
    """

    images: Tensor
    transform: Similarity

    def to_crop(self, points: Tensor) -> Tensor:
        """(N, K, 2) points in the pictures, as they lie in the crops."""
        return self.transform(points)

    def to_picture(self, points: Tensor) -> Tensor:
        """(N, K, 2) points in the crops, as they lie in the pictures."""
        return self.transform.inverse()(points)

    @property
    def matrices(self) -> Tensor:
        """(N, 2, 3) the transform, as `cv2.warpAffine` takes it."""
        (a, b), (x, y) = self.transform.axis.unbind(1), self.transform.shift.unbind(1)
        return torch.stack((a, -b, x, b, a, y), 1).unflatten(1, (2, 3))


def crop_faces(
    image: ImageLike,
    points: Faces | Tensor | ArrayLike,
    template: str | Template = "arcface",
    size: int | None = None,
    *,
    scheme: Scheme | None = None,
    channels: Channels = "rgb",
) -> Crops:
    """Align faces by the least-squares similarity from their points to a template's.

    Gradients reach the points, and a float tensor's pixels. A face that is shrunk is filtered
    first, against aliasing.

    Args:
        image: One picture with all of the faces, as `predict` takes it; or a (N, C, H, W) float
            tensor with one in each.
        points: What `predict` gave, or (N, L, 2) points.
        template: "arcface" (112 pixels), "ffhq" (512) or a `Template`.
        size: Scales the template to this width.
        scheme: What the points mean, if it is not the built-in scheme with their count.
        channels: "bgr" for OpenCV's arrays. The crops are RGB either way.

    Returns:
        The (N, 3, H, W) crops, in the points' precision even under autocast, and their transforms.

    Examples:
        >>> points = 2 * torch.tensor([TEMPLATES["arcface"].points])
        >>> crops = crop_faces(torch.rand(3, 300, 300), points)
        >>> crops.images.shape, round(crops.matrices[0, 0, 0].item(), 3)
        (torch.Size([1, 3, 112, 112]), 0.5)
    """
    target, (width, height) = _resolved(template, size)
    if isinstance(points, Faces):
        is_own = not isinstance(template, str) and len(target) == len(points.scheme)
        faces = points if is_own or points.base is None else points.base
        scheme, points = faces.scheme, faces.points
    points = points if isinstance(points, Tensor) else torch.tensor(np.array(points, np.float32))
    points = points.to(torch.promote_types(points.dtype, torch.float32))
    if points.ndim not in (2, 3) or points.shape[-1] != 2:
        raise ValueError(f"points must be (N, L, 2), not {tuple(points.shape)}")
    points = points[None] if points.ndim == 2 else points
    if points.shape[1] != len(target):
        scheme = scheme or next((s for s in SCHEMES.values() if len(s) == points.shape[1]), None)
        if scheme is None or len(scheme) != points.shape[1] or len(target) != len(FIVE):
            raise ValueError(
                f"a template of {len(target)} points cannot place {points.shape[1]}: give it one "
                "for each, or give it five and pass the points' scheme="
            )
        points = scheme.convert(points, FIVE)
    source = _pixels(image, len(points), channels)
    device = source.device if isinstance(source, Tensor) else points.device
    with own_threads(), torch.autocast(device.type, enabled=False):
        points = points.to(device)
        transform = fit_similarity(points, target.to(points).expand_as(points))
        scales = transform.axis.detach().norm(dim=1)
        if not is_traced() and (bad := ~((scales > 1e-6) & (scales < 1e6))).any():
            raise ValueError(f"face {bad.int().argmax()} needs two finite points that are apart")
        return Crops(warp(source, transform.inverse(), width, height), transform)


def _resolved(template: str | Template, width: int | None) -> tuple[Tensor, tuple[int, int]]:
    if isinstance(template, str):
        if template not in TEMPLATES:
            raise ValueError(f"unknown template {template!r}; there are {', '.join(TEMPLATES)}")
        template = TEMPLATES[template]
    size: Any
    points, size = torch.as_tensor(template[0], device="cpu").double(), template[1]
    size = (size, size) if isinstance(size, Real) else size
    if points.ndim != 2 or points.shape[1] != 2 or min(*size, 1 if width is None else width) < 1:
        given = f"{tuple(points.shape)} points, its size {template[1]} and size={width}"
        raise ValueError(
            f"a crop needs a template of (K, 2) points and positive sizes, not {given}"
        )
    # Scaled about pixel 0, as the code that these templates come from does.
    scale = 1 if width is None else width / size[0]
    sides = max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
    check_size(*sides, "the crop")
    return points * scale, sides


def _pixels(image: ImageLike, faces: int, channels: Channels) -> Tensor | Picture:
    """A float tensor as (N or 1, C, H, W), and anything else as a picture."""
    if not (isinstance(image, Tensor) and image.is_floating_point() and image.ndim >= 3):
        return Picture.of(image, channels)
    if (
        image.ndim > 4
        or image.shape[-3] not in (1, 3, 4)
        or (image.ndim == 4 and len(image) != faces)
    ):
        raise ValueError(f"need (C, H, W) or ({faces}, C, H, W) images, not {tuple(image.shape)}")
    image = image[..., :3, :, :]
    image = image.flip(-3) if channels == "bgr" else image
    return image if image.ndim == 4 else image[None]
