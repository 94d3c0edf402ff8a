"""Crops of faces: moved, turned and scaled onto a template, or as a plain box."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import extent
from torch_align.geometry.faces import Faces
from torch_align.geometry.schemes import FIVE, SCHEMES, Scheme
from torch_align.geometry.similarity import Similarity, fit_similarity
from torch_align.images.borders import BORDERS, Border, cut_region
from torch_align.images.box_crops import box_region, cut_boxes, onto_squares, with_margin
from torch_align.images.decoding import check_size
from torch_align.images.picture import Channels, ImageLike, Picture
from torch_align.images.warping import warp
from torch_align.threads import own_threads
from torch_align.tracing import is_traced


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
TEMPLATE_NAMES = (*TEMPLATES, "box")


class Crops(NamedTuple):
    """The crops of N faces.

    Attributes:
        images: (N, 3, H, W) RGB in [0, 1], or in a float tensor's own range. Boxes without a
            `size` differ in theirs, and come as a list of N (3, H, W) tensors.
        transform: From the pictures' pixels to the crops'.
    """

    images: Any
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
    margin: float | None = None,
    border: Border = "black",
    scheme: Scheme | None = None,
    channels: Channels = "rgb",
) -> Crops:
    """Align faces by the least-squares similarity from their points to a template's, or box them.

    Gradients reach the points, and a float tensor's pixels. A face that is shrunk is filtered
    first, against aliasing.

    Args:
        image: One picture with all of the faces, as `predict` takes it; or a (N, C, H, W) float
            tensor with one in each.
        points: What `predict` gave, or (N, L, 2) points. "box" also takes (N, 4) boxes.
        template: "arcface" (112 pixels), "ffhq" (512), a `Template`, or "box" for each face's box,
            not turned, with the picture's own pixels.
        size: Scales the template to this width. A box is widened to a square, and scaled to it.
        margin: For "box": this share of its longer side is added all round. By default 0.4.
        border: What lies past the picture's edge: "black", "white", the "edge" repeated, or the
            picture's mirror image, "reflect". With "cut", a box without a size ends there.
        scheme: What the points mean, if it is not the built-in scheme with their count.
        channels: "bgr" for OpenCV's arrays. The crops are RGB either way.

    Returns:
        The crops, in the points' precision even under autocast, and their transforms.

    Examples:
        >>> points = 2 * torch.tensor([TEMPLATES["arcface"].points])
        >>> crops = crop_faces(torch.rand(3, 300, 300), points)
        >>> crops.images.shape, round(crops.matrices[0, 0, 0].item(), 3)
        (torch.Size([1, 3, 112, 112]), 0.5)
        >>> crops = crop_faces(torch.rand(3, 300, 300), [[50, 40, 130, 140]], "box", margin=0.1)
        >>> crops.images[0].shape
        torch.Size([3, 120, 100])
    """
    is_box = isinstance(template, str) and template == "box"
    if border not in BORDERS:
        raise ValueError(f"unknown border {border!r}; there are {', '.join(BORDERS)}")
    if border == "cut" and not (is_box and size is None):
        raise ValueError("the border 'cut' is for the template 'box', without a size")
    if margin is not None and not is_box:
        raise ValueError("a margin is for the template 'box'; the others fix where the face goes")
    if is_box:
        placed = with_margin(_boxes(points, scheme), margin)
    else:
        target, (width, height) = _resolved(template, size)
        placed = _template_points(points, len(target), isinstance(template, str), scheme)
    source = _pixels(image, len(placed), channels)
    device = source.device if isinstance(source, Tensor) else placed.device
    with own_threads(), torch.autocast(device.type, enabled=False):
        placed = placed.to(device)
        if not is_box:
            transform = _onto_template(placed, target)
        elif size is None:
            return Crops(*cut_boxes(source, placed, border))
        else:
            transform, width, height = onto_squares(placed, size), size, size
        return Crops(warp(source, transform.inverse(), width, height, border), transform)


def crop_pixels(
    picture: Picture,
    face: Faces,
    template: str | Template,
    size: int | None,
    margin: float | None,
    border: Border,
) -> tuple[Array, list[list[float]]]:
    """One face's crop as (H, W, 3) uint8 RGB, and its matrix. A plain box is never made float."""
    if template == "box" and size is None:
        [box] = with_margin(face.boxes.cpu(), margin)
        region = box_region(box, picture.width, picture.height, border)
        matrix = [[1.0, 0.0, float(-region[0])], [0.0, 1.0, float(-region[1])]]
        return cut_region(picture, region, border), matrix
    crops = crop_faces(picture, face, template, size, margin=margin, border=border)
    planes = crops.images[0].mul(255).round_().byte()
    return Picture(planes).rgb(), crops.matrices[0].tolist()


def _onto_template(points: Tensor, target: Tensor) -> Similarity:
    transform = fit_similarity(points, target.to(points).expand_as(points))
    scales = transform.axis.detach().norm(dim=1)
    if not is_traced() and (bad := ~((scales > 1e-6) & (scales < 1e6))).any():
        raise ValueError(f"face {bad.int().argmax()} needs two finite points that are apart")
    return transform


def _template_points(
    points: Faces | Tensor | ArrayLike, count: int, is_built_in: bool, scheme: Scheme | None
) -> Tensor:
    """The (N, count, 2) points that a template places."""
    if isinstance(points, Faces):
        is_own = not is_built_in and count == len(points.scheme)
        faces = points if is_own or points.base is None else points.base
        scheme, points = faces.scheme, faces.points
    points = _shapes(_floats(points))
    if points.shape[1] == count:
        return points
    scheme = _scheme_of(points, scheme)
    if scheme is None or len(scheme) != points.shape[1] or count != len(FIVE):
        raise ValueError(
            f"a template of {count} points cannot place {points.shape[1]}: give it one for each, "
            "or give it five and pass the points' scheme=, or use the template 'box'"
        )
    try:
        return scheme.convert(points, FIVE)
    except ValueError as error:
        raise ValueError(f"{error}: give a template for these, or use the template 'box'") from None


def _boxes(given: Faces | Tensor | ArrayLike, scheme: Scheme | None) -> Tensor:
    """The (N, 4) boxes that are given, or that points imply."""
    values = _floats(given.boxes if isinstance(given, Faces) else given)
    if values.ndim in (1, 2) and (values.shape[-1] == 4 or not values.numel()):
        return values.reshape(-1, 4)
    scheme = _scheme_of(points := _shapes(values), scheme)
    return extent(points) if scheme is None else scheme.boxes(points)


def _floats(values: Tensor | ArrayLike) -> Tensor:
    tensor = values if isinstance(values, Tensor) else torch.tensor(np.array(values, np.float32))
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _shapes(points: Tensor) -> Tensor:
    if points.ndim not in (2, 3) or points.shape[-1] != 2:
        raise ValueError(f"points must be (N, L, 2), not {tuple(points.shape)}")
    return points[None] if points.ndim == 2 else points


def _scheme_of(points: Tensor, given: Scheme | None) -> Scheme | None:
    return given or next((s for s in SCHEMES.values() if len(s) == points.shape[1]), None)


def _resolved(template: str | Template, width: int | None) -> tuple[Tensor, tuple[int, int]]:
    if isinstance(template, str):
        if template not in TEMPLATES:
            raise ValueError(
                f"unknown template {template!r}; there are {', '.join(TEMPLATE_NAMES)}"
            )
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
