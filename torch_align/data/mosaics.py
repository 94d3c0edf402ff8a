"""A detector's training pictures: mosaics of faces and backgrounds, with a target for each cell."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.data.loading import RandomDataset
from torch_align.data.scenes import Scene, Source
from torch_align.images.augmentation import degrade
from torch_align.images.picture import Picture
from torch_align.models.detectors.search import BACKGROUND, FACE_SIZE, STRIDE, halve

FACE, NO_FACE, IGNORED = 1, 0, -1

_SIDE = 128
# Box sizes to find: a little over an octave. Smaller and slightly larger ones count neither way.
_SIZES = (15.0, 44.0)
_LARGEST_IGNORED = 62.0
_CACHE_BYTES = 4 << 30
_MOST_ROLL = 1.2
_HARDSHIPS = np.array(["covered"] * 6 + ["at the edge", "at the edge", "rolled", "rolled", "dark"])


class Tile(NamedTuple):
    """Pixels, their faces as (N, 4) centres and sides, and places not to count, likewise."""

    pixels: Array
    faces: Array
    others: Array | None


class Mosaics(RandomDataset[tuple[Array, Array]]):
    """Items of (H, W, 3) uint8 pixels, and (H / 8, W / 8, 5) labels and box targets.

    Seams are everywhere, so the border of a tightly cropped face tells the network nothing.
    """

    def __init__(
        self, sources: Sequence[Source], validation: float, length: int, hard: float = 0.0
    ) -> None:
        self.length, self.hard = length, hard
        self.scenes = [source.scenes("train", validation) for source in sources]
        self.with_faces = [[scene for scene in part if len(scene.boxes)] for part in self.scenes]
        self.face_odds = _odds([source.faces for source in sources], self.with_faces)
        self.background_odds = _odds([source.background for source in sources], self.scenes)
        self._cache: dict[object, list[Array]] = {}
        self._cached_bytes = 0

    def __len__(self) -> int:
        return self.length

    def make(self, index: int, random: np.random.Generator) -> tuple[Array, Array]:
        pixels = np.empty((_SIDE, _SIDE, 3), np.uint8)
        targets = np.zeros((_SIDE // STRIDE, _SIDE // STRIDE, 5), np.float32)
        edges = [[0, _SIDE], [0, _SIDE]]
        for axis in edges:
            if random.random() < 0.85:
                axis.insert(1, STRIDE * int(random.integers(6, 11)))
        for top, bottom in zip(edges[0], edges[0][1:], strict=False):
            for left, right in zip(edges[1], edges[1][1:], strict=False):
                tile = self._tile(right - left, bottom - top, random)
                pixels[top:bottom, left:right] = _recolour(tile.pixels, random)
                cells = targets[top // STRIDE : bottom // STRIDE, left // STRIDE : right // STRIDE]
                _label(cells, tile)
        return pixels, targets

    def _tile(self, width: int, height: int, random: np.random.Generator) -> Tile:
        nothing = np.zeros((0, 4))
        kind = random.random()
        if kind < 0.03:
            return Tile(_doodle(width, height, random), nothing, nothing)
        tile = Tile(np.full((height, width, 3), BACKGROUND, np.uint8), nothing, nothing)
        if kind < 0.4 or random.random() < 0.6:
            tile = self._paste(
                _pick(self.scenes, self.background_odds, random), False, tile, random
            )
        if kind >= 0.4:
            tile = self._paste(_pick(self.with_faces, self.face_odds, random), True, tile, random)
        return tile

    def _paste(self, scene: Scene, at_face: bool, under: Tile, random: np.random.Generator) -> Tile:
        """One of a scene's faces, or any place in it, over another tile."""
        levels, faces = self._levels(scene), _centres_and_sides(scene.trimmed_boxes)
        size = np.array(levels[0].shape[1::-1])
        angle = random.normal(0, 0.2) if random.random() < 0.85 else random.uniform(-0.8, 0.8)
        target = np.array(under.pixels.shape[1::-1]) / 2
        hardship = random.choice(_HARDSHIPS) if self.hard and random.random() < self.hard else None
        if hardship == "rolled":
            angle = random.uniform(-_MOST_ROLL, _MOST_ROLL)
        if at_face:
            face = faces[np.argmax(random.random(len(faces)) * faces[:, 3].clip(0, 32) ** 2)]
            scale = math.exp(random.uniform(*np.log(_SIZES))) / math.sqrt(face[2] * face[3])
            scale, centre = min(scale, 2.0), face[:2]
            place = random.uniform(0.55, 1.45, 2)
            if hardship == "at the edge":
                axis = random.integers(2)
                inset = random.uniform(0.2, 0.5) * scale * face[2 + axis] / target[axis]
                place[axis] = random.choice((inset, 2 - inset))
            target = target * place
        else:
            least, most = (0.2, 0.7) if random.random() < 0.85 else (0.7, 1.8)
            scale = max(math.exp(random.uniform(math.log(least), math.log(most))), 64 / size.min())
            centre = size * random.uniform(0.1, 0.9, 2)
            if random.random() < 0.3:
                angle = random.uniform(-math.pi, math.pi)

        stretch = scale * np.exp(random.normal(0, 0.05, 2))
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        linear = turn * stretch * (1 if random.random() < 0.5 else -1, 1)
        shift = target - linear @ centre
        level = levels[min(max(int(-math.log2(scale)), 0), len(levels) - 1)]
        zoom = size / level.shape[1::-1]
        matrix = np.column_stack((linear * zoom, shift + linear @ (zoom - 1) / 2))
        border = cv2.BORDER_REPLICATE if random.random() < 0.2 else cv2.BORDER_TRANSPARENT
        canvas = under.pixels
        pixels = cv2.warpAffine(level, matrix, canvas.shape[1::-1], canvas, borderMode=border)
        if hardship == "covered":
            # Backgrounds too, or a cover would be a sign of a face.
            across = scale * math.sqrt(face[2] * face[3]) if at_face else random.uniform(*_SIZES)
            cover = self._levels(_pick(self.scenes, self.background_odds, random))[0]
            _cover(pixels, target, across, cover, random)
        elif hardship == "dark":
            pixels = cv2.convertScaleAbs(pixels, alpha=random.uniform(0.15, 0.5))

        def moved(boxes: Array) -> Array:
            return np.hstack((boxes[:, :2] @ linear.T + shift, boxes[:, 2:] * stretch))

        # Faces lying on their sides, and those now partly covered, count neither way.
        upright = len(faces) if abs(angle) <= _MOST_ROLL else 0
        if scene.others is None or under.others is None:
            return Tile(pixels, moved(faces[:upright]), None)
        unsure = moved(np.vstack((_centres_and_sides(scene.others), faces[upright:])))
        return Tile(pixels, moved(faces[:upright]), np.vstack((unsure, under.faces, under.others)))

    def _levels(self, scene: Scene) -> list[Array]:
        if scene.path in self._cache:
            return self._cache[scene.path]
        levels = [Picture(scene.path).rgb()]
        while min(levels[-1].shape[:2]) > 32:
            levels.append(halve(levels[-1]))
        if self._cached_bytes < _CACHE_BYTES:
            self._cache[scene.path] = levels
            self._cached_bytes += sum(level.nbytes for level in levels)
        return levels


def _odds(weights: list[float], parts: list[list[Scene]]) -> Array:
    """Cumulative shares of the sources that have anything."""
    total = np.cumsum([weight * bool(part) for weight, part in zip(weights, parts, strict=True)])
    if not total.any():
        raise ValueError("a detector needs training faces and backgrounds with weights above 0")
    return total / total[-1]


def _pick(parts: list[list[Scene]], odds: Array, random: np.random.Generator) -> Scene:
    scenes = parts[int(odds.searchsorted(random.random()))]
    return scenes[random.integers(len(scenes))]


def _centres_and_sides(boxes: Array) -> Array:
    return np.hstack(((boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]))


def _label(cells: Array, tile: Tile) -> None:
    """Fill in a tile's (rows, columns, 5) targets, as `FaceDetector.forward` gives them."""
    height, width = tile.pixels.shape[:2]
    xs, ys = np.arange(0, width, STRIDE), np.arange(0, height, STRIDE)[:, None]
    labels = cells[..., 0]
    labels[:] = IGNORED if tile.others is None else NO_FACE
    shown = []
    for is_face, boxes in ((True, tile.faces), (False, tile.others)):
        for x, y, w, h in [] if boxes is None else boxes.tolist():
            if not (-w < x < width + w and -h < y < height + h):
                continue
            size = math.sqrt(w * h)
            distance = np.maximum(abs(xs - x), abs(ys - y))
            if size < _LARGEST_IGNORED:
                labels[distance < max(0.5 * size, STRIDE)] = IGNORED
            elif is_face and tile.others is None:
                labels[distance < 0.4 * size] = NO_FACE
            mostly_inside = 0.2 * w < x < width - 0.2 * w and 0.2 * h < y < height - 0.2 * h
            if is_face and mostly_inside and _SIZES[0] <= size <= _SIZES[1]:
                shown.append((x, y, w, h, distance <= max(0.2 * size, STRIDE / 2 + 0.5)))
    for x, y, w, h, near in shown:
        for row, column in np.argwhere(near).tolist():
            sides = math.log(w / FACE_SIZE), math.log(h / FACE_SIZE)
            cells[row, column] = FACE, x / STRIDE - column, y / STRIDE - row, *sides


def _cover(
    pixels: Array, centre: Array, size: float, cover: Array, random: np.random.Generator
) -> None:
    """Hide one side of a face behind a piece of another picture, as a hand, hat or mask does."""
    angle = random.uniform(0, 360) if random.random() < 0.6 else random.choice((90, 270))
    depth, length = size * random.uniform(0.2, 0.5), size * random.uniform(0.35, 0.9)
    direction = np.array([math.cos(math.radians(angle)), math.sin(math.radians(angle))])
    place = centre + direction * (depth + size * random.uniform(-0.1, 0.25))
    mask = np.zeros(pixels.shape[:2], np.uint8)
    cv2.ellipse(mask, (place.tolist(), (2 * depth, 2 * length), float(angle)), (1,), -1)
    side = max(1, int(min(cover.shape[:2]) * random.uniform(0.03, 0.35)))
    top, left = (random.integers(length - side + 1) for length in cover.shape[:2])
    piece = cv2.resize(cover[top : top + side, left : left + side], pixels.shape[1::-1])
    cv2.copyTo(piece, mask, pixels)


def _recolour(pixels: Array, random: np.random.Generator) -> Array:
    saturation = 0 if random.random() < 0.15 else random.uniform(0.5, 1.4)
    mix = saturation * np.eye(3) + (1 - saturation) / 3
    gains = np.exp(random.normal(0, 0.08, (3, 1)) + random.normal(0, 0.15))
    return degrade(cv2.transform(pixels, mix * gains), random, gamma=0.6, blur=1.2, noise=10)


def _doodle(width: int, height: int, random: np.random.Generator) -> Array:
    """Noise, rings and lettering: photos of people have few, but users' pictures have them."""
    grain = random.integers(0, 256, (int(random.integers(1, 40)),) * 2 + (3,), np.uint8)
    pixels = cv2.resize(grain, (width, height), interpolation=int(random.integers(3)))
    for _ in range(random.integers(12)):
        place, colour = (
            random.integers(0, (width, height)).tolist(),
            random.integers(0, 256, 3).tolist(),
        )
        if random.random() < 0.5:
            cv2.circle(
                pixels, place, int(random.integers(2, 24)), colour, int(random.choice((-1, 1, 2)))
            )
        else:
            text = "".join(map(chr, random.integers(48, 123, 6)))
            cv2.putText(
                pixels, text, place, cv2.FONT_HERSHEY_SIMPLEX, random.uniform(0.3, 1.5), colour
            )
    return pixels
