"""Telling one picture from several, and working through several."""

from collections.abc import Callable, Iterable

import numpy as np
from torch import Tensor

from torch_align.images.decoding import is_encoded
from torch_align.images.picture import ImageLike, shareable
from torch_align.threads import map_ahead


def is_one_image(images: object) -> bool:
    if isinstance(images, np.ndarray | Tensor):
        channels = images.shape[0 if isinstance(images, Tensor) else -1]
        return images.ndim == 2 or (images.ndim == 3 and channels in (1, 3, 4))
    return not isinstance(images, Iterable) or is_encoded(images)


def map_images[Result](
    function: Callable[[int, ImageLike], Result], images: Iterable[ImageLike], threads: int
) -> list[Result]:
    """`function` of each index and image. An error says which image it came from."""

    def run(numbered: tuple[int, ImageLike]) -> Result:
        try:
            return function(*numbered)
        except Exception as error:
            if type(error) in (ValueError, TypeError) and len(error.args) == 1:
                error.args = (f"image {numbered[0]}: {error}",)
            else:
                error.add_note(f"in image {numbered[0]} of the list")
            raise

    return list(map_ahead(run, enumerate(map(shareable, images)), threads))
