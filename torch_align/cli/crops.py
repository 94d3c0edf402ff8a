"""`torch-align predict --crops`: its options, the names of its files, and writing them.

The parser imports this, so PyTorch is imported only where it is used.
"""

import argparse
import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_align.files import write_atomically

if TYPE_CHECKING:
    from torch_align.arrays import Array
    from torch_align.geometry.faces import Faces
    from torch_align.images.picture import Picture
    from torch_align.inference.aligner import Aligner

_FORMATS = ("png", "jpg", "jpeg", "webp")
_DEFAULT_QUALITY = 92


def add_crop_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("crops").add_argument
    add("--crops", type=Path, metavar="FOLDER", help="write each face here")
    templates = "aligned to arcface (the default), ffhq or a .pts file; or box, for a plain one"
    add("--template", default="arcface", metavar="NAME", help=templates)
    sizes = "default: 112 for arcface, 512 for ffhq, and a box's own pixels"
    add("--crop-size", type=int, metavar="PIXELS", help=sizes)
    margins = "round a box, in shares of its longer side (default: 0.4)"
    add("--crop-margin", type=float, metavar="SHARE", help=margins)
    borders = "past the picture's edge: black (the default), white, edge, reflect, or cut for a box"
    add("--crop-border", metavar="KIND", help=borders)
    add("--crop-format", type=str.lower, choices=_FORMATS, help="default: png")
    qualities = f"1 to 100, for jpg and webp; webp at 100 is lossless (default: {_DEFAULT_QUALITY})"
    add("--crop-quality", type=int, metavar="N", help=qualities)


def check_crop_options(options: argparse.Namespace) -> None:
    for name in ("margin", "border", "format", "quality"):
        if getattr(options, f"crop_{name}") is not None and not options.crops:
            raise ValueError(f"--crop-{name} needs --crops")
    if options.crop_quality is not None:
        if options.crop_format in (None, "png"):
            raise ValueError("--crop-quality needs --crop-format jpg or webp")
        if not 1 <= options.crop_quality <= 100:
            raise ValueError(f"--crop-quality is from 1 to 100, not {options.crop_quality}")


class CropWriter:
    """Making one refuses, before any work, options that do not suit each other or the model.

    Args:
        options: The command's.
        aligner: Whose faces it will get.
        check_path: Raises if a file must not be written.
    """

    def __init__(
        self, options: argparse.Namespace, aligner: "Aligner", check_path: Callable[[Path], None]
    ) -> None:
        import torch

        from torch_align.formats.labels.pts import read_pts
        from torch_align.images.crops import TEMPLATE_NAMES, Template, crop_faces

        template, size = options.template, options.crop_size
        if template not in TEMPLATE_NAMES:
            if not Path(template).is_file() or size is None:
                kinds = f"{', '.join(TEMPLATE_NAMES)}, or a .pts file with --crop-size"
                raise ValueError(f"--template is {kinds}, not {template}")
            template, size = Template(read_pts(Path(template)), size), None
        self._settings: dict[str, Any] = {"template": template, "size": size}
        self._settings |= {"margin": options.crop_margin, "border": options.crop_border or "black"}
        self._folder, self._check_path = options.crops, check_path
        self._kind = "box" if options.template == "box" else "aligned"
        self._format = options.crop_format or "png"
        self._quality = options.crop_quality or _DEFAULT_QUALITY
        pixel = torch.zeros(3, 1, 1)
        crop_faces(pixel, aligner.predict(pixel, []), **self._settings)

    def write(self, picture: "Picture", face: "Faces", name: str) -> dict[str, Any]:
        """Write one face's crop, and give what its record says of that."""
        from torch_align.images.crops import crop_pixels

        # Searches of a folder know this form of name, and pass such files by.
        path = self._folder / f"{name}.{self._kind}.{self._format}"
        self._check_path(path)
        pixels, matrix = crop_pixels(picture, face, **self._settings)
        write_atomically(path, _encoded(pixels, self._format, self._quality))
        return {"crop": str(path), "to_crop": matrix}


def _encoded(rgb: "Array", kind: str, quality: int) -> bytes:
    """Bare pixels, with no metadata, by the quickest encoder for each kind."""
    import cv2
    from PIL import Image

    if kind == "png":
        return cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()
    image, file = Image.fromarray(rgb), io.BytesIO()
    if kind == "webp":  # When it is lossless, `quality` is the effort.
        image.save(file, "WEBP", lossless=quality == 100, quality=quality % 100, method=0)
    else:
        image.save(file, "JPEG", quality=quality)
    return file.getvalue()
