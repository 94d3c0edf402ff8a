"""Pictures seen through their boxes, pixel for pixel as dlib's trees see them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.images.picture import Picture, surroundings
from torch_align.ops.pyramid import as_picture


class BoxedPictures(NamedTuple):
    """What a tree cascade reads. Its shapes are in box units: (0, 0) to (1, 1), corner to corner.

    Attributes:
        pictures: (H, W, 1 or 3) uint8 arrays: the callers' own, or the part around the box.
        boxes: (B, 4) float64 whole numbers, in the original pictures.
        origins: Where each array's first pixel is in its original.
        repeats: The shapes in a row that belong to each picture.
    """

    pictures: list[Array]
    boxes: Array
    origins: list[tuple[int, int]]
    repeats: int = 1

    @classmethod
    def of(cls, images: Sequence[Tensor | Picture], boxes: Array, margin: float) -> "BoxedPictures":
        """Only a picture that must be converted is cut, `margin` boxes past its box."""
        boxes, pictures, origins = np.rint(boxes, dtype=np.float64), [], []
        for image, box in zip(images, boxes.tolist(), strict=True):
            picture = as_picture(image)
            region = surroundings(box, margin, picture.width, picture.height)
            pixels, within = picture.around(region)
            if pixels.dtype != np.uint8:
                pixels = picture.as_bytes(pixels)
                pixels.setflags(write=False)
            pictures.append(pixels)
            origins.append((region[0] - within[0], region[1] - within[1]))
        return cls(pictures, boxes, origins)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """What gradients may have to reach."""
        return ()

    def faces(self) -> Iterator[tuple[Any, ...]]:
        """Each picture with its box and origin, as the kernels take them."""
        return zip(self.pictures, self.boxes, self.origins, strict=True)

    def part(self, faces: slice) -> "BoxedPictures":
        return BoxedPictures(
            self.pictures[faces], self.boxes[faces], self.origins[faces], self.repeats
        )

    def repeat_faces(self, times: int) -> "BoxedPictures":
        return self._replace(repeats=self.repeats * times)

    def check_shapes(self, shapes: Tensor, landmarks: int) -> None:
        expected = (len(self.pictures) * self.repeats, landmarks, 2)
        if shapes.shape != expected:
            raise ValueError(f"shapes must be {expected}, not {tuple(shapes.shape)}")

    def to_units(self, points: Tensor) -> Tensor:
        """(B, L, 2) points in the original pictures to box units."""
        corner, sides = self._frames(points)
        return (points - corner) / sides

    def to_pixels(self, shapes: Tensor) -> Tensor:
        corner, sides = self._frames(shapes)
        return shapes * sides + corner

    def _frames(self, like: Tensor) -> tuple[Tensor, Tensor]:
        boxes = torch.from_numpy(self.boxes).to(like).repeat_interleave(self.repeats, 0)[:, None]
        return boxes[..., :2], boxes[..., 2:] - boxes[..., :2]

    def read(self, places: Tensor) -> Tensor:
        """The (B, P) grey, (r + g + b) // 3, nearest to (B, P, 2) places; 0 off the picture."""
        nearest = (self.to_pixels(places.cpu().double()) + 0.5).floor().nan_to_num(-1).numpy()
        values = np.zeros(nearest.shape[:2], np.uint8)
        for index, (picture, origin) in enumerate(zip(self.pictures, self.origins, strict=True)):
            rows = slice(index * self.repeats, (index + 1) * self.repeats)
            xy = nearest[rows] - origin
            inside = ((xy >= 0) & (xy < picture.shape[1::-1])).all(2)
            x, y = xy[inside].astype(int).T
            values[rows][inside] = picture[y, x].sum(1) // picture.shape[2]
        return torch.from_numpy(values).to(places)
