"""An ONNX graph as it is being written, with its loops and branches."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count, starmap, zip_longest
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from torch_align.inference.onnx_graphs.values import BOOL, LONG, Symbol, Value

OPSET = 18
type Shape = Sequence[int | str]


class _Scope:
    """The graph itself, a loop's body, or a branch."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.known: dict[tuple[object, ...], Value] = {}


class Graph:
    """Makes `Symbol`s, and collects the nodes that follow from them."""

    def __init__(self) -> None:
        self._scopes, self._numbers = [_Scope()], count()
        self._inputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, kind: int, shape: Shape) -> Value:
        self._inputs.append(_described(value := Symbol(self, name, kind), shape))
        return value

    def constant(self, numbers: Any, kind: int | None = None, shared: bool = False) -> Value:
        """By default of the numbers' own type. A `shared` one is in no loop or branch, but once."""
        scope, array = self._scopes[0 if shared else -1], _array(numbers, kind)
        if (key := (array.dtype, array.shape, array.tobytes())) not in scope.known:
            scope.known[key] = self._new(helper.np_dtype_to_tensor_dtype(array.dtype))
            scope.constants.append(numpy_helper.from_array(array, scope.known[key].name))
        return scope.known[key]

    def extend(self, nodes: list[onnx.NodeProto], constants: list[onnx.TensorProto]) -> None:
        """Add those of these that are not yet here."""
        scope = self._scopes[-1]
        names = {each.output[0] for each in scope.nodes} | {each.name for each in scope.constants}
        scope.nodes += [each for each in nodes if each.output[0] not in names]
        scope.constants += [each for each in constants if each.name not in names]

    def rename(self, value: Value, name: str) -> Value:
        self.extend([helper.make_node("Identity", [value.name], [name])], [])
        return Symbol(self, name, value.kind)

    def node(self, operator: str, inputs: Iterable[Any], kind: int, **options: Any) -> Value:
        return self.nodes(operator, inputs, [kind], **options)[0]

    def nodes(
        self, operator: str, inputs: Iterable[Any], kinds: Iterable[int], **options: Any
    ) -> list[Value]:
        """An operator's results. An input is a value, numbers, or None if it is left out."""
        names = [
            "" if each is None else (each if isinstance(each, Symbol) else self.constant(each)).name
            for each in inputs
        ]
        outputs = [*map(self._new, kinds)]
        node = helper.make_node(operator, names, [each.name for each in outputs], **options)
        self._scopes[-1].nodes.append(node)
        return outputs

    def when(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        """The results of one of two functions. What a branch merely passes on is copied."""
        (one, kinds), (other, _) = self._subgraph(then), self._subgraph(otherwise)
        return self.nodes("If", [condition], kinds, then_branch=one, else_branch=other)

    def fold(
        self,
        times: Value,
        step: Callable[..., Sequence[Value]],
        *start: Value,
        goes_on: Callable[..., Value] | None = None,
    ) -> list[Value]:
        """What `step(index, *state)` makes of a state, in so many turns or while it `goes_on`."""
        index, held, *state = map(self._new, (LONG, BOOL, *(each.kind for each in start)))

        def turn() -> list[Value]:
            after = step(index, *state)
            return [goes_on(*after) if goes_on else held, *after]

        body, kinds = self._subgraph(turn)
        body.input.extend((_described(index, []), _described(held, []), *map(_described, state)))
        inputs = times, goes_on(*start) if goes_on else None, *start
        return self.nodes("Loop", inputs, kinds[1:], body=body)

    def stack(
        self, times: Value, one: Callable[[Value], Sequence[Value]], shapes: Sequence[Shape]
    ) -> list[Value]:
        """The results of `one(index)` for each index, which have these shapes, stacked."""
        index, held = self._new(LONG), self._new(BOOL)
        body, kinds = self._subgraph(lambda: [held, *one(index)], [[], *shapes])
        body.input.extend((_described(index, []), _described(held, [])))
        return self.nodes("Loop", (times, None), kinds[1:], body=body)

    def model(self, **outputs: tuple[Value, Shape]) -> onnx.ModelProto:
        """The finished file's content, with these named outputs."""
        described = [
            _described(self.rename(v, name), shape) for name, (v, shape) in outputs.items()
        ]
        graph = _pruned(self._scopes[0], self._inputs, described)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model_gen_version(
            graph, opset_imports=opsets, producer_name="torch_align"
        )

    def _new(self, kind: int) -> Value:
        return Symbol(self, f"v{next(self._numbers)}", kind)

    def _subgraph(
        self, write: Callable[[], Sequence[Value]], shapes: Sequence[Shape] | None = None
    ) -> tuple[onnx.GraphProto, list[int]]:
        self._scopes.append(_Scope())
        # ONNX wants each output made inside.
        results = [each.apply("Identity") for each in write()]
        outputs = [*starmap(_described, zip_longest(results, shapes or ()))]
        return _pruned(self._scopes.pop(), [], outputs), [each.kind for each in results]


def _array(numbers: Any, kind: int | None) -> Any:
    array = np.asarray(numbers, None if kind is None else helper.tensor_dtype_to_np_dtype(kind))
    if array.dtype == np.float64:
        return array.astype(np.float32)
    # Windows' plain integers have 32 bits before NumPy 2.
    return array.astype(np.int64) if array.dtype == np.int32 else array


def _described(value: Value, shape: Shape | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, value.kind, shape)


def leading_to(
    names: Iterable[str], nodes: Sequence[onnx.NodeProto]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes on which the named values depend, in order, and all the names that those read."""
    needed, kept = set(names), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(node.input)
            for inner in (each.g for each in node.attribute if each.HasField("g")):
                needed |= leading_to((each.name for each in inner.output), inner.node)[1]
    return kept[::-1], needed - {""}


def _pruned(
    scope: _Scope, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
) -> onnx.GraphProto:
    nodes, needed = leading_to((each.name for each in outputs), scope.nodes)
    constants = [each for each in scope.constants if each.name in needed]
    return helper.make_graph(nodes, "graph", inputs, outputs, constants)
