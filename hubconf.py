"""Entries for `torch.hub.load(checkout, "face68", source="local")`; options go to `load`."""

import sys as _sys
from pathlib import Path as _Path
from typing import TYPE_CHECKING
from typing import Any as _Any

if TYPE_CHECKING:
    from torch_align import Aligner as _Aligner

# All that an aligner needs. Training and the command line need the package installed.
dependencies = [
    "cv2",
    "filetype",
    "lazy_loader",
    "llvmlite",
    "numba",
    "numpy",
    "PIL",
    "pi_heif",
    "safetensors",
    "simplejpeg",
    "torch",
    "torchvision",
]


def _load(name: str, **options: _Any) -> "_Aligner":
    import torch_align  # Only now, so that torch.hub can first name what is missing.

    _keep_on_path(_Path(torch_align.__file__).resolve().parent.parent)
    return torch_align.load(name, **options)


def _keep_on_path(root: _Path) -> None:
    """Let spawned workers import this copy, once torch.hub has taken its entry off the path.

    It goes as late as it can, so that the checkout's `train` and `tests` hide none of the user's.
    """
    for index, entry in enumerate(_sys.path[1:], 1):
        if _Path(entry, "torch_align", "__init__.py").is_file():
            if _Path(entry).resolve() != root:
                _sys.path.insert(index, str(root))
            return
    _sys.path.append(str(root))


def face68(**options: _Any) -> "_Aligner":
    """68 landmarks by the default cascade, whose stages are small networks."""
    return _load("face68", **options)


def face68_accurate(**options: _Any) -> "_Aligner":
    """68 landmarks with the lowest error, by a cascade that ends in a transformer; needs timm."""
    return _load("face68_accurate", **options)


def face68_linear(**options: _Any) -> "_Aligner":
    """68 landmarks by the closed-form cascade."""
    return _load("face68_linear", **options)


def face5(**options: _Any) -> "_Aligner":
    """The eye centres, nose tip and mouth corners."""
    return _load("face5", **options)


def face98(**options: _Any) -> "_Aligner":
    """WFLW's 98 landmarks, pupils included, adapted from face68."""
    return _load("face98", **options)


def face68_multiview(**options: _Any) -> "_Aligner":
    """68 landmarks by five views, chosen among by patch experts."""
    return _load("face68_multiview", **options)


def mtcnn(**options: _Any) -> "_Aligner":
    """A baseline: MTCNN's detector and five points, trained by us."""
    return _load("mtcnn", **options)


def cfan(**options: _Any) -> "_Aligner":
    """A baseline: five points by coarse-to-fine auto-encoders."""
    return _load("cfan", **options)


def dcnn(**options: _Any) -> "_Aligner":
    """A baseline: five points by a three-level convolutional cascade."""
    return _load("dcnn", **options)
