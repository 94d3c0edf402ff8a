"""Solvers: they set a model's weights from data."""

from torch_align.solvers.ridge import NormalEquations, RidgeSolver

__all__ = ["NormalEquations", "RidgeSolver"]
