"""Numba back ends of the tree stages, and the sums that grow a tree.

Trees amplify the smallest difference, so these repeat dlib's float32 arithmetic in its order, and
the compiler may not rearrange it. Indices from a model's file are clamped.
"""

from typing import Any

import numpy as np

from torch_align.arrays import Array
from torch_align.geometry.similarity import MIN_SPREAD
from torch_align.ops._numba.cascade import f32, prefetch
from torch_align.ops._numba.compiler import exact_kernel

u64 = np.uint64
# Candidate splits whose outcomes share one table of sums.
GROUP = 5


@exact_kernel
def _turn(reference: Array, shape: Array) -> tuple[float, float]:
    """The axis of the similarity from the reference to the shape."""
    if len(shape) == 1:
        return f32(1), f32(0)
    cx = cy = cu = cv = a = b = spread = 0.0
    for i in range(len(shape)):
        cx, cy = cx + reference[i, 0], cy + reference[i, 1]
        cu, cv = cu + shape[i, 0], cv + shape[i, 1]
    cx, cy, cu, cv = cx / len(shape), cy / len(shape), cu / len(shape), cv / len(shape)
    for i in range(len(shape)):
        x, y, u, v = reference[i, 0] - cx, reference[i, 1] - cy, shape[i, 0] - cu, shape[i, 1] - cv
        a, b, spread = a + x * u + y * v, b + x * v - y * u, spread + x * x + y * y
    return f32(a / max(spread, MIN_SPREAD)), f32(b / max(spread, MIN_SPREAD))


@exact_kernel
def _read(
    face: Any, shape: Array, reference: Array, anchors: Array, offsets: Array, partners: Array
) -> Array:
    picture, box, (origin_x, origin_y) = face
    height, width, channels = picture.shape
    left, top, across, down = box[0] - origin_x, box[1] - origin_y, box[2] - box[0], box[3] - box[1]
    a, b = _turn(reference, shape)
    places = np.empty(len(anchors), np.int64)
    for i in range(len(anchors)):
        anchor, dx, dy = min(u64(anchors[i]), u64(len(shape) - 1)), offsets[i, 0], offsets[i, 1]
        u, v = a * dx - b * dy, b * dx + a * dy
        if len(partners):
            partner = min(u64(partners[i]), u64(len(shape) - 1))
            u = dx * (shape[partner, 0] - shape[anchor, 0])
            v = dx * (shape[partner, 1] - shape[anchor, 1])
        x = (u + shape[anchor, 0]) * across + left + 0.5
        y = (v + shape[anchor, 1]) * down + top + 0.5
        inside = 0 <= x < width and 0 <= y < height
        places[i] = (int(y) * width + int(x)) * channels if inside else -1
    # Apart from the arithmetic, so that many reads wait for the memory at once.
    values, flat, step = np.zeros(len(anchors), f32), picture.reshape(-1), u64(channels // 3)
    for i in range(len(places)):
        if places[i] >= 0:
            at = u64(places[i])
            values[i] = (int(flat[at]) + int(flat[at + step]) + int(flat[at + step + step])) // 3
    return values


@exact_kernel
def read_pixels(
    face: Any,
    shapes: Array,
    reference: Array,
    anchors: Array,
    offsets: Array,
    partners: Array,
    out: Array,
) -> None:
    """`Pixels` for the shapes of one face, which is its picture, box and origin."""
    for index in range(len(shapes)):
        out[index] = _read(face, shapes[index], reference, anchors, offsets, partners)


@exact_kernel
def _walk(values: Array, pairs: Array, thresholds: Array) -> Array:
    """Each tree's leaf, counted through the forest. Level by level, so that no step waits."""
    trees, splits = thresholds.shape
    nodes, last = np.zeros(trees, u64), u64(len(values) - 1)
    while nodes[0] < splits:
        for tree in range(trees):
            node = nodes[tree]
            one, other = min(u64(pairs[tree, node, 0]), last), min(u64(pairs[tree, node, 1]), last)
            goes_left = values[one] - values[other] > thresholds[tree, node]
            nodes[tree] = node + node + u64(2) - u64(goes_left)
    for tree in range(trees):
        nodes[tree] += u64(tree * (splits + 1)) - u64(splits)
    return nodes


@exact_kernel
def _add_leaves(chosen: Array, leaves: Array, unit: float, out: Array) -> None:
    """Eight at a time: they come from far away, and several streams hide the wait."""
    whole = len(chosen) - len(chosen) % 8
    for j in range(0, whole, 8):
        p, q, r, s = chosen[j], chosen[j + 1], chosen[j + 2], chosen[j + 3]
        t, u, v, w = chosen[j + 4], chosen[j + 5], chosen[j + 6], chosen[j + 7]
        for i in range(len(out)):
            total = out[i] + unit * f32(leaves[p, i]) + unit * f32(leaves[q, i])
            total = total + unit * f32(leaves[r, i]) + unit * f32(leaves[s, i])
            total = total + unit * f32(leaves[t, i]) + unit * f32(leaves[u, i])
            out[i] = total + unit * f32(leaves[v, i]) + unit * f32(leaves[w, i])
    for j in range(whole, len(chosen)):
        for i in range(len(out)):
            out[i] += unit * f32(leaves[chosen[j], i])


@exact_kernel
def _add_quantised_leaves(chosen: Array, leaves: Array, unit: float, out: Array) -> None:
    """The same for 8-bit leaves, whose sums are exact, and so may be taken as integers."""
    # Whole vectors: what is read past a leaf's end is the next one's, and is dropped.
    flat, width = leaves.reshape(-1), len(out)
    sums = np.zeros(-(-width // 32) * 32, np.int16)
    for j in range(len(chosen)):
        prefetch(leaves, np.int64(chosen[min(j + 24, len(chosen) - 1)]), 0, width)
        start = chosen[j] * u64(width)
        for i in range(min(u64(len(sums)), u64(len(flat)) - start)):
            sums[i] += flat[start + i]
        if j % 256 == 255 or j == len(chosen) - 1:  # 16 bits hold no more.
            for i in range(width):
                out[i] += unit * f32(sums[i])
            sums[:] = 0


@exact_kernel
def run_forests(face: Any, start: Array, reference: Array, stages: Any, count: int) -> Array:
    """One face's shapes after each of the first `count` stages of a `stage_list`."""
    shapes = np.empty((count, len(start), start.shape[1], 2), f32)
    for index in range(count):
        anchors, offsets, partners, pairs, thresholds, leaves, unit = stages[index]
        shapes[index] = shapes[index - 1] if index else start
        for row in range(len(start)):
            shape = shapes[index, row]
            chosen = _walk(
                _read(face, shape, reference, anchors, offsets, partners), pairs, thresholds
            )
            if leaves.itemsize == 1:
                _add_quantised_leaves(chosen, leaves, unit[0], shape.reshape(-1))
            else:
                _add_leaves(chosen, leaves, unit[0], shape.reshape(-1))
    return shapes


@exact_kernel
def locate_face(face: Any, mean_shape: Array, reference: Array, stages: Any, out: Array) -> None:
    """Write one face's points, in its picture's pixels."""
    start, box = mean_shape.reshape(1, len(mean_shape), 2), face[1]
    shape = run_forests(face, start, reference, stages, len(stages))[-1, 0]
    for i in range(len(shape)):
        for axis in range(2):
            out[i, axis] = box[axis] + shape[i, axis] * (box[axis + 2] - box[axis])


@exact_kernel
def _mark_left(
    one: Array, other: Array, threshold: int, nodes: Array, node: int, bit: int, marks: Array
) -> None:
    limit, here, mark = np.int16(threshold), np.uint16(node), np.uint8(bit)
    for i in range(len(marks)):
        goes_left = (np.int16(np.int16(one[i]) - np.int16(other[i])) > limit) & (nodes[i] == here)
        marks[i] |= mark if goes_left else np.uint8(0)


@exact_kernel
def descend(values: Array, nodes: Array, splits: Array) -> None:
    """Move samples a level down. `values` is (P, N), and a split two pixels and a threshold."""
    marks = np.zeros(len(nodes), np.uint8)
    for node in range(len(splits)):
        one, other, threshold = splits[node]
        _mark_left(values[one], values[other], threshold, nodes, node, 1, marks)
    for i in range(len(nodes)):
        nodes[i] = 2 * nodes[i] + 1 - marks[i]


@exact_kernel
def left_sums(values: Array, rows: Array, nodes: Array, candidates: Array) -> Array:
    """For (nodes, K, 3) candidate splits, the (nodes, K, D) sums of the rows that go left.

    A row is added once for a group of candidates, to the entry for their joint outcome.
    """
    count, tried, width = len(candidates), candidates.shape[1], rows.shape[1]
    groups = -(-tried // GROUP)
    outcomes = np.zeros((groups, len(nodes)), np.uint8)
    for node in range(count):
        for k in range(tried):
            one, other, threshold = candidates[node, k]
            marks = outcomes[k // GROUP]
            _mark_left(values[one], values[other], threshold, nodes, node, 1 << k % GROUP, marks)
    table = np.zeros((count, groups, 1 << GROUP, width), f32)
    for i in range(len(nodes)):
        for group in range(groups):
            node, outcome = nodes[i], outcomes[group, i]
            for d in range(width):
                table[node, group, outcome, d] += rows[i, d]
    sums = np.zeros((count, tried, width), f32)
    for node in range(count):
        for k in range(tried):
            for outcome in range(1 << GROUP):
                if outcome >> k % GROUP & 1:
                    for d in range(width):
                        sums[node, k, d] += table[node, k // GROUP, outcome, d]
    return sums


@exact_kernel
def take_steps(rows: Array, nodes: Array, steps: Array, masked: bool) -> None:
    """Take each sample's leaf off its residual, and put it back at the root.

    A row is a residual followed by its weights: one for each coordinate if `masked`.
    """
    width = steps.shape[1]
    for i in range(len(nodes)):
        row, step = rows[i], steps[nodes[i]]
        if masked:
            weights = row[width:].copy()
            for d in range(width):
                row[d] -= weights[d] * step[d]
        else:
            for d in range(width):
                row[d] -= step[d]
        nodes[i] = 0
