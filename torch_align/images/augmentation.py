"""Random changes to training faces."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.geometry.schemes import Scheme
from torch_align.images.covers import occlude, piece, wear
from torch_align.images.eyelids import shut_eyes
from torch_align.images.picture import Picture

# An augmented face's picture is this many box sizes across.
_CANVAS = 2.0
_MESH = 32
# The x and y of the mesh's nodes, in sides of the picture from its middle.
_NODES = (np.indices((_MESH + 2, _MESH + 2), np.float32)[::-1].reshape(2, -1) - 0.5) / _MESH - 0.5
# How fast the face's dome falls off with the squares of x and y.
_DOME = np.array([-5, -2.5], np.float32)
_GREYS = np.linspace(0, 1, 256)


class Example(NamedTuple):
    """A labelled face: uint8 pixels (grey, for training), (L, 2) points and a (4,) box."""

    pixels: Array
    points: Array
    box: Array

    def mirrored(self, scheme: Scheme) -> "Example":
        """Flipped from left to right, with each point in its partner's place."""
        flip = np.array([[self.pixels.shape[1] - 1, 0], [-1, 1]], np.float32)
        points, corners = (flip[0] + flip[1] * p for p in (self.points, self.box.reshape(2, 2)))
        return Example(cv2.flip(self.pixels, 1), points[scheme.mirror], np.sort(corners, 0).ravel())


def cut_out(
    picture: Picture, points: Array, box: Array, largest: float, mean_grey: bool = False
) -> Example:
    """The surroundings of a face, in grey, shrunk if its box is over `largest` pixels.

    The grey is luma, or the channels' mean that trees read.
    """
    size = math.sqrt((box[2] - box[0]) * (box[3] - box[1]))
    # On the pyramid's grid of blocks, so that a face scores the same as in its whole picture.
    left, top = (max(0, math.floor((value - size) / 64) * 64) for value in box[:2])
    right = min(picture.width, math.ceil(box[2] + size))
    bottom = min(picture.height, math.ceil(box[3] + size))
    pixels = picture.rgb((left, top, right, bottom))
    # Less a third, rounding is dlib's rounding down.
    weights = np.array([[1 / 3, 1 / 3, 1 / 3, -1 / 3]])
    pixels = (
        cv2.transform(pixels, weights) if mean_grey else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    )
    corner = np.array([left, top], np.float32)
    face = Example(pixels, points - corner, box - np.tile(corner, 2))
    scale = max(largest / size, 1 / min(pixels.shape))
    return resize_and_roll(face, scale) if scale < 1 else face


def resize_and_roll(face: Example, scale: float = 1, roll: float = 0) -> Example:
    """The face resized, and rolled by some degrees about the centre of its upright box."""
    pixels, points, box = face
    if roll:
        turn = cv2.getRotationMatrix2D(((box[:2] + box[2:]) / 2).tolist(), roll, 1)
        pixels = cv2.warpAffine(pixels, turn, pixels.shape[1::-1], flags=cv2.INTER_CUBIC)
        points = (points @ turn[:, :2].T + turn[:, 2]).astype(np.float32)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=interpolation)
    return Example(pixels, (points + 0.5) * scale - 0.5, (box + 0.5) * scale - 0.5)


def degrade(
    pixels: Array, random: np.random.Generator, gamma: float, blur: float, noise: float
) -> Array:
    """uint8 pixels under other lighting and, three times in ten each, blurred and noisy."""
    if blur and random.random() < 0.3:
        # Three times as fast as `GaussianBlur`, whose 8-bit path is exact to the bit.
        spread = random.uniform(0.3, 1) * blur
        bell = cv2.getGaussianKernel(round(6 * spread + 1) | 1, spread, cv2.CV_32F)
        pixels = cv2.sepFilter2D(pixels, -1, bell, bell)
    if gamma:
        contrast = 1 - gamma * random.random() ** 2
        curve = _GREYS ** math.exp(random.uniform(-gamma, gamma)) * contrast
        curve += (1 - contrast) * random.random() ** 2
        pixels = cv2.LUT(pixels, np.rint(255 * curve).astype(np.uint8))
    if noise and random.random() < 0.3:
        grain = np.frombuffer(random.bytes(pixels.size), np.uint8).reshape(pixels.shape)
        gain = random.uniform(0, noise) / math.sqrt(256**2 / 12)
        pixels = cv2.addWeighted(pixels, 1, grain, gain, -127.5 * gain)
    return pixels


@dataclass(frozen=True)
class Augmentation:
    """How a training face is varied. Distances are in box sizes.

    Attributes:
        mirror: Flip half of the faces, and swap their left and right points. What has no
            symmetry is never flipped.
        roll: The standard deviation of the rotation, in degrees. The box stays upright.
        stretch: The standard deviation of the logarithm of the change in aspect.
        turn: The standard deviation, in degrees, of a made-up turn and nod of the head: the face
            is treated as a dome, and its middle slides further than its edge.
        bend: The standard deviation of a smooth random warp, which makes new face shapes.
        sizes: The range of the box's size afterwards, in pixels.
        occlusion: The share of faces that are partly covered by a piece of their surroundings.
        clutter: The share of faces partly covered by a piece of another face's picture. Twice as
            many have their own picture pasted on such a piece, so that its border means little.
        blink: The share of faces whose eyes are drawn partly or fully shut, if they have lids.
        worn: The share of faces that get dark glasses or a mask, if they have eyes and a mouth.
        gamma: The largest change in the logarithm of gamma, and the largest loss of contrast.
        blur: The largest standard deviation of a blur.
        noise: The largest standard deviation of added noise, in grey levels.

    Examples:
        >>> from torch_align import FIVE
        >>> points = np.array([[30, 30], [70, 30], [50, 50], [35, 70], [65, 70]], np.float32)
        >>> face = Example(np.zeros((100, 100), np.uint8), points, np.array([10.0, 10, 90, 90]))
        >>> Augmentation(sizes=(64, 64))(face, FIVE, np.random.default_rng(0)).pixels.shape
        (128, 128)
    """

    mirror: bool = True
    roll: float = 14.0
    stretch: float = 0.06
    turn: float = 12.0
    bend: float = 0.015
    sizes: tuple[float, float] = (64.0, 180.0)
    occlusion: float = 0.3
    clutter: float = 0.0
    blink: float = 0.0
    gamma: float = 0.5
    blur: float = 0.012
    noise: float = 6.0
    worn: float = 0.0

    def __call__(
        self, face: Example, scheme: Scheme, random: np.random.Generator, other: Array | None = None
    ) -> Example:
        """A varied copy of a face, in a square picture of its own.

        Args:
            face: With (H, W) grey pixels.
            scheme: What its points mean.
            random: The source of every choice.
            other: The grey picture that clutter is taken from.
        """
        return self.with_occlusion(face, scheme, random, other)[0]

    def with_occlusion(
        self,
        face: Example,
        scheme: Scheme,
        random: np.random.Generator,
        other: Array | None = None,
        covered: Array | None = None,
    ) -> tuple[Example, Array]:
        """The varied copy, and (L,) 1 where a point of it is covered, 0 where not, or NaN.

        `covered` says the same of the face as it is.
        """
        if self.blink and random.random() < self.blink:
            face = Example(*shut_eyes(face.pixels, face.points, scheme, random), face.box)
        size = math.exp(random.uniform(math.log(self.sizes[0]), math.log(self.sizes[1])))
        flip = self.mirror and scheme.can_mirror and random.random() < 0.5
        behind = other if other is not None and random.random() < 2 * self.clutter else None
        pixels, points, box = self._warp(face, size, flip, behind, random)
        covered = np.full(len(points), np.nan) if covered is None else covered
        points, covered = (each[scheme.mirror] if flip else each for each in (points, covered))
        masks = []
        if self.worn and random.random() < self.worn:
            masks.append(wear(pixels, points, scheme, random))
        if other is not None and random.random() < self.clutter:
            masks.append(occlude(pixels, size, random, other))
        if random.random() < self.occlusion:
            masks.append(occlude(pixels, size, random))
        for mask in masks:
            # Unlike `clip`, these turn NaN into a number.
            x, y = np.fmin(np.fmax(points, 0), len(mask) - 1).round().astype(int).T
            covered = np.where(mask[y, x], 1, covered)
        pixels = degrade(pixels, random, self.gamma, self.blur * size, self.noise)
        return Example(pixels, points, box), covered.astype(np.float32)

    def _warp(
        self,
        face: Example,
        size: float,
        flip: bool,
        behind: Array | None,
        random: np.random.Generator,
    ) -> Example:
        # NumPy's cost per call is most of this. So single numbers are Python's, and positions are
        # (2, N) float32, whose long rows and sines are many times as fast.
        left, top, right, bottom = face.box.tolist()
        centre = np.array([[left + right], [top + bottom]], np.float32) / 2
        width, height = right - left, bottom - top
        old_size = math.sqrt(width * height)
        angle = math.radians(random.normal(0, self.roll))
        aspect = math.exp(random.normal(0, self.stretch) / 2)
        cos, sin = math.cos(angle), math.sin(angle)
        across, down = size * (-aspect if flip else aspect), size / aspect
        # From the upright face, in box sizes from its centre, to the new picture; and back.
        forward = np.array([[cos * across, sin * across], [-sin * down, cos * down]])
        back = np.array([[cos / across, -sin / down], [sin / across, cos / down]])
        side = round(_CANVAS * max(size, size * max(width, height) / old_size / 1.3))
        middle = (side - 1) / 2
        displacement = self._displacement(random)

        mesh = (back * side).T.astype(np.float32) @ _NODES
        source = (mesh - displacement(mesh)) * old_size + centre
        backdrop = None if behind is None else piece(behind, side, random)
        pixels = _remap(face.pixels, source.reshape(2, _MESH + 2, -1), side, backdrop)

        # The picture needs the warp backwards and the points need it forwards: invert it.
        points = original = (face.points.T.astype(np.float32, order="C") - centre) / old_size
        for _ in range(6):
            points = original + displacement(points)
        x, y = width * abs(across) / old_size / 2, height * down / old_size / 2
        box = np.array([middle - x, middle - y, middle + x, middle + y], np.float32)
        return Example(pixels, (points.T @ forward + middle).astype(np.float32), box)

    def _displacement(self, random: np.random.Generator) -> Callable[[Array], Array]:
        turn = np.clip(random.normal(0, self.turn, (2, 1)), -30, 30)
        slide = (np.radians(turn) * [[0.45], [0.3]]).astype(np.float32)
        waves = random.normal(0, 3, (2, 4)).T.astype(np.float32)
        phases = random.uniform(0, 2 * math.pi, (4, 1)).astype(np.float32)
        heights = random.normal(0, self.bend / math.sqrt(2), (4, 2)).T.astype(np.float32)

        def displacement(xy: Array) -> Array:
            dome = np.exp(_DOME.dot(xy * xy)) - 0.4
            return dome * slide + heights.dot(np.sin(waves.dot(xy) + phases))

        return displacement


def _remap(pixels: Array, mesh: Array, side: int, backdrop: Array | None) -> Array:
    """Warp by a coarse mesh of source x and y that reaches half a cell past each edge."""
    scale = _MESH / side
    grow = np.array([[scale, 0, scale / 2 + 0.5], [0, scale, scale / 2 + 0.5]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    xs, ys = (cv2.warpAffine(part, grow, (side, side), flags=flags) for part in mesh)
    border = cv2.BORDER_REPLICATE if backdrop is None else cv2.BORDER_TRANSPARENT
    return cv2.remap(pixels, xs, ys, cv2.INTER_LINEAR, backdrop, border)
