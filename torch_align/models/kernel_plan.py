"""A cascade as NumPy views for the kernels.

For one face, PyTorch's cost per call would be half of the time, so the views are kept between
calls. They share the weights' memory and see every change in place; a tensor or module that is
replaced is noticed by its address.
"""

import sys
from collections.abc import Sequence
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from torch_align.arrays import Array
from torch_align.geometry.boxes import place_in_boxes
from torch_align.images.picture import Picture
from torch_align.models.features.hog import HOG
from torch_align.models.regressors import network
from torch_align.models.regressors.forest import Forest, Pixels
from torch_align.models.regressors.linear import Linear
from torch_align.models.regressors.memory import Memory
from torch_align.models.regressors.network import CellConvolution, Hidden, Network
from torch_align.models.stage import Stage
from torch_align.ops import Coverage, Pyramid, build_pyramid
from torch_align.ops._numba import cascade as kernels
from torch_align.ops.backend import kernels_apply
from torch_align.ops.pyramid import as_picture, kernel_source

if TYPE_CHECKING:
    from torch_align.models.cascade import Cascade

_KERNEL_PARTS = {
    Stage,
    HOG,
    Linear,
    Network,
    CellConvolution,
    Hidden,
    Pixels,
    Forest,
    nn.ModuleList,
}
# Lists of layers are padded to this length, so that one compilation serves most networks.
_LAYERS = 2
# The count of a judge's outputs.
VERDICTS = 2


class Run(NamedTuple):
    """Stages in a row that one call of the kernel goes through."""

    stages: Any
    length: int

    @classmethod
    def of(cls, first: Any, *others: Any) -> "Run":
        stages = kernels.stage_list(first)
        for stage in others:
            kernels.append_stage(stages, stage)
        return cls(stages, 1 + len(others))


class KernelPlan(NamedTuple):
    """Each of `parts` is a run of stages, or one stage's module where there is no kernel."""

    coverage: Coverage
    reference: Array
    mean_shape: Array
    parts: list[Run | Stage]

    @property
    def whole(self) -> tuple[Array, Any] | None:
        """The reference face and the list of stages, if one call goes through them all."""
        run = self.parts[0]
        return (self.reference, run.stages) if len(self.parts) == 1 and type(run) is Run else None

    def fit(
        self,
        images: Sequence[Tensor | Picture],
        boxes: Array,
        starts: Array | None = None,
        judge: tuple[Array, Any] | None = None,
    ) -> tuple[Array, Array]:
        """(B, L, 2) points from (B, 4) boxes, and the (B, 2) outputs of a judge's `whole`.

        `starts` are in box sizes from the boxes' centres.
        """
        model, cover = self.whole, self.coverage
        verdicts = np.empty((len(images) if judge else 0, VERDICTS), np.float32)
        if model is None:
            pyramid = build_pyramid(images, boxes.tolist(), cover)
            start = place_in_boxes(self.mean_shape if starts is None else starts, boxes)
            points = self.refine(pyramid, start)[-1]
            if judge:
                kernels.judge_shapes(*views(*pyramid[:2]), points, *judge, verdicts)
            return points, verdicts
        points = np.empty((len(images), *self.mean_shape.shape), np.float32)
        levels, second = np.empty((cover.depth, 6), np.int64), judge or model
        for index, picture in enumerate(map(as_picture, images)):
            box, rows = boxes[index], slice(index, index + 1)
            size = picture.width, picture.height
            region, length = kernels.lay_out(box, *size, cover[:2], 0, levels)
            source = kernel_source(picture, region)
            start = self.mean_shape if starts is None else starts[index]
            arrays = box, start, model[0], second[0], points[rows], verdicts[rows]
            kernels.fit_face(source, levels, length, arrays, model[1], second[1])
        return points, verdicts

    def refine(self, pyramid: Pyramid, start: Array, stages: int = sys.maxsize) -> list[Array]:
        """As `Cascade.refine`."""
        pixels, levels, shapes = pyramid.pixels.numpy(force=True), pyramid.levels.numpy(), [start]
        for part in self.parts:
            if len(shapes) > stages:
                break
            if isinstance(part, Run):
                run = part.stages, min(part.length, stages + 1 - len(shapes))
                shapes.extend(kernels.run_stages(pixels, levels, shapes[-1], self.reference, *run))
            else:
                moved = part(pyramid, *map(torch.from_numpy, (shapes[-1], self.reference)))
                shapes.append(moved.contiguous().numpy())
        return shapes


class _Snapshot:
    """Everything that a plan was made from, in flat lists that are quick to compare."""

    def __init__(self, cascade: "Cascade") -> None:
        modules = [m for m in cascade.stages.modules() if type(m) in _KERNEL_PARTS]  # type: ignore[attr-defined]
        # nn.Module's own dictionaries: its attribute look-up is twenty times slower.
        tables = [cascade._buffers, *(m._parameters for m in modules if m._parameters)]
        tables += [m._buffers for m in modules if type(m) is Linear and m.basis.numel()]
        tables += [m._buffers for m in modules if type(m) in (Pixels, Forest)]
        self.tensors = [table.values() for table in tables]
        self.parts = [m._modules.values() for m in (cascade, *modules) if m._modules]
        # A new hook moves PyTorch's count of handles, so only those present need watching.
        self.hooks = [t for m in modules for t in (m._forward_hooks, m._forward_pre_hooks) if t]
        self.settings = [(vars(cascade), "margin")]
        self.settings += [(vars(m), "window") for m in modules if type(m) is HOG]
        self.settings += [(vars(m), "training") for m in modules if getattr(m, "dropout", 0)]
        # The coverage depends on its values.
        self.start = cascade.mean_shape.float().numpy(force=True)
        self.state = self.read()

    def read(self) -> tuple[Any, ...]:
        return (
            RemovableHandle.next_id,
            [*map(Tensor.data_ptr, chain(*self.tensors))],  # type: ignore[arg-type]
            [*chain(*self.parts)],
            [*map(len, self.hooks)],
            [table[name] for table, name in self.settings],
            self.start.tobytes(),
        )


class PlanCache:
    """Holds one cascade's plan. A copy of it starts empty."""

    def __init__(self) -> None:
        self._entry: tuple[_Snapshot | None, KernelPlan | None] = (None, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def get(self, cascade: "Cascade", *inputs: Tensor) -> KernelPlan | None:
        """The plan, or None if PyTorch has to do all of the work."""
        if not kernels_apply(*inputs):
            return None
        snapshot, plan = self._entry
        if torch.is_grad_enabled() and any(p.requires_grad for p in cascade.parameters()):
            return None
        try:
            is_current = snapshot is not None and snapshot.read() == snapshot.state
            snapshot = snapshot if is_current else _Snapshot(cascade)
        except RuntimeError:  # torch.func's tensors have no memory.
            return None
        if not is_current:
            plan = cascade.make_plan() if _weights_suit_kernels(cascade) else None
            self._entry = snapshot, plan
        return plan


def _weights_suit_kernels(cascade: "Cascade") -> bool:
    with torch.no_grad():
        if not kernels_apply(cascade.reference, cascade.mean_shape, *cascade.parameters()):
            return False
    if not cascade.reference.shape == cascade.mean_shape.shape == (len(cascade.scheme), 2):
        raise ValueError(f"the reference face and the start must have {len(cascade.scheme)} points")
    return True


def make_plan(cascade: "Cascade") -> KernelPlan:
    stages = [_arguments(stage) if has_kernel(stage) else stage for stage in cascade.stages]
    parts: list[Any] = []
    for kind, alike in groupby(stages, lambda s: numba.typeof(s) if type(s) is tuple else None):
        group = list(alike)
        parts += group if kind is None else [Run.of(*group)]
    reference, mean_shape = views(cascade.reference, cascade.mean_shape)
    return KernelPlan(cascade.coverage, reference, mean_shape, parts)


def has_kernel(stage: Stage) -> bool:
    """Not if a subclass, a hook or dropout may change the result."""
    if not getattr(stage.features, "is_plain", True):
        return False
    for module in stage.modules():
        known = type(module) in _KERNEL_PARTS or isinstance(module, Memory)
        if not known or module._forward_hooks or module._forward_pre_hooks:
            return False
    return not (stage.regressor.training and getattr(stage.regressor, "dropout", 0))


def _arguments(stage: Stage) -> tuple[Any, ...]:
    stage.check_sizes()
    output, scaling, convolutions, hidden = stage.regressor, (1.0, 0.0, 1.0), [], []
    if isinstance(stage.regressor, Network):
        layers, output = stage.regressor, stage.regressor.output
        shift = -network.TEXTURE_MEAN / network.TEXTURE_SPREAD
        scaling = (layers.texture_gain, shift, 1 / network.OFFSET_SPREAD)
        convolutions = [(*views(c.weight, c.bias), c.cells, c.side) for c in layers.convolutions]
        hidden = [views(layer.weight, layer.bias) for layer in layers.hidden]
    none = [np.zeros((0,) * axes, np.float32) for axes in (1, 2, 3)]
    convolutions += [(none[2], none[1], 0, 0)] * (_LAYERS - len(convolutions))
    hidden += [(none[1], none[0])] * (_LAYERS - len(hidden))
    embedding = (*scaling, tuple(convolutions), tuple(hidden))
    return (
        stage.features.kernel_arguments(),
        embedding,
        views(output.weight, output.basis, output.bias),
    )


def views(*tensors: Tensor) -> tuple[Any, ...]:
    """Arrays that share the tensors' memory."""
    return tuple(tensor.numpy(force=True) for tensor in tensors)
