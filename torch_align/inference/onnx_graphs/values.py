"""Stand-ins for tensors, whose methods write ONNX nodes.

They know no shapes. So code whose sizes follow from its data costs nothing to record, where
`torch.export` takes minutes, and plain arithmetic that was written for tensors runs on them too.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

BOOL, BYTE, FLOAT, LONG = TensorProto.BOOL, TensorProto.UINT8, TensorProto.FLOAT, TensorProto.INT64
END = 2**62
# A `Symbol`, which passes through functions that are annotated for tensors.
type Value = Any


def _unary(operator: str) -> Callable[..., Value]:
    return lambda self: self.apply(operator)


def _binary(operator: str, kind: int | None = None, swap: bool = False) -> Callable[..., Value]:
    def method(self: Value, other: Any) -> Value:
        pair = self, self.like(other)
        return self.graph.node(operator, pair[::-1] if swap else pair, kind or self.kind)

    return method


def _reduction(operator: str) -> Callable[..., Value]:
    return lambda self, axis: self.apply(operator, np.atleast_1d(axis), keepdims=0)


class Symbol:
    """A tensor in a `Graph`, with those of PyTorch's methods that we need. Types never promote."""

    def __init__(self, graph: Any, name: str, kind: int) -> None:
        self.graph, self.name, self.kind = graph, name, kind

    def apply(self, operator: str, *others: Any, kind: int | None = None, **options: Any) -> Any:
        """An ONNX operator's result for this value, and other values or constants."""
        return self.graph.node(operator, (self, *others), kind or self.kind, **options)

    def like(self, other: Any) -> Value:
        """Numbers as a constant of this type."""
        return other if isinstance(other, Symbol) else self.graph.constant(other, self.kind)

    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swap=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swap=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", swap=True)
    __pow__, __mod__, __and__, __or__ = map(_binary, ("Pow", "Mod", "And", "Or"))
    __lt__, __gt__ = _binary("Less", BOOL), _binary("Greater", BOOL)
    __ge__, eq = _binary("GreaterOrEqual", BOOL), _binary("Equal", BOOL)
    minimum = clamp_max = _binary("Min")
    maximum = clamp_min = _binary("Max")
    __neg__, __invert__, __abs__ = map(_unary, ("Neg", "Not", "Abs"))
    cos, sin, exp, log, sqrt = map(_unary, ("Cos", "Sin", "Exp", "Log", "Sqrt"))
    floor, ceil, round, sigmoid = map(_unary, ("Floor", "Ceil", "Round", "Sigmoid"))
    sum, mean, amax = map(_reduction, ("ReduceSum", "ReduceMean", "ReduceMax"))
    # NumPy then leaves its operators with a value to the value.
    __array_ufunc__ = None

    def __bool__(self) -> bool:
        raise TypeError("a value in an ONNX graph is not known until the graph runs")

    def __getitem__(self, index: Any) -> Value:
        """By a mask or indices of the first axis; or by numbers, slices, None and an ellipsis."""
        if isinstance(index, Symbol):
            return self.apply("Compress" if index.kind == BOOL else "Gather", index, axis=0)
        parts = index if isinstance(index, tuple) else (index,)
        if parts[0] is ...:
            parts, axis = parts[1:], 1 - len(parts)
        else:
            axis = 0
        for part in parts:
            if part is None:
                self = self.apply("Unsqueeze", [axis])
            elif isinstance(part, int):
                self = self.apply("Gather", part, axis=axis)
            elif part != slice(None):
                self = self.cut([part.start or 0], [part.stop or END], [axis])
            axis += axis < 0 or not isinstance(part, int)
        return self

    def cut(self, starts: Any, stops: Any, axes: Sequence[int]) -> Value:
        """A slice along several axes. Stops past the end are the end."""
        return self.apply("Slice", starts, stops, axes)

    def lengths(self, *axes: int) -> Value:
        return self.apply("Shape", kind=LONG).apply("Gather", axes)

    def count(self) -> Value:
        return self.lengths(0)[0]

    def to(self, kind: int) -> Value:
        return self.apply("Cast", kind=kind, to=kind)

    def cpu(self) -> Value:
        return self

    def reshape(self, *shape: int) -> Value:
        return self.apply("Reshape", shape)

    def permute(self, *axes: int) -> Value:
        return self.apply("Transpose", perm=axes)

    def where(self, condition: Value, other: Any) -> Value:
        return condition.apply("Where", self, self.like(other), kind=self.kind)

    def clamp(self, low: float, high: float) -> Value:
        return self.apply("Clip", self.like(low), self.like(high))

    def square(self) -> Value:
        return self * self

    def logit(self) -> Value:
        return (self / (1 - self)).log()

    def atan2(self, across: Value) -> Value:
        """To within whole turns."""
        angle = (self / across.where(abs(across) > 0, 1e-30)).apply("Atan")
        return (angle + math.pi).where(across < 0, angle)

    def any(self, axis: int) -> Value:
        return self.to(FLOAT).sum(axis) > 0

    def tril(self, diagonal: int = 0) -> Value:
        return self.to(FLOAT).apply("Trilu", diagonal, upper=0).to(self.kind)

    def indices(self) -> Value:
        """Where a mask of one axis holds."""
        return self.apply("NonZero", kind=LONG)[0]

    def argsort(self, descending: bool = False, stable: bool = True) -> Value:
        inputs = self, self.lengths(0)
        return self.graph.nodes("TopK", inputs, (self.kind, LONG), largest=int(descending))[1]

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any, kwargs: Any = None) -> Any:
        own: Any = {"cat": _cat, "cdist": _cdist}.get(function.__name__)
        return own(*args, **kwargs or {}) if own else NotImplemented


def _cat(parts: Sequence[Value], dim: int = 0) -> Value:
    return parts[0].apply("Concat", *parts[1:], axis=dim)


def _cdist(one: Value, other: Value, p: float, **_: Any) -> Value:
    return (abs(one[:, None] - other[None]) ** p).sum(2) ** (1 / p)
