"""Operators, defined in PyTorch, with Numba kernels that take over on the CPU."""

from torch_align.ops._numba import as_arrays as as_arrays
from torch_align.ops._numba import kernels_apply as kernels_apply
from torch_align.ops._numba.dlib_numbers import decode_dlib_numbers as decode_dlib_numbers
from torch_align.ops._numba.dlib_numbers import encode_dlib_numbers as encode_dlib_numbers
from torch_align.ops._numba.trees import descend as descend
from torch_align.ops._numba.trees import left_sums as left_sums
from torch_align.ops._numba.trees import take_steps as take_steps
from torch_align.ops.histograms import cell_pooling as cell_pooling
from torch_align.ops.histograms import histograms as histograms
from torch_align.ops.histograms import orientation_bins as orientation_bins
from torch_align.ops.levels import Coverage as Coverage
from torch_align.ops.levels import Pyramid as Pyramid
from torch_align.ops.pyramid import build_pyramid as build_pyramid
from torch_align.ops.pyramid import check_faces as check_faces
from torch_align.ops.sampling import sample_patches as sample_patches
