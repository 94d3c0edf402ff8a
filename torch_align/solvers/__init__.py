"""Solvers: they set a model's weights from data."""

from torch_align.solvers.ridge import Locality, NormalEquations, RidgeSolver

__all__ = ["Locality", "NormalEquations", "RidgeSolver"]
