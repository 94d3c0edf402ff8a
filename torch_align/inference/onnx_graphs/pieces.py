"""Programs that PyTorch has traced, as parts of a `Graph`."""

from collections.abc import Sequence
from typing import Any

import onnx
import torch
from onnx_ir.passes import Sequential, common
from onnxscript import opset18, optimizer

from torch_align.inference.onnx_graphs.graph import OPSET, Graph, Shape, leading_to
from torch_align.inference.onnx_graphs.values import END, Symbol, Value


class Piece:
    """A program in ONNX, to be called in one place of a graph.

    Args:
        program: From `torch.export`.
        name: Sets its values apart from those of another piece.
        outputs: A name for each.

    Attributes:
        shapes: Of the outputs, with 0 for a length that is free.
    """

    def __init__(self, program: Any, name: str, outputs: Sequence[str]) -> None:
        self._prefix = f"{name}."
        graph = _translated(program, outputs).graph
        self._types = {each.name: each.type.tensor_type for each in graph.output}
        self.shapes: dict[str, Shape] = {
            name: [axis.dim_value for axis in kind.shape.dim] for name, kind in self._types.items()
        }
        self._graph = onnx.compose.add_prefix_graph(graph, self._prefix)

    def __call__(self, outputs: Sequence[str], **inputs: Value) -> list[Value]:
        """These outputs. A later call in that place goes on from this one, with more inputs."""
        graph: Graph = next(iter(inputs.values())).graph
        for name, value in inputs.items():
            graph.rename(value, self._prefix + name)
        nodes, needed = leading_to([self._prefix + name for name in outputs], self._graph.node)
        graph.extend(nodes, [each for each in self._graph.initializer if each.name in needed])
        return [Symbol(graph, self._prefix + name, self._types[name].elem_type) for name in outputs]


def _translated(program: Any, outputs: Sequence[str]) -> onnx.ModelProto:
    exported: Any = torch.onnx.export(
        program,
        output_names=outputs,
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
        optimize=False,
        custom_translation_table={} if program.range_constraints else _FIXED_SIZES,
    )
    # The whole optimiser takes ten times as long. Each constant costs a loop time in every turn.
    optimizer.fold_constants(exported.model)
    Sequential(
        common.RemoveUnusedNodesPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.DeduplicateInitializersPass(),
        common.ClearMetadataAndDocStringPass(),
    )(exported.model)
    return exported.model_proto


def _slice(values: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = None) -> Any:
    """In a third of the nodes that the exporter would write, since the bounds are plain numbers."""
    numbers = start or 0, END if end is None else end, dim, step or 1
    bounds: list[Any] = [opset18.Constant(value_ints=[each]) for each in numbers]
    return opset18.Slice(values, *bounds)


_FIXED_SIZES: Any = {torch.ops.aten.slice.Tensor: _slice}
