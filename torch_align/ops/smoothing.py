"""The arithmetic of steadying a tracked shape, of (L,) complex numbers."""

from torch_align.ops._numba.smoothing import squared_moves, steady

__all__ = ["squared_moves", "steady"]
