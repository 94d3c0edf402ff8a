"""The backward passes of pyramids, sampling and histograms. Their results start at zero."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_align.ops._numba.cascade import inside, row_gradients
from torch_align.ops._numba.compiler import kernel

Array = NDArray[Any]
f32: Any = np.float32


@kernel
def sample(
    pixels: Array,
    levels: Array,
    centres: Array,
    steps: Array,
    pulls: Array,
    of_pixels: Array,
    of_centres: Array,
    of_steps: Array,
) -> None:
    """From (B, S, S, P) gradients and each face's one level. `of_pixels` may be empty."""
    side, count = pulls.shape[1], pulls.shape[3]
    middle, half = f32(side - 1) / f32(2), f32(0.5)
    for face in range(len(pulls)):
        offset, width, height, left, top, factor, stride = levels[face]
        scale, last_x, last_y = f32(1) / f32(factor), f32(width - 1), f32(height - 1)
        dx, dy = steps[face, 0] * scale, steps[face, 1] * scale
        for point in range(count):
            centre_x = (centres[face, point, 0] - f32(left) + half) * scale - half
            centre_y = (centres[face, point, 1] - f32(top) + half) * scale - half
            of_x = of_y = of_dx = of_dy = f32(0)
            for row in range(side):
                for column in range(side):
                    u, v, pull = (
                        f32(column) - middle,
                        f32(row) - middle,
                        pulls[face, row, column, point],
                    )
                    free_x, free_y = centre_x + u * dx - v * dy, centre_y + u * dy + v * dx
                    x = min(free_x, last_x) if free_x > 0 else f32(0)
                    y = min(free_y, last_y) if free_y > 0 else f32(0)
                    ix, iy = np.int32(x), np.int32(y)
                    fx, fy = x - f32(ix), y - f32(iy)
                    a = np.uint64(offset + iy * stride + ix)
                    b, c = a + np.uint64(1), a + np.uint64(stride)
                    d = c + np.uint64(1)
                    high, low = pull - pull * fy, pull * fy
                    upper, lower = pixels[b] - pixels[a], pixels[d] - pixels[c]
                    across = high * upper + low * lower if x == free_x else f32(0)
                    rise = pixels[c] - pixels[a] + fx * (lower - upper)
                    down = pull * rise if y == free_y else f32(0)
                    of_x, of_y = of_x + across, of_y + down
                    of_dx, of_dy = of_dx + u * across + v * down, of_dy + u * down - v * across
                    if len(of_pixels):
                        of_pixels[a] += high - high * fx
                        of_pixels[b] += high * fx
                        of_pixels[c] += low - low * fx
                        of_pixels[d] += low * fx
            of_centres[face, point, 0], of_centres[face, point, 1] = of_x * scale, of_y * scale
            of_steps[face, 0] += of_dx * scale
            of_steps[face, 1] += of_dy * scale


@kernel
def histograms(
    patches: Array,
    pooling: Array,
    bins: Array,
    results: Array,
    scales: Array,
    pulls: Array,
    of_patches: Array,
) -> None:
    """From (B, bins, P) results, their gradients, and the (B, P) scales that normalised them."""
    (cells, inner), count = pooling.shape, scales.shape[1]
    n, strips = inner * count, len(bins) * cells
    left, middle, right = np.uint64(0), np.uint64(count), np.uint64(2 * count)
    along, of_bin = np.empty(count, f32), np.empty(count, f32)
    gx, gy, of_gx, of_gy = np.empty(n, f32), np.empty(n, f32), np.empty(n, f32), np.empty(n, f32)
    # A spare strip stands for the last cell's missing neighbour.
    of_strips = np.empty((strips + 1, n), f32)
    for face in range(len(patches)):
        result, pull, patch, out = results[face], pulls[face], patches[face], of_patches[face]
        along[:], of_strips[:] = 0, 0
        for j in range(len(result)):
            for p in range(count):
                along[p] += pull[j, p] * result[j, p]
        for j in range(len(result)):
            for p in range(count):
                of_bin[p] = f32(0.5) * scales[face, p] * (pull[j, p] / result[j, p] - along[p])
            for column in range(inner):
                weight, strip = pooling[j % cells, column], of_strips[j // cells, column * count :]
                if weight > 0:
                    for p in range(count):
                        strip[p] += weight * of_bin[p]
        for row in range(inner):
            cell, near, far = row_gradients(patch, pooling, row, gx, gy)
            of_gx[:], of_gy[:] = 0, 0
            for k in range(len(bins)):
                a, b, c, d, s = bins[k, 0], bins[k, 1], bins[k, 2], bins[k, 3], k * cells + cell
                for i in range(n):
                    one, other = a * gx[i] + b * gy[i], c * gx[i] + d * gy[i]
                    of_vote = near * of_strips[s, i] + far * of_strips[s + 1, i]
                    of_vote = of_vote if (one > 0) & (other > 0) else f32(0)
                    of_gx[i] += of_vote * (a if one < other else c)
                    of_gy[i] += of_vote * (b if one < other else d)
            # A loop for each, since they overlap.
            for i in range(np.uint64(n)):
                out[row + 1, i + right] += of_gx[i]
            for i in range(np.uint64(n)):
                out[row + 1, i + left] -= of_gx[i]
            for i in range(np.uint64(n)):
                out[row + 2, i + middle] += of_gy[i]
            for i in range(np.uint64(n)):
                out[row, i + middle] -= of_gy[i]


@kernel
def pyramid(levels: Array, luma: Array, pulls: Array, of_images: Array) -> None:
    """From the gradients of the pixels, which are used up, to those of (B, C, H, W) images."""
    for face in range(len(levels)):
        for level in range(levels.shape[1] - 1, 0, -1):
            coarse, fine = levels[face, level], levels[face, level - 1]
            for y in range(2 * coarse[2]):
                source = pulls[coarse[0] + y // 2 * coarse[1] :][: coarse[1]]
                row = pulls[fine[0] + min(y, fine[2] - 1) * fine[1] :][: fine[1]]
                for x in range(len(row) // 2):
                    row[2 * x] += f32(0.25) * source[x]
                    row[2 * x + 1] += f32(0.25) * source[x]
                if len(row) % 2:
                    row[-1] += f32(0.5) * source[-1]
        offset, width, height, left, top, factor = levels[face, 0, :6]
        span = min(width * factor, of_images.shape[3] - left)
        line, last_row = np.empty(width * factor, f32), of_images.shape[2] - top - 1
        for y in range(height):
            source = pulls[offset + y * width :][:width]
            for phase in range(factor):
                for x in range(width):
                    line[x * factor + phase] = source[x]
            for x in range(span, len(line)):
                line[inside(x, span - 1)] += line[x]
            for channel in range(len(luma)):
                weight = luma[channel] / f32(factor * factor)
                for down in range(y * factor, (y + 1) * factor):
                    out = of_images[face, channel, top + inside(down, last_row), left:]
                    for x in range(span):
                        out[x] += weight * line[x]
