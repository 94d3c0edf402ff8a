"""A detector's training pictures in memory, with their faces and the places that mislead it."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torchvision.ops import box_iou

from torch_align.arrays import Array
from torch_align.data.scenes import Scene, Source
from torch_align.geometry.boxes import box_size, extent
from torch_align.geometry.head import head_of
from torch_align.images.picture import Picture
from torch_align.inference.aligner import Aligner
from torch_align.inference.loader import load
from torch_align.models.judge import scores_and_confidence
from torch_align.ops.candidates import halve, sizes

# A face's last column: how far its box and roll are trusted. A place that only may be a face has 0.
TRUST = 5
_GUESSED = 0.3
# Pictures are shrunk until their median face has this size, but by no more than this.
_KEPT_SIZE, _MIN_SCALE = 36.0, 0.45
# Faces under the first size are not shown, and those under the second are shown less often.
_SMALLEST, _FULL_SIZE = 13.0, 30.0
_CACHE_BYTES = 10 << 30
_DOODLE_SHARE = 0.04


class Gallery:
    """Every picture of the sources, shrunk, as a pyramid.

    Attributes:
        faces: (F, 6) centre, upright sides, roll and trust, picture by picture.
        owners: (F,) each one's picture.
        starts: (P + 1,) where each picture's faces start.
        complete: (P,) whether what is not a face is background.
        face_odds, picture_odds: (F,) and (P,) cumulative chances of being drawn.
    """

    def __init__(self, sources: Sequence[Source], validation: float) -> None:
        self._levels: list[list[Array] | tuple[Path, float]] = []
        self._bytes = 0
        faces, complete, face_weights, picture_weights = [], [], [], []
        for source in sources:
            labeller = load(source.labeller, detector=lambda _: None) if source.labeller else None
            scenes = source.scenes("train", validation)
            added = [self._add(scene, labeller) for scene in scenes]
            if not added:
                continue
            weights = np.concatenate([weight for _, weight in added])
            face_weights.append(source.faces * weights / max(weights.sum(), 1e-9))
            picture_weights += [source.background / len(scenes)] * len(scenes)
            faces += [held for held, _ in added]
            complete += [scene.others is not None for scene in scenes]
        if not (sum(map(np.sum, face_weights)) and sum(picture_weights)):
            raise ValueError("a detector needs training faces and backgrounds with weights above 0")
        random, doodles = np.random.default_rng(0), min(1 + len(faces) // 20, 300)
        self._levels += [_pyramid(_doodle(random)) for _ in range(doodles)]
        picture_weights += [_DOODLE_SHARE * sum(picture_weights) / doodles] * doodles
        counts = [len(held) for held in faces] + [0] * doodles
        self.faces, self.complete = np.concatenate(faces), np.array(complete + [True] * doodles)
        self.owners, self.starts = np.repeat(range(len(counts)), counts), np.cumsum([0, *counts])
        self.face_odds = np.cumsum(np.concatenate(face_weights))
        self.picture_odds = np.cumsum(picture_weights)

    def levels(self, picture: int) -> list[Array]:
        held = self._levels[picture]
        return held if isinstance(held, list) else _pyramid(Picture(held[0]).rgb(), held[1])

    def faces_of(self, picture: int) -> Array:
        return self.faces[self.starts[picture] : self.starts[picture + 1]]

    def _add(self, scene: Scene, labeller: Aligner | None) -> tuple[Array, Array]:
        """Keep a picture, and give its faces and their weights."""
        pixels, boxes, rolls = Picture(scene.path).rgb(), scene.trimmed_boxes, scene.rolls.copy()
        if labeller:
            _label_rolls(labeller, Picture(pixels), boxes, rolls)
        trust = np.where(np.isnan(rolls), _GUESSED, 1)
        if scene.others is not None:
            boxes, spare = np.vstack((boxes, scene.others)), (0, len(scene.others))
            rolls, trust = np.pad(rolls, spare), np.pad(trust, spare)
        rolls, size = np.nan_to_num(rolls), box_size(boxes)
        shown = size[size >= _SMALLEST]
        scale = np.clip(_KEPT_SIZE / np.median(shown), _MIN_SCALE, 1) if len(shown) else 0.5
        levels = _pyramid(pixels, scale)
        self._bytes += sum(level.nbytes for level in levels)
        self._levels.append(levels if self._bytes < _CACHE_BYTES else (scene.path, scale))
        zoom = np.divide(levels[0].shape[1::-1], pixels.shape[1::-1])
        centres, sides = (
            (boxes[:, :2] + boxes[:, 2:] + 1) / 2 * zoom - 0.5,
            (boxes[:, 2:] - boxes[:, :2]) * zoom,
        )
        sides = np.where(abs(np.sin(rolls))[:, None] > 0.7, sides[:, ::-1], sides)
        faces = np.column_stack((centres, sides, rolls, trust))
        return faces, np.minimum(size / _FULL_SIZE, 1) ** 2 * (sizes(faces) >= _SMALLEST) * (
            trust > 0
        )


def draw(odds: Array, count: int, random: np.random.Generator) -> Array:
    """Indices by their cumulative odds."""
    return odds.searchsorted(random.random(count) * odds[-1], "right")


def _pyramid(pixels: Array, scale: float = 1.0) -> list[Array]:
    levels = [cv2.resize(pixels, [max(round(n * scale), 1) for n in pixels.shape[1::-1]])]
    while min(levels[-1].shape[:2]) > 24:
        levels.append(halve(levels[-1]))
    return levels


def _label_rolls(aligner: Aligner, picture: Picture, boxes: Array, rolls: Array) -> None:
    """Where a model fits a face well, put its points' extent and roll in place of the labels."""
    size, start, head = box_size(boxes), aligner.landmarker.start_shape, head_of(aligner.scheme)
    if start is None or head is None or aligner.judge is None:
        raise ValueError("labeller must be a cascade for faces, with a judge, such as 'face68'")
    todo = np.flatnonzero(size >= 18)
    for turn in np.radians([0, 50, -50, 100, -100, 180]):
        if not len(todo):
            return
        cos, sin = np.cos(turn), np.sin(turn)
        turned = start.numpy() @ np.array([[cos, sin], [-sin, cos]], np.float32)
        fits = aligner.locate(picture, boxes[todo], np.tile(turned, (len(todo), 1, 1)))
        assert fits.logits is not None
        scores, fitted = scores_and_confidence(fits.logits)[0].numpy(), extent(fits.points)
        agrees = box_iou(fitted, torch.from_numpy(boxes[todo])).diagonal().numpy() > 0.5
        good = agrees & (scores > (0.6 if turn else 0.2))
        if good.any():
            boxes[todo[good]] = fitted.numpy()[good]
            rolls[todo[good]] = np.radians(head.fit(fits.points.numpy()[good]).angles[:, 2])
        todo = todo[~good & (size[todo] >= 32)]


def _doodle(random: np.random.Generator, side: int = 384) -> Array:
    """Noise, fur, rings and lettering: photos of people have few, but users' pictures have them."""
    grain = random.integers(0, 256, (int(random.integers(1, 60)),) * 2 + (3,), np.uint8)
    pixels = cv2.resize(grain, (side, side), interpolation=int(random.integers(3)))
    if random.random() < 0.35:
        flow = cv2.resize(random.normal(0, 9, (5, 5, 2)), (side, side))
        shades = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        coat = np.sort(random.uniform(0.4, 1, 3))[::-1]
        for x, y in random.integers(0, side, (12_000, 2)).tolist():
            end = (flow[y, x] + (x, y)).astype(int).tolist()
            cv2.line(pixels, (x, y), end, (coat * (shades[y, x] + random.normal(20, 30))).tolist())
        return pixels
    for _ in range(random.integers(10, 70)):
        place, colour = random.integers(0, side, 2).tolist(), random.integers(0, 256, 3).tolist()
        if random.random() < 0.3:
            cv2.circle(
                pixels, place, int(random.integers(2, 40)), colour, int(random.choice((-1, 1, 3)))
            )
        else:
            text, font = "".join(map(chr, random.integers(48, 123, 8))), int(random.integers(8))
            cv2.putText(
                pixels,
                text,
                (place[0] - 60, place[1]),
                font,
                random.uniform(0.4, 3),
                colour,
                int(random.integers(1, 7)),
            )
    return pixels
