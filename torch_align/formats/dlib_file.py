"""dlib's shape predictor files (.dat), to and from a `TreeCascade`.

The file is a stream of integers, each a byte for its length and sign and then its bytes, lowest
first. A float is two of them, a mantissa and a binary exponent. A list starts with its length, and
a column of numbers with minus its length and -1. In order: the version, 1; the mean shape; each
stage's trees, which are splits and then leaves; each stage's anchors; each stage's offsets.
"""

import math
import os
from pathlib import Path

import numpy as np
import torch

from torch_align.arrays import Array
from torch_align.files import write_atomically
from torch_align.formats.model_file import ModelFileError
from torch_align.geometry.schemes import MAX_POINTS, guess_scheme
from torch_align.models import Forest, Landmarker, Pixels, Stage, TreeCascade
from torch_align.models.features.pixels import MAX_PIXELS
from torch_align.models.regressors.forest import MAX_DEPTH
from torch_align.ops import decode_dlib_numbers, encode_dlib_numbers

MAX_STAGES = 1000
# In box units. Trained values are under 1, and larger ones could sum to infinity.
_MAX_VALUE = 1000
# `TreeCascade.usual_box` for dlib's frontal detector: the median on 300-W's training faces.
_DLIB_BOX = (-0.52, -0.596, 0.52, 0.444)
# In a record's layout, these stand for any float and any integer. Other values must be matched.
_FLOAT, _INTEGER = np.nan, np.inf


def _column(length: int) -> Array:
    return np.concatenate(([-length, -1], np.full(length, _FLOAT)))


def _tree(splits: int, width: int) -> Array:
    tests = np.tile([_INTEGER, _INTEGER, _FLOAT], splits)
    leaves = np.tile(_column(width), splits + 1)
    return np.concatenate(([splits], tests, [splits + 1], leaves))


class _Reader:
    def __init__(self, data: Array) -> None:
        self.data, self.at = data, 0

    def expect(self, numbers: int) -> None:
        """Before any memory is taken for them: a number is two bytes or more."""
        if 2 * numbers > len(self.data) - self.at:
            raise ValueError("it is cut off, or declares more than it holds")

    def records(self, layout: Array, count: int = 1) -> Array:
        """The (count, K) values of the layout's free places."""
        self.expect(count * len(layout))
        rows, free = np.empty((count, len(layout)), np.float32), ~np.isfinite(layout)
        start, self.at = self.at, decode_dlib_numbers(self.data, self.at, np.isnan(layout), rows)
        if self.at == -1:
            raise ValueError("it is cut off")
        if self.at < 0 or (rows[:, ~free] != layout[~free]).any() or not np.isfinite(rows).all():
            raise ValueError(f"it is damaged after byte {start}")
        return rows.compress(free, 1)

    def size(self, what: str, least: int, most: float, peek: bool = False) -> int:
        start, value = self.at, int(self.records(np.array([_INTEGER])).item())
        if not least <= value <= most:
            raise ValueError(f"it declares {value} {what}")
        self.at = start if peek else self.at
        return value


def read_dlib(path: str | os.PathLike[str]) -> TreeCascade:
    """The shape predictor in a file. It takes memory in proportion to the file's true size."""
    with Path(path).open("rb") as file:
        head = file.read(3)
    try:
        if head[:2] != b"\1\1" or head[2:] not in (b"\x81", b"\x82", b"\x83"):
            packed = head == b"BZh"
            raise ValueError(
                "unpack it first, with bunzip2" if packed else "it does not start as one"
            )
        return _read(_Reader(np.asarray(np.memmap(path, mode="r"))))
    except ValueError as error:
        raise ModelFileError(
            f"{path}: cannot be opened as a dlib shape predictor: {error}"
        ) from None


def _read(reader: _Reader) -> TreeCascade:
    reader.size("as its version", 1, 1)
    width = -reader.size("as its count of coordinates", -2 * MAX_POINTS, -2, peek=True)
    if width % 2:
        raise ValueError(f"its shape has {width} coordinates")
    mean = _bounded(reader.records(_column(width))).view(-1, 2)
    count, forests = reader.size("stages", 1, MAX_STAGES), []
    for _ in range(count):
        trees = reader.size("trees", 1, math.inf)
        splits = reader.size("splits in a tree", 1, 2**MAX_DEPTH - 1, peek=True)
        if splits & (splits + 1):
            raise ValueError(f"a tree of {splits} splits is not full")
        reader.expect(splits * width)
        tests, leaves = np.hsplit(reader.records(_tree(splits, width), trees), [3 * splits])
        forests.append((tests.reshape(trees, splits, 3), _bounded(leaves).view(trees, -1, width)))
    anchors, offsets = [], []
    reader.size("lists of anchors", count, count)
    for _ in range(count):
        anchors.append(reader.records(np.array([_INTEGER]), reader.size("pixels", 2, MAX_PIXELS)))
    reader.size("lists of offsets", count, count)
    for each in anchors:
        length = reader.size("offsets", len(each), len(each))
        offsets.append(_bounded(reader.records(np.array([_FLOAT, _FLOAT]), length)))

    stages = [
        Stage(Pixels(len(each)), Forest(len(tests), tests.shape[1].bit_length(), quantised=False))
        for each, (tests, _) in zip(anchors, forests, strict=True)
    ]
    with torch.device("meta"):  # The file's own arrays take the buffers' places.
        cascade = TreeCascade(guess_scheme(mean.numpy(), "dlib"), stages)
    cascade.mean_shape, cascade.reference = mean, mean.clone()
    cascade.usual_box = torch.tensor(_DLIB_BOX)
    found = zip(cascade.tables, forests, anchors, offsets, strict=True)
    for (pixels, forest), (tests, steps), points, moves in found:
        pixels.anchors, pixels.offsets = _indices(points[:, 0], len(mean)).int(), moves
        forest.pairs = _indices(tests[..., :2], len(points)).short()
        forest.thresholds = torch.from_numpy(tests[..., 2].copy())
        forest.leaves, forest.unit = steps, torch.ones(1)
    return cascade


def _bounded(values: Array) -> torch.Tensor:
    if max(values.max(), -values.min()) > _MAX_VALUE:
        raise ValueError(f"it is damaged: a point moves by over {_MAX_VALUE} boxes")
    return torch.from_numpy(np.ascontiguousarray(values))


def _indices(values: Array, count: int) -> torch.Tensor:
    if values.min() < 0 or values.max() >= count:
        raise ValueError(f"it is damaged: an index is outside 0 to {count - 1}")
    return torch.from_numpy(values.copy())


def write_dlib(path: str | os.PathLike[str], cascade: Landmarker) -> None:
    """Save a file that `dlib.shape_predictor` opens.

    Args:
        path: The file, which is replaced atomically.
        cascade: A `TreeCascade`, such as an aligner's `landmarker`.
    """
    if not isinstance(cascade, TreeCascade):
        raise ValueError("only a tree model can be written for dlib, which has no HOG stages")
    if any(pixels.partners is not None for pixels, _ in cascade.tables):
        raise ValueError("dlib has no pixels between two points, and this model reads such pixels")
    parts = []

    def put(layout: Array, *tensors: torch.Tensor) -> None:
        """A record for each row of the tensors, side by side."""
        rows = np.tile(layout.astype(np.float32), (len(tensors[0]) if tensors else 1, 1))
        if tensors:
            values = torch.cat([t.reshape(len(t), -1).float() for t in tensors], 1)
            rows[:, ~np.isfinite(layout)] = values.numpy(force=True)
        if not np.isfinite(rows).all():
            raise ValueError(f"{path}: not saved, because the model has NaN or infinite values")
        parts.append(encode_dlib_numbers(rows, np.isnan(layout)).tobytes())

    stages, width = cascade.tables, cascade.mean_shape.numel()
    put(np.array([1]))
    put(_column(width), cascade.mean_shape[None])
    put(np.array([len(stages)]))
    for _, forest in stages:
        tests = torch.cat((forest.pairs, forest.thresholds[..., None]), 2)
        put(np.array([forest.trees]))
        put(_tree(tests.shape[1], width), tests, forest.leaves * forest.unit)
    for name, layout in (("anchors", [_INTEGER]), ("offsets", [_FLOAT, _FLOAT])):
        put(np.array([len(stages)]))
        for pixels, _ in stages:
            put(np.array([pixels.count]))
            put(np.array(layout), getattr(pixels, name))
    write_atomically(path, b"".join(parts))
