"""Batches for the detector's networks: small pictures of faces and of what is taken for them."""

import math

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.ops.candidates import (
    CONTEXT,
    FIRST_CELL,
    LOGIT,
    PROPOSAL_SIZE,
    ROLL,
    STRIDE,
    sizes,
)
from torch_align.ops.convolution import GREY
from torch_align.solvers.gallery import TRUST, Gallery, draw

# A target is a label, then what a network gives after its logit, then the trust in that.
FACE, NO_FACE, IGNORED = 1, 0, -1

_TILE, _ACROSS = 70, 3
# The sizes that the proposer must find, and those that count neither way.
_SIZES, _IGNORED_SIZES = (12.5, 34.0), (6.0, 50.0)
# For each verifier, how far off its boxes are: in place, size and roll, and the share at any roll.
_ERRORS = ((0.13, 0.2, 0.3, 0.2), (0.07, 0.11, 0.17, 0.04))


class Pool:
    """What one network is shown: faces, and the places without one that last misled it.

    Attributes:
        decoys: (N, 7) candidates, and their pictures' indices.
        face_odds, decoy_odds: Cumulative chances of being drawn.
        astray: Scales the share of them that is shown at any roll.
    """

    _ROUNDS = 6

    def __init__(self, gallery: Gallery, astray: float) -> None:
        self.astray = astray
        self._rounds: list[Array] = []
        self.face_odds, self.decoys, self.decoy_odds = (
            gallery.face_odds,
            np.zeros((0, 7)),
            np.zeros(0),
        )

    def add(self, decoys: Array) -> None:
        """Take in a round of decoys, and forget the oldest."""
        self._rounds = [*self._rounds, decoys][-self._ROUNDS :]
        self.decoys = np.concatenate(self._rounds)
        # For later rounds: the network has learned since, from these above all.
        decoys[:, LOGIT] -= 1
        self.decoy_odds = np.cumsum((1 + np.exp(-self.decoys[:, LOGIT].clip(-9, 9))) ** -0.6)


def mosaics(
    gallery: Gallery, pool: Pool, count: int, hard: float, random: np.random.Generator
) -> tuple[Array, Array]:
    """The proposer's (count, H, W, 3) pixels and (count, H / 8, W / 8, 8) targets."""
    tiles = count * _ACROSS**2
    pictures, places, _ = _places(gallery, pool, tiles, 0.5, random)
    size = np.exp(random.uniform(math.log(_SIZES[0]), math.log(_SIZES[1]), tiles))
    scale = np.minimum(size / sizes(places), 1.3)
    turn = np.where(
        random.random(tiles) < 0.35 * pool.astray,
        random.uniform(-math.pi, math.pi, tiles),
        random.normal(0, 0.15, tiles),
    )
    spot = _TILE / 2 + random.uniform(-15, 15, (tiles, 2))
    linear = _linear(scale, turn, random)
    pixels = _render(gallery, pictures, places, linear, spot, _TILE, hard, random)

    # Every face of every tile's picture, in the tile's pixels.
    counts = gallery.starts[pictures + 1] - gallery.starts[pictures]
    tile = np.repeat(np.arange(tiles), counts)
    index = np.arange(len(tile)) + np.repeat(gallery.starts[pictures + 1] - counts.cumsum(), counts)
    near = abs(gallery.faces[index, :2] - places[tile, :2]).max(1) * scale[tile] < 1.3 * _TILE
    tile, index = tile[near], index[near]
    moved = _moved(gallery.faces[index], places[tile], linear[tile])
    size, cells = np.sqrt(moved[:, 2] * moved[:, 3]), _TILE // STRIDE
    offsets = (moved[:, :2] + spot[tile])[..., None] - (np.arange(cells) * STRIDE + FIRST_CELL)
    distance = np.maximum(abs(offsets[:, 0, None, :]), abs(offsets[:, 1, :, None]))

    def within(reach: Array, chosen: Array) -> tuple[Array, ...]:
        face, row, column = np.nonzero(distance <= np.where(chosen, reach, -1)[:, None, None])
        return face, row, column

    targets = np.zeros((tiles, cells, cells, 8), np.float32)
    targets[~gallery.complete[pictures], ..., 0] = IGNORED
    face, row, column = within(0.9 * size, moved[:, -1] > 0)
    targets[tile[face], row, column, 0] = NO_FACE
    unsure = (_IGNORED_SIZES[0] < size) & (size < _IGNORED_SIZES[1])
    face, row, column = within(np.maximum(0.6 * size, STRIDE), unsure)
    targets[tile[face], row, column, 0] = IGNORED
    inside = (abs(moved[:, :2] + spot[tile] - _TILE / 2) < _TILE / 2).all(1)
    shown = (0.95 * _SIZES[0] < size) & (size < 1.05 * _SIZES[1]) & (moved[:, -1] > 0) & inside
    face, row, column = within(np.maximum(0.25 * size, STRIDE / 2 + 0.5), shown)
    found = moved[face]
    found[:, 0], found[:, 1] = offsets[face, 0, column], offsets[face, 1, row]
    targets[tile[face], row, column] = _targets(found, PROPOSAL_SIZE)

    order = random.permutation(tiles)

    def joined(parts: Array) -> Array:
        grid = parts[order].reshape(count, _ACROSS, _ACROSS, *parts.shape[1:]).swapaxes(2, 3)
        return grid.reshape(count, _ACROSS * parts.shape[1], _ACROSS * parts.shape[1], -1)

    return joined(pixels), joined(targets)


def close_ups(
    gallery: Gallery,
    pool: Pool,
    count: int,
    hard: float,
    random: np.random.Generator,
    side: int,
    is_last: bool,
) -> tuple[Array, Array]:
    """A verifier's (count, side, side, 3) pixels and (count, 1, 1, 8) targets."""
    pictures, places, faces = _places(gallery, pool, count, 0.45, random)
    shift, growth, lean, astray = _ERRORS[is_last]
    size = side / CONTEXT
    # A decoy is shown much as it was found.
    stray = np.where(np.arange(count) < faces, 1, 0.6)
    scale = size / sizes(places) * np.exp(random.normal(0, growth, count) * stray)
    roll = np.where(
        random.random(count) < astray * pool.astray,
        random.uniform(-math.pi, math.pi, count),
        random.normal(0, lean, count) * stray,
    )
    spot = (side - 1) / 2 + random.normal(0, shift * size, (count, 2)) * stray[:, None]
    linear = _linear(scale, roll - places[:, ROLL], random)
    pixels = _render(gallery, pictures, places, linear, spot, side, hard, random)
    moved = _moved(places, places, linear)
    moved[:, :2] = spot - (side - 1) / 2
    targets = _targets(moved, size)
    targets[faces:] = NO_FACE
    return pixels, targets[:, None, None]


def _places(
    gallery: Gallery, pool: Pool, count: int, share: float, random: np.random.Generator
) -> tuple[Array, Array, int]:
    """Pictures and (count, 6) places in them: first so many faces, and then decoys."""
    faces = draw(pool.face_odds, round(share * count), random)
    others = pool.decoys[draw(pool.decoy_odds, count - len(faces), random)]
    pictures = np.concatenate((gallery.owners[faces], others[:, 6].astype(int)))
    return pictures, np.vstack((gallery.faces[faces], others[:, :6])), len(faces)


def _linear(scale: Array, turn: Array, random: np.random.Generator) -> Array:
    """(N, 2, 2) maps that scale and turn, stretch a little, and mirror every other time."""
    cos, sin = scale * np.cos(turn), scale * np.sin(turn)
    stretch = np.exp(random.normal(0, 0.05, (len(turn), 1)) * (1, -1))
    stretch[:, 0] *= random.choice((-1, 1), len(turn))
    return np.stack((cos, -sin, sin, cos), 1).reshape(-1, 2, 2) * stretch[..., None]


def _moved(faces: Array, origins: Array, linear: Array) -> Array:
    """Faces through linear maps about origins: centre, sides, the roll's cosine and sine, trust."""
    cos, sin = np.cos(faces[:, ROLL]), np.sin(faces[:, ROLL])
    vectors = np.stack((*(faces[:, :2] - origins[:, :2]).T, cos, sin, -sin, cos), 1).reshape(
        -1, 3, 2
    )
    centre, across, down = np.einsum("nij,nkj->kni", linear, vectors)
    wide, high = np.hypot(*across.T), np.hypot(*down.T)
    return np.column_stack(
        (
            centre,
            faces[:, 2] * wide,
            faces[:, 3] * high,
            down[:, 1] / high,
            -down[:, 0] / high,
            faces[:, TRUST],
        )
    )


def _targets(moved: Array, size: float) -> Array:
    labels = np.full(len(moved), FACE)
    return np.column_stack(
        (labels, moved[:, :2] / size, np.log(moved[:, 2:4] / size), moved[:, 4:])
    ).astype(np.float32)


def _render(
    gallery: Gallery,
    pictures: Array,
    places: Array,
    linear: Array,
    spots: Array,
    side: int,
    hard: float,
    random: np.random.Generator,
) -> Array:
    """(N, side, side, 3) tiles with each place at its spot. Faces and decoys are varied alike."""
    count = len(pictures)
    scale = np.sqrt(abs(np.linalg.det(linear)))
    depths = (
        np.maximum(-np.log2(scale) - random.uniform(-0.15, 0.25, count), 0).astype(int).tolist()
    )
    pyramids = [gallery.levels(picture) for picture in pictures.tolist()]
    levels = [held[min(depth, len(held) - 1)] for held, depth in zip(pyramids, depths, strict=True)]
    zoom = np.array([held[0].shape[1::-1] for held in pyramids]) / [
        level.shape[1::-1] for level in levels
    ]
    shift = spots + np.einsum("nij,nj->ni", linear, (zoom - 1) / 2 - places[:, :2])
    matrices = np.concatenate((linear * zoom[:, None], shift[..., None]), 2)
    borders = np.where(
        random.random(count) < 0.5, cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE
    ).tolist()
    tiles = np.empty((count, side, side, 3), np.uint8)
    for tile, level, matrix, border in zip(tiles, levels, matrices, borders, strict=True):
        cv2.warpAffine(level, matrix, (side, side), tile, cv2.INTER_LINEAR, border, (GREY,) * 3)

    def some(share: float) -> list[int]:
        return np.flatnonzero(random.random(count) < share).tolist()

    moved, size = _moved(places, places, linear), scale * sizes(places)
    rolls = np.arctan2(moved[:, 5], moved[:, 4])
    for i in some(0.5 * hard):
        _cover(tiles[i], spots[i], size[i], rolls[i], tiles[random.integers(count)], random)
    for i in some(0.12):
        cv2.GaussianBlur(tiles[i], (5, 5), random.uniform(0.02, 0.06) * size[i], tiles[i])
    _recolour(tiles, hard, random)
    for i in some(0.3 * hard):
        _cut(tiles[i], spots[i], size[i], random)
    return tiles


def _cover(
    tile: Array, spot: Array, size: float, roll: float, other: Array, random: np.random.Generator
) -> None:
    """Hide the mouth as a mask does, or any side as a hand or hat does."""
    kind, angle, depth, length, gap, fill, *colour = random.random(9).tolist()
    if kind < 0.4:
        angle, depth, length, gap = (
            roll + math.pi / 2,
            0.28 + 0.1 * depth,
            0.42 + 0.12 * length,
            0.1 * gap - 0.17,
        )
    else:
        angle, depth, length, gap = (
            2 * math.pi * angle,
            0.2 + 0.3 * depth,
            0.3 + 0.6 * length,
            0.35 * gap - 0.05,
        )
    reach = size * (depth + gap)
    place = spot[0] + reach * math.cos(angle), spot[1] + reach * math.sin(angle)
    ellipse = place, (2 * size * depth, 2 * size * length), math.degrees(angle)
    if fill < (0.7 if kind < 0.4 else 0.2):
        cv2.ellipse(tile, ellipse, [190 * colour[0] + 65 * part for part in colour[::-1]], -1)
    else:
        mask = cv2.ellipse(np.zeros(tile.shape[:2], np.uint8), ellipse, (1,), -1)
        cv2.copyTo(np.roll(other, len(other) // 2, (0, 1)), mask, tile)


def _cut(tile: Array, spot: Array, size: float, random: np.random.Generator) -> None:
    """End the picture at one side of a face, or crop it at all four."""
    gaps = random.uniform(0.3, 0.75) + random.uniform(-0.08, 0.08, 4)
    if random.random() < 0.55:
        gaps[:] = 9
        gaps[random.integers(4)] = random.uniform(0.03, 0.5)
    left, top, right, bottom = (
        (np.tile(spot, 2) + size * gaps * (-1, -1, 1, 1) + 1).clip(0).astype(int).tolist()
    )
    tile[:top] = tile[bottom:] = tile[:, :left] = tile[:, right:] = (
        GREY if random.random() < 0.8 else 0
    )


def _recolour(tiles: Array, hard: float, random: np.random.Generator) -> None:
    count = len(tiles)
    saturation = (random.uniform(0.5, 1.4, count) * (random.random(count) > 0.1))[:, None, None]
    casts = np.where(random.random((count, 1, 1)) < 0.07, 0.45, 0.07)
    gains = np.exp(random.normal(0, casts, (count, 3, 1)) + random.normal(0, 0.2, (count, 1, 1)))
    gains *= np.where(random.random(count) < 0.2 * hard, random.uniform(0.15, 0.5, count), 1)[
        :, None, None
    ]
    haze = 0.5 * random.random((count, 1, 1)) ** 3
    mixes = (saturation * np.eye(3) + (1 - saturation) / 3) * gains * (1 - haze)
    lifts = 255 * haze * random.random((count, 1, 1)) + random.normal(0, 8, (count, 1, 1)) * gains
    grain = random.integers(0, 256, tiles.shape[1:], np.uint8)
    noises = (random.uniform(0, 0.12, count) * (random.random(count) < 0.15)).tolist()
    for tile, matrix, noise in zip(tiles, np.concatenate((mixes, lifts), 2), noises, strict=True):
        cv2.transform(tile, matrix, tile)
        if noise:
            cv2.addWeighted(tile, 1, grain, noise, -127.5 * noise, tile)
