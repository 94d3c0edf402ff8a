"""Operators, defined in PyTorch, with Numba kernels that take over on the CPU."""

from torch_align.ops._numba import as_arrays, kernels_apply
from torch_align.ops._numba.dlib_numbers import decode_dlib_numbers, encode_dlib_numbers
from torch_align.ops._numba.trees import descend, left_sums, take_steps
from torch_align.ops.histograms import cell_pooling, histograms, orientation_bins
from torch_align.ops.pyramid import Coverage, Pyramid, build_pyramid, check_faces, sample_patches

__all__ = [
    "Coverage",
    "Pyramid",
    "as_arrays",
    "build_pyramid",
    "cell_pooling",
    "check_faces",
    "decode_dlib_numbers",
    "descend",
    "encode_dlib_numbers",
    "histograms",
    "kernels_apply",
    "left_sums",
    "orientation_bins",
    "sample_patches",
    "take_steps",
]
