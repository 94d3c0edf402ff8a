"""Entries for `torch.hub.load(checkout, "face68_linear", source="local")`."""

from typing import Any as _Any

import torch_align as _torch_align

dependencies = ["torch", "numpy", "numba", "cv2", "PIL", "safetensors"]


def face68_linear(**options: _Any) -> "_torch_align.Aligner":
    """68 landmarks by the closed-form HOG cascade. The options are `torch_align.load`'s."""
    return _torch_align.load("face68_linear", **options)
