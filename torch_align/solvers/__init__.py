"""Solvers: they set a model's weights from data."""

from torch_align.solvers.delta_r import DeltaR
from torch_align.solvers.muon import MuonAdamW
from torch_align.solvers.ridge import Locality, NormalEquations, RidgeSolver
from torch_align.solvers.update import UpdateRule

__all__ = ["DeltaR", "Locality", "MuonAdamW", "NormalEquations", "RidgeSolver", "UpdateRule"]
