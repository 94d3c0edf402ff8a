"""Solvers: they set a model's weights from data."""

from torch_align.solvers.delta_r import DeltaR as DeltaR
from torch_align.solvers.muon import MuonAdamW as MuonAdamW
from torch_align.solvers.ridge import Locality as Locality
from torch_align.solvers.ridge import NormalEquations as NormalEquations
from torch_align.solvers.ridge import RidgeSolver as RidgeSolver
from torch_align.solvers.update import UpdateRule as UpdateRule
