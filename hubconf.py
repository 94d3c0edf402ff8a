"""Entries for `torch.hub.load(checkout, "face68", source="local")`; options go to `load`."""

from typing import Any as _Any

import torch_align as _torch_align

dependencies = ["torch", "numpy", "numba", "cv2", "PIL", "safetensors"]


def face68(**options: _Any) -> "_torch_align.Aligner":
    """68 landmarks by the default cascade, whose stages are small networks."""
    return _torch_align.load("face68", **options)


def face68_accurate(**options: _Any) -> "_torch_align.Aligner":
    """68 landmarks with the lowest error, by a cascade that ends in a ResNet."""
    return _torch_align.load("face68_accurate", **options)


def face68_linear(**options: _Any) -> "_torch_align.Aligner":
    """68 landmarks by the closed-form cascade."""
    return _torch_align.load("face68_linear", **options)


def face5(**options: _Any) -> "_torch_align.Aligner":
    """The eye centres, nose tip and mouth corners."""
    return _torch_align.load("face5", **options)


def face68_multiview(**options: _Any) -> "_torch_align.Aligner":
    """68 landmarks by five views, chosen among by patch experts."""
    return _torch_align.load("face68_multiview", **options)


def mtcnn(**options: _Any) -> "_torch_align.Aligner":
    """A baseline: MTCNN's detector and five points, trained by us."""
    return _torch_align.load("mtcnn", **options)


def cfan(**options: _Any) -> "_torch_align.Aligner":
    """A baseline: five points by coarse-to-fine auto-encoders."""
    return _torch_align.load("cfan", **options)


def dcnn(**options: _Any) -> "_torch_align.Aligner":
    """A baseline: five points by a three-level convolutional cascade."""
    return _torch_align.load("dcnn", **options)
