"""Numba back ends of the operators, for float32 on the CPU.

The PyTorch definitions beside this file are the specification; property tests hold the two equal.
They share one file because Numba's cache does not notice a change in a callee's file.
Inner loops run over flat slices from index 0, which is the form that LLVM vectorises.
"""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numba.typed import List
from numpy.typing import NDArray

from torch_align.geometry.similarity import MIN_SPREAD
from torch_align.ops._numba.compiler import exact_kernel, kernel

Array = NDArray[Any]
f32: Any = np.float32

# A face's finest level is at most this many halvings down: 20,000 pixels across, for face68.
MAX_POWER = 7
# How far ahead pictures are prefetched, and the pixels in a row that needs no such help.
_ROWS_AHEAD, _LONG_ROW = 6, 1000


@intrinsic
def _prefetch_address(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    return numba.void(address), generate


@kernel
def prefetch(table: Array, row: int, first: int, stop: int) -> None:
    """Start fetching part of a row. The processor's own guessing starts anew with every row."""
    start = table.ctypes.data + min(row, len(table) - 1) * table.strides[0]
    for offset in range(first * table.itemsize, stop * table.itemsize + 63, 64):
        _prefetch_address(np.uint64(start + offset))  # type: ignore[call-arg]


@kernel
def _grey(row: Array, luma: Array, out: Array) -> None:
    if len(luma) == 1:
        white = luma[0]
        for x in range(len(out)):
            out[x] = white * f32(row[x])
    else:
        red, green, blue = luma[0], luma[1], luma[2]
        for x in range(len(out)):
            out[x] = (
                red * f32(row[3 * x]) + green * f32(row[3 * x + 1]) + blue * f32(row[3 * x + 2])
            )


@kernel
def inside(place: int, last: int) -> int:
    """The pixel that stands in for one past the edge, as in `images.windows`."""
    while place > last:
        bit = 1
        while 2 * bit <= place ^ last:
            bit *= 2
        place -= bit
    return place


@kernel
def _mean_blocks(
    rows: Array, luma: Array, left: int, top: int, right: int, bottom: int, factor: int, out: Array
) -> None:
    """(H, W) block means. Rows are summed first, which reads them at the memory's speed."""
    channels, span, width = len(luma), right - left, out.shape[1]
    # Bytes are summed in 16 bits, and floats as they are.
    sums = np.empty(span * channels, (rows[0, :0] + np.empty(0, np.uint16)).dtype)
    weights, last = luma / f32(factor), bottom - top - 1

    def row(line: int) -> Array:
        return rows[top + inside(line, last), left * channels :]

    # Holds a grey line, and then each of its halvings after the one before.
    lines = np.empty(2 * width * factor, f32)
    for y in range(len(out)):
        sums[:] = 0
        for line in range(y * factor, (y + 1) * factor, 2 if factor < 8 else 8):
            a, b = row(line), row(line + 1)
            if factor < 8:
                for ahead in range(line + _ROWS_AHEAD, line + _ROWS_AHEAD + 2 * (span < _LONG_ROW)):
                    prefetch(rows, top + ahead, left * channels, right * channels)
                for i in range(len(sums)):
                    sums[i] += a[i] + b[i]
            else:
                c, d, e = row(line + 2), row(line + 3), row(line + 4)
                f, g, h = row(line + 5), row(line + 6), row(line + 7)
                for i in range(len(sums)):
                    sums[i] += a[i] + b[i] + c[i] + d[i] + e[i] + f[i] + g[i] + h[i]
        _grey(sums, weights, lines[:span])
        for x in range(span, width * factor):
            lines[x] = lines[inside(x, span - 1)]
        start, length = 0, width * factor
        while length > width:
            wide, start, length = lines[start : start + length], start + length, length // 2
            _halve(wide, wide, out[y] if length == width else lines[start : start + length])


@kernel
def _halve(upper: Array, lower: Array, out: Array) -> None:
    for x in range(len(upper) // 2):
        out[x] = f32(0.25) * (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1])
    if len(upper) % 2:
        out[-1] = f32(0.5) * (upper[-1] + lower[-1])


@exact_kernel
def lay_out(box: Array, width: int, height: int, cover: Any, first: int, levels: Array) -> Any:
    """Write a face's (K, 7) levels, from offset `first`. Return its region and the next offset."""
    (margin, finest), x0, y0, x1, y1 = cover, box[0], box[1], box[2], box[3]
    size = math.sqrt((x1 - x0) * (y1 - y0))
    factor = 1 << min(max(0, round(math.log2(size * finest))), MAX_POWER)
    block = factor << (len(levels) - 1)
    reach_x, reach_y = (
        max(x1 - x0, size) / 2 + margin * size,
        max(y1 - y0, size) / 2 + margin * size,
    )
    x, y = (x0 + x1) / 2, (y0 + y1) / 2
    left = max(math.floor((x - reach_x) / block) * block, 0)
    top = max(math.floor((y - reach_y) / block) * block, 0)
    right = min(math.ceil((x + reach_x) / block) * block, width)
    bottom = min(math.ceil((y + reach_y) / block) * block, height)
    for level in levels:
        across, down = -((left - right) // factor), -((top - bottom) // factor)
        level[:] = first, across, down, left, top, factor, across
        first, factor = first + across * down, factor * 2
    return (left, top, right, bottom), first


@kernel
def fill_pyramid(source: Any, levels: Array, out: Array) -> None:
    """Write one face's levels from (H, W, C) pixels, their channels' weights and a region."""
    picture, weights, (left, top, right, bottom) = source
    rows, luma = picture.reshape(len(picture), -1), np.array(weights, f32)[: picture.shape[2]]
    offset, width, height, factor = levels[0, 0], levels[0, 1], levels[0, 2], levels[0, 5]
    finest = out[offset : offset + height * width].reshape(height, width)
    if factor == 1:
        for y in range(height):
            prefetch(rows, top + y + _ROWS_AHEAD, left * len(luma), right * len(luma))
            _grey(rows[top + y, left * len(luma) :], luma, finest[y])
    else:
        _mean_blocks(rows, luma, left, top, right, bottom, factor, finest)
    for level in range(1, len(levels)):
        finer, wide, high = offset, width, height
        offset, width, height = levels[level, 0], levels[level, 1], levels[level, 2]
        for y in range(height):
            upper, lower = finer + 2 * y * wide, finer + min(2 * y + 1, high - 1) * wide
            line = out[offset + y * width : offset + (y + 1) * width]
            _halve(out[upper : upper + wide], out[lower : lower + wide], line)


@kernel
def _clamp(value: float, high: float) -> float:
    value = value if value > 0 else f32(0)
    return value if value < high else high


@kernel
def _sample(pixels: Array, levels: Array, centres: Array, dx: float, dy: float, side: int) -> Array:
    """Bilinear patches, laid out (row, column, point)."""
    level = 0
    while level + 1 < len(levels) and dx * dx + dy * dy >= 2 * levels[level, 5] ** 2:
        level += 1
    image, width, height = pixels[levels[level, 0] :], levels[level, 1], levels[level, 2]
    scale = f32(1) / f32(levels[level, 5])
    dx, dy = dx * scale, dy * scale
    count, middle = len(centres), f32(side - 1) / f32(2)
    n = side * count

    xs, ys = np.empty(n, f32), np.empty(n, f32)
    for point in range(count):
        x = (centres[point, 0] - f32(levels[level, 3]) + f32(0.5)) * scale - f32(0.5)
        y = (centres[point, 1] - f32(levels[level, 4]) + f32(0.5)) * scale - f32(0.5)
        for column in range(side):
            xs[column * count + point] = x + (f32(column) - middle) * dx
            ys[column * count + point] = y + (f32(column) - middle) * dy

    # Every level is followed by at least a row and a pixel, which its edge reads with no weight.
    below = image[levels[level, 6] :]
    last_x, last_y, stride = f32(width - 1), f32(height - 1), np.int32(levels[level, 6])
    index, fx, fy = np.empty(n, np.uint32), np.empty(n, f32), np.empty(n, f32)
    upper, lower = np.empty(2 * n, f32), np.empty(2 * n, f32)
    patches = np.empty((side, n), f32)
    for row in range(side):
        shift_x, shift_y = (middle - f32(row)) * dy, (f32(row) - middle) * dx
        for i in range(n):
            x, y = _clamp(xs[i] + shift_x, last_x), _clamp(ys[i] + shift_y, last_y)
            ix, iy = np.int32(x), np.int32(y)
            index[i], fx[i], fy[i] = iy * stride + ix, x - f32(ix), y - f32(iy)
        # Apart from the arithmetic, so that each pair of neighbours becomes one load.
        for i in range(n):
            here = np.uint64(index[i])
            upper[2 * i], upper[2 * i + 1] = image[here], image[here + np.uint64(1)]
            lower[2 * i], lower[2 * i + 1] = below[here], below[here + np.uint64(1)]
        out = patches[row]
        for i in range(n):
            high = upper[2 * i] + fx[i] * (upper[2 * i + 1] - upper[2 * i])
            low = lower[2 * i] + fx[i] * (lower[2 * i + 1] - lower[2 * i])
            out[i] = high + fy[i] * (low - high)
    return patches


@kernel
def sample(pixels: Array, levels: Array, centres: Array, steps: Array, out: Array) -> None:
    """Write each face's (side, side * P) patches."""
    for face in range(len(out)):
        dx, dy = steps[face, 0], steps[face, 1]
        patches = _sample(pixels, levels[face], centres[face], dx, dy, out.shape[1])
        for row in range(len(patches)):
            for i in range(patches.shape[1]):
                out[face, row, i] = patches[row, i]


@kernel
def describe_patches(
    patches: Array, pooling: Array, bins: Array, floor: float, out: Array, scales: Array
) -> None:
    """Write the histograms of each face's patches, and the scales that normalised them."""
    for face in range(len(out)):
        scale = _histograms(patches[face], pooling, bins, f32(floor), out[face])
        for point in range(len(scale)):
            scales[face, point] = scale[point]


@kernel
def row_gradients(patches: Array, pooling: Array, row: int, gx: Array, gy: Array) -> Any:
    """Write an inner row's gradients. Return its first cell, and its weights there and next."""
    count = np.uint64(len(gx) // pooling.shape[1])
    for i in range(np.uint64(len(gx))):
        gx[i] = patches[row + 1, i + count + count] - patches[row + 1, i]
        gy[i] = patches[row + 2, i + count] - patches[row, i + count]
    cell = 0
    while pooling[cell, row] == 0:
        cell += 1
    return cell, pooling[cell, row], pooling[cell + 1, row] if cell + 1 < len(pooling) else f32(0)


@kernel
def _histograms(patches: Array, pooling: Array, bins: Array, floor: float, out: Array) -> Array:
    """Write histograms, laid out (orientation, cell row, cell column, point). Return the scales."""
    cells, inner = pooling.shape
    count = patches.shape[1] // (inner + 2)
    n, strips = inner * count, len(bins) * cells

    gx, gy = np.empty(n, f32), np.empty(n, f32)
    # A spare strip takes the votes of the last cell's missing neighbour.
    pooled = np.zeros((strips + 1, n), f32)
    for row in range(inner):
        cell, near, far = row_gradients(patches, pooling, row, gx, gy)
        for k in range(len(bins)):
            a, b, c, d, s = bins[k, 0], bins[k, 1], bins[k, 2], bins[k, 3], k * cells + cell
            for i in range(n):
                one, other = a * gx[i] + b * gy[i], c * gx[i] + d * gy[i]
                vote = one if one < other else other
                vote = vote if vote > 0 else f32(0)
                pooled[s, i] += near * vote
                pooled[s + 1, i] += far * vote

    histograms = out[: strips * cells * count].reshape(strips, cells, count)
    values = out[: histograms.size]
    values[:] = floor
    for cell in range(cells):
        for column in range(inner):
            weight = pooling[cell, column]
            if weight > 0:
                start = np.uint64(column * count)
                for s in range(strips):
                    for p in range(count):
                        histograms[s, cell, p] += weight * pooled[s, start + np.uint64(p)]
    table = values.reshape(strips * cells, count)
    scale = np.zeros(count, f32)
    for j in range(len(table)):
        for p in range(count):
            scale[p] += table[j, p]
    for p in range(count):
        scale[p] = f32(1) / scale[p]
    for j in range(len(table)):
        for p in range(count):
            table[j, p] *= scale[p]
    for i in range(len(values)):
        values[i] = np.sqrt(values[i])
    return scale


@kernel
def _project(shape: Array, reference: Array, gain: float, out: Array) -> tuple[float, float]:
    """Write the shape's offset from the reference, through the FPT. Return the way back's axis."""
    count = len(shape)
    cx, cy = shape[:, 0].astype(np.float64).mean(), shape[:, 1].astype(np.float64).mean()
    ru, rv = reference[:, 0].mean(), reference[:, 1].mean()
    a = b = spread = 0.0
    for i in range(count):
        x, y, u, v = shape[i, 0] - cx, shape[i, 1] - cy, reference[i, 0] - ru, reference[i, 1] - rv
        a, b, spread = a + x * u + y * v, b + x * v - y * u, spread + x * x + y * y
    a, b = a / max(spread, MIN_SPREAD), b / max(spread, MIN_SPREAD)
    for i in range(count):
        x, y = shape[i, 0] - cx, shape[i, 1] - cy
        out[2 * i] = gain * (a * x - b * y + ru - reference[i, 0])
        out[2 * i + 1] = gain * (b * x + a * y + rv - reference[i, 1])
    square = max(a * a + b * b, MIN_SPREAD)
    return f32(a / square), f32(-b / square)


@kernel
def _describe(
    pixels: Array, levels: Array, shape: Array, reference: Array, hog: Any, out: Array
) -> tuple[float, float]:
    anchors, pooling, bins, offsets, step, floor, gain = hog
    a, b = _project(shape, reference, gain, out[len(out) - shape.size :])
    side = pooling.shape[1] + 2
    centres = np.empty((len(anchors), 2), f32)
    for i in range(len(anchors)):
        centres[i, 0] = shape[anchors[i], 0] + a * offsets[i, 0] - b * offsets[i, 1]
        centres[i, 1] = shape[anchors[i], 1] + b * offsets[i, 0] + a * offsets[i, 1]
    patches = _sample(pixels, levels, centres, a * f32(step), b * f32(step), side)
    _histograms(patches, pooling, bins, f32(floor), out)
    return a, b


@kernel
def describe(
    pixels: Array, levels: Array, shapes: Array, reference: Array, hog: Any, out: Array
) -> None:
    """Write each face's feature vector: its HOG, then its shape in the reference frame."""
    for face in range(len(shapes)):
        _describe(pixels, levels[face], shapes[face], reference, hog, out[face])


@kernel
def _dense(weight: Array, x: Array) -> Array:
    """Four rows at a time: the weights come from far away, and several streams hide the wait."""
    last = len(weight) - 1
    out = np.empty(last + 4, f32)
    for j in range(0, len(weight), 4):
        p, q = weight[j], weight[min(j + 1, last)]
        r, s = weight[min(j + 2, last)], weight[min(j + 3, last)]
        a = b = c = d = f32(0)
        for i in range(len(x)):
            a, b, c, d = a + p[i] * x[i], b + q[i] * x[i], c + r[i] * x[i], d + s[i] * x[i]
        out[j], out[j + 1], out[j + 2], out[j + 3] = a, b, c, d
    return out[: last + 1]


@kernel
def _add_rows(scales: Array, rows: Array, matrix: Array, out: Array) -> None:
    """Add the named rows of a matrix, each times its scale."""
    whole = len(scales) - len(scales) % 4
    for j in range(0, whole, 4):
        for ahead in rows[j + 8 : min(j + 12, whole)] if len(out) > 64 else rows[:0]:
            prefetch(matrix, np.int64(ahead), 0, len(out))
        p, q, r, s = rows[j], rows[j + 1], rows[j + 2], rows[j + 3]
        a, b, c, d = scales[j], scales[j + 1], scales[j + 2], scales[j + 3]
        for i in range(len(out)):
            out[i] += a * matrix[p, i] + b * matrix[q, i] + c * matrix[r, i] + d * matrix[s, i]
    for j in range(whole, len(scales)):
        p, a = rows[j], scales[j]
        for i in range(len(out)):
            out[i] += a * matrix[p, i]


@kernel
def _add_products(w: Array, x: Array, scratch: Array, out: Array) -> None:
    """Add `w * x`, wrapped to the length of `out`. The scratch, a multiple, keeps loops long."""
    n, whole = np.uint64(len(scratch)), len(w) - len(w) % (2 * len(scratch))
    scratch[:] = 0
    for start in range(0, whole, 2 * len(scratch)):
        j = np.uint64(start)
        for i in range(n):
            scratch[i] += w[j + i] * x[j + i] + w[j + n + i] * x[j + n + i]
    for start in range(whole, len(w), len(scratch)):
        j = np.uint64(start)
        for i in range(np.uint64(min(len(scratch), len(w) - start))):
            scratch[i] += w[j + i] * x[j + i]
    for start in range(0, len(scratch), len(out)):
        j = np.uint64(start)
        for i in range(np.uint64(len(out))):
            out[i] += scratch[j + i]


@kernel
def _convolve(weight: Array, bias: Array, cells: int, side: int, x: Array, kept: int) -> Array:
    """A `CellConvolution` of (channel, row, column, point) values. The last `kept` pass through."""
    channels, taps, own = weight.shape
    count, span = bias.shape[1], cells - side + 1
    length = channels * span * span * count
    out = np.empty(length + kept, f32)
    window, every_tap = np.empty((taps, count), f32), np.arange(taps).astype(np.uint32)
    scratch = np.empty(count * max(1, 128 // count), f32)
    for place in range(span * span):
        if span == 1:
            window = x[: taps * count].reshape(taps, count)
        else:
            for tap in range(taps):
                row = tap // side**2 * cells + place // span + tap // side % side
                source = x[(row * cells + place % span + tap % side) * count :]
                for p in range(count):
                    window[tap, p] = source[p]
        for channel in range(channels):
            sums = out[(channel * span * span + place) * count :][:count]
            for p in range(count):
                sums[p] = bias[channel, p]
            if own == 1:
                _add_rows(weight[channel].reshape(taps), every_tap, window, sums)
            else:
                _add_products(weight[channel].reshape(-1), window.reshape(-1), scratch, sums)
    _rectify(out[:length])
    for i in range(kept):
        out[length + i] = x[len(x) - kept + i]
    return out


@kernel
def _rectify(values: Array) -> None:
    for i in range(len(values)):
        values[i] = f32(0) if values[i] < 0 else values[i]


@kernel
def _hidden(weight: Array, bias: Array, x: Array) -> Array:
    """A `Hidden` layer. Most inputs come from a ReLU and are zero, and their rows are not read."""
    rows, scales, count = np.empty(len(x), np.uint32), np.empty(len(x), f32), 0
    for i in range(len(x)):
        rows[count], scales[count] = i, x[i]
        count += x[i] != 0
    out = bias.copy()
    _add_rows(scales[:count], rows, weight, out)
    _rectify(out)
    return out


@kernel
def _embed(network: Any, features: Array, offsets: int) -> Array:
    """`Network.embed`. Layers without weights are padding."""
    gain, shift, offset_gain, convolutions, hidden = network
    texture, shape = features[: len(features) - offsets], features[len(features) - offsets :]
    for i in range(len(texture)):
        texture[i] = texture[i] * f32(gain) + f32(shift)
    for i in range(offsets):
        shape[i] *= f32(offset_gain)
    for weight, bias, cells, side in convolutions:
        if weight.size:
            features = _convolve(weight, bias, cells, side, features, offsets)
    for matrix, vector in hidden:
        if matrix.size:
            features = _hidden(matrix, vector, features)
    return features


@kernel
def _regress(pixels: Array, levels: Array, shape: Array, reference: Array, stage: Any) -> Any:
    """A stage's output, from HOG, a network's layers if any, and R; and the way back's axis."""
    hog, network, (weight, basis, bias) = stage
    anchors, pooling, bins = hog[:3]
    features = np.empty(len(anchors) * len(pooling) ** 2 * len(bins) + reference.size, f32)
    axis = _describe(pixels, levels, shape, reference, hog, features)
    output = _dense(weight, _embed(network, features, reference.size))
    if basis.size:
        output = _dense(basis, output)
    for i in range(len(output)):
        output[i] += bias[i]
    return output, axis


@kernel
def run_stages(
    pixels: Array, levels: Array, start: Array, reference: Array, stages: Any, count: int
) -> Array:
    """The shapes after each of the first `count` stages of a `stage_list`."""
    shapes = np.empty((count, len(start), start.shape[1], 2), f32)
    for index in range(count):
        for face in range(len(start)):
            shape, moved = shapes[index - 1, face] if index else start[face], shapes[index, face]
            step, (a, b) = _regress(pixels, levels[face], shape, reference, stages[index])
            for i in range(len(shape)):
                moved[i, 0] = shape[i, 0] + a * step[2 * i] - b * step[2 * i + 1]
                moved[i, 1] = shape[i, 1] + b * step[2 * i] + a * step[2 * i + 1]
    return shapes


@kernel
def judge_shapes(
    pixels: Array, levels: Array, shapes: Array, reference: Array, stages: Any, out: Array
) -> None:
    """Write the outputs of a judge, whose `stage_list` has one stage."""
    for face in range(len(out)):
        output, _ = _regress(pixels, levels[face], shapes[face], reference, stages[0])
        for i in range(out.shape[1]):
            out[face, i] = output[i]


# Numba checks every array of a tuple on each call, and none of its own list's. The list's Python
# methods are compiled anew in each process; these two are cached.
@kernel
def stage_list(first: Any) -> Any:
    stages = List()
    stages.append(first)
    return stages


@kernel
def append_stage(stages: Any, stage: Any) -> None:
    stages.append(stage)


@kernel
def locate_face(
    source: Any, levels: Array, length: int, arrays: Any, stages: Any, judge: Any
) -> Array:
    """Write one face's points and a judge's outputs, in one call. Return its pyramid's pixels.

    `arrays` is the box, the start in its units, the two reference faces, and the (1, L, 2) points
    and (1 or 0, K) outputs to fill. The lists stand alone: in a tuple, each call would be slow.
    """
    box, mean_shape, reference, judges_reference, points, logits = arrays
    pixels = np.empty(length + levels[-1, 1] + 1, f32)
    pixels[length:] = 0
    fill_pyramid(source, levels, pixels)
    size = np.sqrt((box[2] - box[0]) * (box[3] - box[1]))
    for i in range(len(mean_shape)):
        for axis in range(2):
            points[0, i, axis] = mean_shape[i, axis] * size + (box[axis] + box[axis + 2]) / f32(2)
    tables = levels.reshape(1, len(levels), -1)
    shapes = run_stages(pixels, tables, points, reference, stages, len(stages))
    for i in range(len(mean_shape)):
        points[0, i, 0], points[0, i, 1] = shapes[-1, 0, i, 0], shapes[-1, 0, i, 1]
    judge_shapes(pixels, tables, points, judges_reference, judge, logits)
    return pixels
