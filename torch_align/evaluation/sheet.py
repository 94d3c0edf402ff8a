"""A contact sheet of faces, with their labels and a model's points."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from torch_align.arrays import Array
from torch_align.formats.labels.labels import LabelledFace
from torch_align.geometry.boxes import box_centre
from torch_align.geometry.schemes import Scheme
from torch_align.images.drawing import draw_tile

_COLUMNS, _FACES = 6, 24
_CAPTION_HEIGHT, _MARGIN = 38, 4
# Unlike Pillow's and OpenCV's own, it has the letters of most file names.
_FONT = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


def worst_faces(errors: Tensor) -> list[int]:
    """Which of (N,) errors to show, worst first. Missed faces leave half of the sheet to others."""
    order = errors.argsort(descending=True, stable=True)
    missed, found = (order[mask[order]].tolist() for mask in (errors.isinf(), errors.isfinite()))
    return (missed[: max(_FACES // 2, _FACES - len(found))] + found)[:_FACES]


def draw_sheet(
    faces: Sequence[LabelledFace], points: Tensor, labels: Tensor, errors: Tensor, scheme: Scheme
) -> Array:
    """RGB pixels with a tile for each of N faces, from (N, L, 2) points and labels."""
    font, tiles = ImageFont.truetype(_FONT, 13), []
    for face, own, known, error in zip(faces, points, labels, errors.tolist(), strict=True):
        box = scheme.boxes(known)
        half = (box[2:] - box[:2]).max().clamp_min(8) / 2
        square = box_centre(box).tile(2) + half * torch.tensor([-1, -1, 1, 1])
        tile = draw_tile(
            face.picture(), square, own.where(own.isfinite(), torch.nan), known, scheme
        )
        caption = "missed" if np.isinf(error) else f"error {error:.1f}"
        tiles.append(_captioned(tile, face.name, caption, font))
    columns = min(len(tiles), _COLUMNS)
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % columns)
    return np.vstack([np.hstack(tiles[i : i + columns]) for i in range(0, len(tiles), columns)])


def _captioned(tile: Array, name: str, caption: str, font: ImageFont.FreeTypeFont) -> Array:
    image = Image.fromarray(np.pad(tile, ((0, _CAPTION_HEIGHT), (0, _MARGIN), (0, 0))))
    name = "".join(letter if letter.isprintable() else "?" for letter in name)
    while font.getlength(name) > tile.shape[1] - _MARGIN:
        name = f"…{name[2:]}"
    ImageDraw.Draw(image).text((_MARGIN, len(tile) + 2), f"{name}\n{caption}", "white", font)
    return np.asarray(image)
