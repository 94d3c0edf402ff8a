"""A convolutional network in 8-bit integers, which multiply up to four times as fast as floats."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from torch_align.arrays import Array
from torch_align.ops._numba.compiler import kernel

# The channels and pixels of a block, whose sums stay in registers; and the last layer's channels.
CHANNELS, _PIXELS, OUTPUTS = 32, 8, 8
# The pixel value that is 0 in the input.
GREY = 128

_I8, _I16, _I32, _F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()
_SUMS, _FLOATS = ir.VectorType(_I32, CHANNELS), ir.VectorType(_F32, CHANNELS)


def _has(feature: str) -> bool:
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def weight_type() -> type:
    """Where one instruction sums four products of bytes, 8 bits. Others sum two of 16 bits."""
    return np.int8 if _has("avx512vnni") or _has("avxvnni") else np.int16


def _at(builder: Any, pointer: Any, offset: Any, element: Any, length: int) -> Any:
    vector = ir.VectorType(element, length)
    return builder.bitcast(builder.gep(pointer, [offset]), vector.as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: Any, other: Any = None) -> Any:
    chosen = ir.VectorType(_I32, len(lanes))(list(lanes))
    return builder.shuffle_vector(vector, other or vector, chosen)


def _add_pairs(builder: Any, sums: Any, source: Any, offset: Any, weights: Any) -> Any:
    """Add two inputs times each channel's two weights, in a form that compilers recognise."""
    wide = ir.VectorType(_I32, 2 * CHANNELS)
    # Four bytes are spread over a register as they are loaded, and one shuffle then widens two.
    four = builder.load(_at(builder, source, offset, _I32, 1), align=1)
    spread = builder.bitcast(_shuffle(builder, four, [0] * 8), ir.VectorType(_I8, 32))
    lanes = [lane for first in range(0, 32, 4) for lane in (first, 32, first + 1, 32)]
    two = _shuffle(builder, spread, lanes * (CHANNELS // 8), spread.type(None))
    inputs = builder.bitcast(two, weights.type)
    products = builder.mul(builder.sext(inputs, wide), builder.sext(weights, wide))
    halves = (_shuffle(builder, products, range(i, 2 * CHANNELS, 2)) for i in (0, 1))
    return builder.add(sums, builder.add(*halves))


def _add_fours(builder: Any, sums: Any, source: Any, offset: Any, weights: Any) -> Any:
    """Add four inputs times each channel's four weights."""
    lanes = 16 if _has("avx512vnni") else 8
    register, name = ir.VectorType(_I32, lanes), f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
    kind = ir.FunctionType(register, [register] * 3)
    instruction = cgutils.get_or_insert_function(builder.module, kind, name)
    four = builder.load(_at(builder, source, offset, _I32, 1), align=1)
    inputs, weights = _shuffle(builder, four, [0] * lanes), builder.bitcast(weights, _SUMS)
    parts = []
    for first in range(0, CHANNELS, lanes):
        own, taps = (_shuffle(builder, v, range(first, first + lanes)) for v in (sums, weights))
        parts.append(builder.call(instruction, [own, inputs, taps]))
    while len(parts) > 1:
        a, b, *parts = parts
        parts.append(_shuffle(builder, a, range(2 * a.type.count), b))
    return parts[0]


@intrinsic
def _block(
    typing_context: Any,
    source: Any,
    reads: Any,
    weights: Any,
    affine: Any,
    skip: Any,
    target: Any,
    writes: Any,
    sizes: Any,
) -> Any:
    """A block of outputs, whose pixels are at `reads` in `source`, and `writes` in the others."""
    group, is_last = 32 // weights.dtype.bitwidth, target.dtype == numba.float32
    add, weight = (_add_fours, _I8) if group == 4 else (_add_pairs, _I16)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        index = context.get_value_type(numba.intp)
        source, reads, weights, affine, skip, target, writes = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args[:-1], arguments[:-1], strict=True)
        )
        rows, taps, pitch = cgutils.unpack_tuple(builder, arguments[-1])
        together = _PIXELS if _has("avx512bw") else 2
        totals = [cgutils.alloca_once(builder, _SUMS) for _ in range(together)]
        for first in range(0, _PIXELS, together):
            starts, ends = (
                [builder.load(builder.gep(table, [index(first + i)])) for i in range(together)]
                for table in (reads, writes)
            )
            for total in totals:
                builder.store(_SUMS(None), total)
            with cgutils.for_range(builder, rows) as row, cgutils.for_range(builder, taps) as tap:
                place = builder.add(builder.mul(row.index, taps), tap.index)
                place = builder.mul(place, index(group * CHANNELS))
                own = builder.load(_at(builder, weights, place, weight, group * CHANNELS), align=1)
                step = builder.add(
                    builder.mul(row.index, pitch), builder.mul(tap.index, index(group))
                )
                for total, start in zip(totals, starts, strict=True):
                    offset = builder.add(start, step)
                    builder.store(add(builder, builder.load(total), source, offset, own), total)
            gain, bias, skip_gain = (
                builder.load(_at(builder, affine, index(i * CHANNELS), _F32, CHANNELS), align=4)
                for i in range(3)
            )
            for total, end in zip(totals, ends, strict=True):
                value = builder.sitofp(builder.load(total), _FLOATS)
                value = builder.fadd(builder.fmul(value, gain), bias)
                if is_last:
                    value = _shuffle(builder, value, range(OUTPUTS))
                    builder.store(value, _at(builder, target, end, _F32, OUTPUTS), align=4)
                    continue
                added = builder.load(_at(builder, skip, end, _I8, CHANNELS), align=1)
                added = builder.fmul(builder.uitofp(added, _FLOATS), skip_gain)
                value = builder.fadd(value, added)
                for test, limit in ((">", 0), ("<", 255)):
                    limits = _FLOATS([limit] * CHANNELS)
                    value = builder.select(builder.fcmp_ordered(test, value, limits), value, limits)
                value = builder.trunc(builder.fptosi(value, _SUMS), ir.VectorType(_I8, CHANNELS))
                builder.store(value, _at(builder, target, end, _I8, CHANNELS), align=1)

    return numba.void(source, reads, weights, affine, skip, target, writes, sizes), generate


@kernel
def _filled(count: int, height: int, width: int, channels: int, value: int) -> Array:
    """Bytes that start a cache line. A row of taps may read three values past their end."""
    size = count * height * width * channels
    spare = np.full(size + 67, value, np.uint8)
    first = -np.intp(spare.ctypes.data) % 64
    return spare[first : first + size].reshape(count, height, width, channels)


@kernel
def _convolve(
    source: Array,
    geometry: tuple,
    weights: Array,
    affines: Array,
    skip: Array,
    target: Array,
    border: int,
) -> int:
    """Fill `target` within its border. Returns the count of weights that this took."""
    (size, stride, inset), group = geometry, 4 // weights.itemsize
    count, height, width, depth = source.shape
    _, high, wide, channels = target.shape
    rows, columns = high - 2 * border, wide - 2 * border
    sizes = size, (size * depth + group - 1) // group, width * depth
    length = sizes[0] * sizes[1] * group * CHANNELS
    reads, writes = np.empty(_PIXELS, np.intp), np.empty(_PIXELS, np.intp)
    blocks = (channels + CHANNELS - 1) // CHANNELS
    for block in range(blocks):
        filters, affine = weights[block * length :], affines[block]
        image = y = x = 0
        for first in range(0, count * rows * columns, _PIXELS):
            for i in range(_PIXELS):
                line = image * height + y * stride + inset
                reads[i] = (line * width + x * stride + inset) * depth
                line = image * high + y + border
                writes[i] = (line * wide + x + border) * channels + block * CHANNELS
                if first + i + 1 < count * rows * columns:  # Or else the last is repeated.
                    x += 1
                    if x == columns:
                        x, y = 0, y + 1
                        if y == rows:
                            y, image = 0, image + 1
            _block(source, reads, filters, affine, skip, target, writes, sizes)  # type: ignore[call-arg]
    return blocks * length


@kernel
def _pool(source: Array, geometry: tuple, target: Array, border: int) -> None:
    """Whole rows at a time, which vectorises, though a stride then drops some of the results."""
    (size, stride, inset), depth = geometry, source.shape[3]
    highest = np.empty(max(source.shape[2] - size + 1, 0) * depth, np.uint8)
    for image in range(len(source)):
        for y in range(target.shape[1] - 2 * border):
            highest[:] = 0
            for tap in range(size * size):
                line = source[image, y * stride + inset + tap // size, tap % size :].reshape(-1)
                for i in range(len(highest)):
                    highest[i] = max(highest[i], line[i])
            # Eight channels a word.
            words, pooled = highest.view(np.uint64), target[image, y + border].view(np.uint64)
            for x in range(target.shape[2] - 2 * border):
                for i in range(depth // 8):
                    pooled[x + border, i] = words[(x * stride + inset) * depth // 8 + i]


@kernel
def convolve_pixels(
    pixels: Array, margin: int, layers: Array, weights: Array, affines: Array
) -> Array:
    """(B, H, W, 3) uint8 pixels through the layers that `ops.convolution` has laid out."""
    count, height, width, _ = pixels.shape
    edge, border = layers[0, 3], layers[1:, 3].max()
    maps = [_filled(count, height + margin + 2 * edge, width + margin + 2 * edge, 3, GREY)]
    for image in range(count):
        for y in range(height):
            given, row = pixels[image, y].reshape(-1), maps[0][image, y + edge, edge:].reshape(-1)
            for x in range(3 * width):
                row[x] = given[x]
    for channels, size, stride, pad, read, skip in layers[:-1]:
        source, inset = maps[read], (border if read else edge) - pad
        rows = max((source.shape[1] - 2 * inset - size) // stride + 1, 0)
        columns = max((source.shape[2] - 2 * inset - size) // stride + 1, 0)
        depth, geometry = channels or source.shape[3], (size, stride, inset)
        target = _filled(count, rows + 2 * border, columns + 2 * border, depth, 0)
        if channels:
            added = maps[skip] if skip else target
            used = _convolve(source, geometry, weights, affines, added, target, border)
            weights, affines = weights[used:], affines[channels // CHANNELS :]
        else:
            _pool(source, geometry, target, border)
        maps.append(target)
    _, height, width, _ = maps[-1].shape
    cells = np.empty((count, height - 2 * border, width - 2 * border, OUTPUTS), np.float32)
    _convolve(maps[-1], (1, 1, border), weights, affines, maps[-1], cells, 0)
    return cells
