"""Keeping a cascade's plan for the kernels for just as long as it is true.

A plan shares the weights' memory, and so sees every change in place. All else is compared before
each use. This file alone reads nn.Module's own tables: PyTorch has no public way to ask for a
module's hooks, and walking `parameters()` would take as long as finding the points does.
"""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from torch_align.models.part import Part
from torch_align.models.registry import is_built_in
from torch_align.models.regressors.memory import Memory
from torch_align.ops import kernels_apply
from torch_align.ops.plans import Plan


def is_unmodified(module: nn.Module) -> bool:
    """Whether it is of one of the library's own classes, and has no hook or patched method."""
    is_ours = is_built_in(type(module)) or type(module) is nn.ModuleList
    is_hooked = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return is_ours and not is_hooked


class _Snapshot:
    """Everything that a plan was made from, in flat lists that are quick to compare."""

    def __init__(self, cascade: nn.Module) -> None:
        modules = [
            module
            for module in cascade.modules()
            if (is_built_in(type(module)) or type(module) is nn.ModuleList)
            and not isinstance(module, Memory)
        ]
        modules += [] if is_built_in(type(cascade)) else [cascade]
        # Tables that are not saved follow from the settings.
        saved = [m for m in modules if m.state_dict(keep_vars=True)]
        tables: list[Any] = [t.values() for m in saved for t in (m._parameters, m._buffers)]
        self.tensors = [t for t in tables if t and all(map(torch.is_tensor, t))]
        self.children = [m._modules.values() for m in modules if m._modules]
        self.cascade = vars(cascade)
        self.dropping = [module for module in modules if getattr(module, "dropout", 0)]
        # A new hook moves PyTorch's count of handles, so only those present need watching.
        self.hooks = [t for m in modules for t in (m._forward_hooks, m._forward_pre_hooks) if t]
        # The pyramid's resolution depends on its values.
        self.start = cascade.get_buffer("mean_shape").float().numpy(force=True)
        self.state = self.read()

    def read(self) -> tuple[object, ...]:
        return (
            RemovableHandle.next_id,
            [*map(Tensor.data_ptr, chain(*self.tensors))],
            [*chain(*self.children)],
            Part.edits[0],
            self.cascade["margin"],
            [module.training for module in self.dropping],
            [*map(len, self.hooks)],
            self.start.tobytes(),
        )

    def is_current(self) -> bool:
        try:
            return self.read() == self.state
        except RuntimeError:  # torch.func's tensors have no memory.
            return False


class PlanCache:
    """Holds one cascade's plan. A copy of it starts empty."""

    def __init__(self) -> None:
        self._entry: tuple[_Snapshot | None, Plan | None] = (None, None)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def get(self, cascade: nn.Module, make: Callable[[], Plan | None]) -> Plan | None:
        """The plan, or None if PyTorch has to do all of the work."""
        if torch.is_grad_enabled() and any(p.requires_grad for p in cascade.parameters()):
            return None
        snapshot, plan = self._entry
        if snapshot is not None and snapshot.is_current():
            return plan
        try:
            snapshot = _Snapshot(cascade)
        except RuntimeError:
            return None
        with torch.no_grad():
            shapes = map(cascade.get_buffer, ("reference", "mean_shape"))
            suits = kernels_apply(*shapes, *cascade.parameters())
        plan = make() if suits else None
        self._entry = snapshot, plan
        return plan


class CopyCache[Copy]:
    """Holds a kernel's own copy of a flat network's weights. A copy of it starts empty."""

    def __init__(self) -> None:
        self._entry: tuple[object, list[Any], Copy | None] = (None, [], None)
        self._tables: tuple[list[Any], list[Any]] = ([], [])

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def get(self, network: nn.ModuleList, make: Callable[[], Copy]) -> Copy | None:
        """The copy, or None if PyTorch has to do the work."""
        layers, tables = self._tables
        if layers != (now := [*network._modules.values()]):
            tables = [t.values() for m in network for t in (m._parameters, m._buffers) if t]
            self._tables = now, tables
        tensors = [tensor for tensor in chain(*tables) if tensor is not None]
        versions = [] if tensors[0].is_inference() else [tensor._version for tensor in tensors]
        identity = RemovableHandle.next_id, [*map(Tensor.data_ptr, tensors)], versions
        state, values, held = self._entry
        if state == (identity, b"".join(values)):
            return held
        floats = [tensor.detach() for tensor in tensors if tensor.is_floating_point()]
        is_hooked = any(m._forward_hooks or m._forward_pre_hooks for m in network)
        if is_hooked or not (is_unmodified(network) and kernels_apply(*floats)):
            return None
        # A change through `.data` moves no version, so each tensor's first values are watched too.
        values, held = [tensor.numpy().ravel("K")[:16].data for tensor in floats], make()
        self._entry = (identity, b"".join(values)), values, held
        return held
