"""A stack of convolutions in 16-bit integers, which multiply twice as fast as floats."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from torch_align.arrays import Array
from torch_align.ops._numba.compiler import kernel

# The channels and pixels of a block, whose sums stay in registers.
CHANNELS, _PIXELS = 32, 8
# The pixel value that is 0 in the input, and what 1 is in the layers' outputs.
GREY, UNIT = 128, 512

_I16, _I32, _F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()


def _vector(builder: Any, pointer: Any, offset: Any, element: Any, length: int) -> Any:
    return builder.bitcast(
        builder.gep(pointer, [offset]), ir.VectorType(element, length).as_pointer()
    )


def _shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _multiply_pairs(builder: Any, pair: Any, weights: Any) -> Any:
    """A pair of inputs times each channel's pair of weights, which is one instruction on x86."""
    wide = ir.VectorType(_I32, 2 * CHANNELS)
    inputs = builder.bitcast(_shuffle(builder, pair, [0] * CHANNELS), weights.type)
    products = builder.mul(builder.sext(inputs, wide), builder.sext(weights, wide))
    return builder.add(*(_shuffle(builder, products, range(i, 2 * CHANNELS, 2)) for i in (0, 1)))


@intrinsic
def _block(
    typing_context: Any,
    source: Any,
    reads: Any,
    weights: Any,
    affine: Any,
    target: Any,
    writes: Any,
    sizes: Any,
) -> Any:
    """A block of outputs, whose pixels are at `reads` in `source` and `writes` in `target`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        index = context.get_value_type(numba.intp)
        source, reads, weights, affine, target, writes = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args[:-1], arguments[:-1], strict=True)
        )
        rows, pairs, pitch = cgutils.unpack_tuple(builder, arguments[-1])
        sums, floats = ir.VectorType(_I32, CHANNELS), ir.VectorType(_F32, CHANNELS)
        together = _PIXELS if "+avx512bw" in context.codegen().magic_tuple()[2] else 2
        totals = [cgutils.alloca_once(builder, sums) for _ in range(together)]
        for first in range(0, _PIXELS, together):
            starts, ends = (
                [builder.load(builder.gep(table, [index(first + i)])) for i in range(together)]
                for table in (reads, writes)
            )
            for total in totals:
                builder.store(sums(None), total)
            with cgutils.for_range(builder, rows) as row, cgutils.for_range(builder, pairs) as pair:
                tap = builder.add(builder.mul(row.index, pairs), pair.index)
                tap = builder.mul(tap, index(2 * CHANNELS))
                taps = builder.load(_vector(builder, weights, tap, _I16, 2 * CHANNELS), align=2)
                step = builder.add(builder.mul(row.index, pitch), builder.mul(pair.index, index(2)))
                for total, start in zip(totals, starts, strict=True):
                    two = builder.load(
                        _vector(builder, source, builder.add(start, step), _I32, 1), align=2
                    )
                    builder.store(
                        builder.add(builder.load(total), _multiply_pairs(builder, two, taps)), total
                    )
            gain, bias, low, high = (
                builder.load(_vector(builder, affine, index(i * CHANNELS), _F32, CHANNELS), align=4)
                for i in range(4)
            )
            for total, end in zip(totals, ends, strict=True):
                value = builder.fadd(
                    builder.fmul(builder.sitofp(builder.load(total), floats), gain), bias
                )
                value = builder.select(builder.fcmp_ordered(">", value, low), value, low)
                value = builder.select(builder.fcmp_ordered("<", value, high), value, high)
                short = builder.trunc(builder.fptosi(value, sums), ir.VectorType(_I16, CHANNELS))
                builder.store(short, _vector(builder, target, end, _I16, CHANNELS), align=2)

    return numba.void(source, reads, weights, affine, target, writes, sizes), generate


@kernel
def _padded(count: int, height: int, width: int, channels: int) -> Array:
    """Zeros that start a cache line. An odd row of taps reads one value past their end."""
    size = count * height * width * channels
    spare = np.zeros(size + 34, np.int16)
    first = -np.intp(spare.ctypes.data) % 64 // 2
    return spare[first : first + size].reshape(count, height, width, channels)


@kernel
def convolve_pixels(
    pixels: Array, margin: int, layers: Array, weights: Array, affines: Array, outputs: int
) -> Array:
    """(B, H, W, 3) uint8 pixels through the layers that `ops.convolution` has laid out."""
    count, height, width, _ = pixels.shape
    pad = layers[0, 3]
    source = _padded(count, height + margin + 2 * pad, width + margin + 2 * pad, 3)
    for image in range(count):
        for y in range(height):
            given, centred = pixels[image, y].reshape(-1), source[image, y + pad, pad:].reshape(-1)
            for x in range(3 * width):
                centred[x] = np.int16(given[x]) - GREY
    reads, writes = np.empty(_PIXELS, np.intp), np.empty(_PIXELS, np.intp)
    taps = blocks = 0
    for layer in range(len(layers)):
        channels, size, stride, _ = layers[layer]
        _, height, width, depth = source.shape
        rows, columns = max((height - size) // stride + 1, 0), max((width - size) // stride + 1, 0)
        pad = layers[layer + 1, 3] if layer + 1 < len(layers) else 0
        target = _padded(count, rows + 2 * pad, columns + 2 * pad, channels)
        sizes = size, (size * depth + 1) // 2, width * depth
        for block in range(0, channels, CHANNELS):
            filters, affine = weights[taps:], affines[blocks]
            image = y = x = 0
            for first in range(0, count * rows * columns, _PIXELS):
                for i in range(_PIXELS):
                    reads[i] = ((image * height + y * stride) * width + x * stride) * depth
                    line = image * (rows + 2 * pad) + y + pad
                    writes[i] = (line * (columns + 2 * pad) + x + pad) * channels + block
                    if first + i + 1 < count * rows * columns:  # Or else the last is repeated.
                        x += 1
                        if x == columns:
                            x, y = 0, y + 1
                            if y == rows:
                                y, image = 0, image + 1
                _block(source, reads, filters, affine, target, writes, sizes)  # type: ignore[call-arg]
            taps, blocks = taps + 2 * CHANNELS * sizes[0] * sizes[1], blocks + 1
        source = target
    _, rows, columns, channels = source.shape
    cells, wholes = (
        np.empty((count * rows * columns, outputs), np.float32),
        source.reshape(-1, channels),
    )
    for cell in range(len(cells)):
        for channel in range(outputs):
            cells[cell, channel] = wholes[cell, channel] / UNIT
    return cells.reshape(count, rows, columns, outputs)
