"""Operators, defined in PyTorch, with Numba kernels that take over on the CPU."""

from torch_align.ops.hog import cell_pooling, histograms, orientation_bins
from torch_align.ops.pyramid import Coverage, Pyramid, build_pyramid, check_faces, sample_patches

__all__ = [
    "Coverage",
    "Pyramid",
    "build_pyramid",
    "cell_pooling",
    "check_faces",
    "histograms",
    "orientation_bins",
    "sample_patches",
]
