"""`FaceDetector`'s search in ONNX, step for step. Its cost follows the count of candidates."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from torch_align.inference.onnx_graphs.values import FLOAT, LONG, Value
from torch_align.models.detectors import face_detector as rules
from torch_align.models.detectors.base import DEFAULT_MIN_FACE, is_large
from torch_align.models.detectors.convnet import ConvNet
from torch_align.ops.candidate_rows import (
    corrected,
    crop_maps,
    crop_places,
    extents,
    sizes,
    upright_logits,
    with_logits,
)
from torch_align.ops.candidates import (
    CONTEXT,
    DARK,
    ENOUGH_PIXELS,
    FIRST_CELL,
    LOGIT,
    PROPOSAL_SIZE,
    ROLL,
    STRIDE,
    SURE,
)
from torch_align.ops.convolution import GREY, codes_of, rounded_filters

# The most that the proposer reads: faces up to 4,000 times `min_face`.
_LEVELS = 12
_ALL = 2**31


def find_faces(detector: rules.FaceDetector, planes: Value, min_face: float) -> Value:
    """`FaceDetector.candidates`, as (N, 6) rows, for (1, 3, H, W) floats from 0 to 255."""
    size = planes.lengths(3, 2).to(FLOAT)
    least, longest = size.like(min_face), size.amax(0)
    if min_face == DEFAULT_MIN_FACE:
        least = (longest.clamp_min(3 * rules.SMALLEST_LEVEL) / 3).where(
            longest < rules.THUMBNAIL, least
        )
    levels, bar = _Levels(planes, min_face, least), detector.threshold.logit().item()
    searches = [detector, *getattr(detector, "specialists", ())]
    faces = torch.cat([_search(each, levels, bar) for each in searches])
    if len(searches) > 1:
        faces = best_of(faces, -math.inf, *rules.PART_OF_FACE)
    area = size[0] * size[1]
    chances = (area / (faces[:, 2] * faces[:, 3]) / rules.MANY_PLACES).clamp_min(1)
    huge = (chances > 1).to(FLOAT) * (area / rules.HUGE_PICTURE).clamp_min(1).log()
    is_sure = faces[:, LOGIT] > bar + chances.log() / 2 + huge
    return _without_inverted_twins(faces[is_sure & is_large(_longer_sides(faces), least)])


class _Levels:
    """`FaceDetector.pyramid`, with grey as 0, so that padding and sampling go on in grey.

    Attributes:
        pixels: The (1, 3, h, w) picture and levels. There are always as many.
        sizes: Their (2,) widths and heights.
        exists: For each after the picture, whether the library would have made it.
    """

    def __init__(self, planes: Value, min_face: float, least: Value) -> None:
        size = planes.lengths(3, 2)
        whole = planes.cut([0, 0], (size - size % 2).clamp_min(1), [3, 2]) - GREY
        level, size = whole, whole.lengths(3, 2).to(FLOAT)
        while min_face > 3 * rules.FINEST_FACE:
            level, min_face = _halved(level), min_face / 2
        level = _resized(level, (size * rules.FINEST_FACE / least).round().clamp_min(1))
        brightest = level.amax((0, 1, 2, 3)) + GREY
        gain = DARK / brightest.clamp_min(1)
        both = whole, level
        self.pixels = planes.graph.when(
            brightest < DARK,
            lambda: [((each + GREY) * gain).round().clamp_max(255) - GREY for each in both],
            lambda: both,
        )
        while len(self.pixels) <= _LEVELS:
            self.pixels.append(_halved(self.pixels[-1]))
        self.sizes = [each.lengths(3, 2).to(FLOAT) for each in self.pixels]
        halved = (~(each < 2 * rules.SMALLEST_LEVEL).any(0) for each in self.sizes[1:-1])
        self.exists = [planes.graph.constant(True), *halved]

    def crops(self, faces: Value, places: Any) -> Value:
        """`upright_crops` as (N, 3, side, side), given the (side, side, 3) `crop_places`."""
        side, size = len(places), self.sizes[0]
        widths = [
            own[:1].where(made, 0) for own, made in zip(self.sizes[1:], self.exists, strict=True)
        ]
        steps = sizes(faces) * (CONTEXT / side)
        chosen = (steps * torch.cat(widths) > ENOUGH_PIXELS * size[0]).to(LONG).sum(1)
        maps = crop_maps(faces) * (2 / size) - np.array([[0], [0], [1]])
        grids = places.reshape(-1, 3) @ maps
        rows = [chosen.eq(index).indices() for index in range(len(self.pixels))]
        parts = [
            level.apply("GridSample", grids[own][None])[0]
            for level, own in zip(self.pixels, rows, strict=True)
        ]
        crops = torch.cat(parts, 1).permute(1, 0, 2)[torch.cat(rows).argsort()]
        return crops.round().reshape(-1, 3, side, side)


def _resized(level: Value, size: Value) -> Value:
    shape = torch.cat((level.lengths(0, 1), size.apply("Gather", [1, 0]).to(LONG)))
    return (level.apply("Resize", None, None, shape, mode="linear") + 0.5).floor()


def _halved(level: Value) -> Value:
    return _resized(level, (level.lengths(3, 2).to(FLOAT) / 2).ceil())


def _cells(network: ConvNet, pixels: Value) -> Value:
    """From (B, 3, H, W) to (B, 7, rows, columns), rounded as in the kernel.

    Each map holds the kernel's bytes, less the one for 0. Without that rounding, several times as
    many doubtful faces would be found by only one of the two.
    """
    maps, codes = [pixels], codes_of(network.wiring)
    for (layer, norm, wire), (unit, zero) in zip(network.steps(), codes[1:], strict=True):
        source, (size, stride, padding) = maps[wire.source], wire.window
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [padding] * 4}
        if isinstance(layer, nn.Conv2d):
            fused = fuse_conv_bn_eval(layer, norm)
            sums = _convolved(source, fused, codes[wire.source][0], unit, **window)
            if wire.skip:
                sums = sums + maps[wire.skip] * (unit / codes[wire.skip][0])
            maps.append(sums.clamp(-zero, 255 - zero).round())
        else:
            maps.append(source.apply("MaxPool", **window))
    return _convolved(maps[-1], network[-1], codes[-1][0], 1)


def _convolved(maps: Value, layer: Any, old_unit: float, unit: float, **window: Any) -> Value:
    levels, steps = rounded_filters(layer.weight)
    # A runtime multiplies these out as it loads the file.
    weight = maps.graph.constant(levels.to(torch.int8), shared=True).to(FLOAT) * (
        steps * unit / old_unit
    )
    return maps.apply("Conv", weight, layer.bias * unit, **window)


def _search(detector: rules.FaceDetector, levels: _Levels, last_bar: float) -> Value:
    bars, graph = [*detector.bars.tolist(), last_bar], levels.pixels[0].graph
    found = [
        graph.when(
            exists,
            partial(_propose, detector.networks[0], levels, depth, bars[0]),
            lambda: [graph.constant(np.zeros((0, 6)))],
        )[0]
        for depth, exists in enumerate(levels.exists)
    ]
    faces = best_of(torch.cat(found), -math.inf, *rules.SAME_FACE)
    min_face = rules.FINEST_FACE * levels.sizes[0][0] / levels.sizes[1][0]
    for index, bar in enumerate(bars[1:], 1):
        faces = faces[is_large(rules.GROWTH * _longer_sides(faces), min_face)]
        faces = _look(detector, index, levels, faces)
        if index < len(detector.evidence):
            faces = best_of(faces, bar, *rules.SAME_FACE)
        else:
            faces = best_of(with_logits(faces, upright_logits(faces)), bar, *rules.PART_OF_FACE)
    return faces


def _propose(network: ConvNet, levels: _Levels, depth: int, bar: float) -> list[Value]:
    level, size = levels.pixels[depth + 1], levels.sizes[depth + 1]
    padded = level.apply("Pad", [0] * 6 + [rules.MARGIN] * 2)
    cells = _cells(network, padded)[0].permute(1, 2, 0)
    is_small = (size[0] * size[1] < rules.SMALL_LEVEL).to(FLOAT)
    places = (cells[..., 0] > bar - rules.easing(depth, is_small)).apply("NonZero", kind=LONG)
    places, zoom = places.permute(1, 0), levels.sizes[0] / size
    centres = (places.apply("Gather", [1, 0], axis=1).to(FLOAT) * STRIDE + FIRST_CELL + 0.5) * zoom
    expected = PROPOSAL_SIZE * zoom.mean(0) * [0, 0, 1, 1, 0, 0]
    faces = (centres - 0.5).apply("Pad", [0, 0, 0, 4]) + expected
    return [corrected(faces, cells.apply("GatherND", places), (1, 0, 0))]


def _look(detector: rules.FaceDetector, index: int, levels: _Levels, faces: Value) -> Value:
    network, evidence = detector.networks[index], detector.evidence[index - 1].tolist()

    def verify(given: Value, mirrored: bool = False) -> Value:
        places = crop_places(network.stride)[:, :: -1 if mirrored else 1]

        def batch(number: Value, done: Value) -> list[Value]:
            first = number[None] * rules.BATCH
            part = given.cut(first, first + rules.BATCH, [0])
            cells = _cells(network, levels.crops(part, places))[:, :, 0, 0]
            return [torch.cat((done, corrected(part, cells, evidence)))]

        batches = (given.count() + (rules.BATCH - 1)) / rules.BATCH
        return given.graph.fold(batches, batch, given.like(np.zeros((0, 6))))[0]

    is_sure = upright_logits(faces) > (SURE if index > 1 else math.inf)
    given = faces[~is_sure]
    # Each has its logit from before as a last column.
    seen = torch.cat((verify(given), given[:, LOGIT:]), 1)
    if index > 1 and detector.finds_mirror_images:
        close = seen[is_close := rules.is_close_call(seen[:, LOGIT])]
        mirrored = verify(with_logits(close, close[:, -1]), True)
        averaged = with_logits(close, (close[:, LOGIT] + mirrored[:, LOGIT]) / 2)
        seen = torch.cat((seen[~is_close], torch.cat((averaged, close[:, -1:]), 1)))
    area = levels.sizes[0][0] * levels.sizes[0][1]
    large = seen[seen[:, 2] * seen[:, 3] * rules.FEW_PLACES > area]
    large = best_of(large, rules.HOPELESS, *rules.PART_OF_FACE)
    retried = large[large[:, LOGIT] < SURE][: rules.RETRIED]
    rolls = np.linspace(0, 2 * np.pi, rules.retried_turns(index), endpoint=False)
    turns = np.outer(rolls, np.arange(6) == ROLL)
    turned = (with_logits(retried, retried[:, -1])[:, None] + turns).reshape(-1, 6)
    return torch.cat((faces[is_sure], seen[:, :-1], verify(turned)))


def best_of(faces: Value, bar: float, overlap: float, inside: float) -> Value:
    """As the kernel of that name."""
    faces = faces[faces[:, LOGIT] > bar]
    faces = faces[unsuppressed(extents(faces), faces[:, LOGIT], overlap if inside > 1 else 1)]
    if inside > 1:
        return faces

    def keep_best(_: Value, kept: Value, left: Value) -> Sequence[Value]:
        boxes = extents(left)
        sides = boxes[:, 2:].minimum(boxes[0, 2:]) - boxes[:, :2].maximum(boxes[0, :2])
        shared, areas = _areas(sides.clamp_min(0)), _areas(boxes[:, 2:] - boxes[:, :2])
        most = (overlap * (areas + areas[0] - shared)).minimum(inside * areas.minimum(areas[0]))
        return torch.cat((kept, left[:1])), left[1:][~(shared > most)[1:]]

    start = faces.cut([0], [0], [0]), faces
    return faces.graph.fold(
        faces.count(), keep_best, *start, goes_on=lambda _, left: left.count() > 0
    )[0]


def unsuppressed(boxes: Value, scores: Value, overlap: float) -> Value:
    """Best first, the indices of the (N, 4) boxes with at most this IoU with any that is kept."""
    inputs = scores[None, None], [_ALL], [float(overlap)]
    return boxes[None].apply("NonMaxSuppression", *inputs, kind=LONG)[:, 2]


def _without_inverted_twins(faces: Value) -> Value:
    is_opposed = (faces[:, ROLL, None] - faces[:, ROLL]).cos() < rules.OPPOSED
    is_near = torch.cdist(faces[:, :2], faces[:, :2]) < rules.TWIN_REACH * sizes(faces)[:, 0]
    return faces[~(is_opposed & is_near).tril().any(1) | (faces[:, LOGIT] > SURE)]


def _longer_sides(faces: Value) -> Value:
    return faces[:, 2].maximum(faces[:, 3])


def _areas(sides: Value) -> Value:
    return sides[:, 0] * sides[:, 1]
