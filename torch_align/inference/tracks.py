"""What a tracker knows of one face: where it is, and the way that it was going."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from torch_align.arrays import Array
from torch_align.inference.likeness import Likeness
from torch_align.inference.smoothing import Smoother

# A lost face's id is kept for this many seconds and this many frames, whichever is longer.
ID_SECONDS, ID_FRAMES = 2.0, 30
# Faces whose centres are within this share of the larger one's size are the same.
SAME_FACE, SAME_PLACE = 0.3, 1.0
# A face that comes back is no more than this many times as large, or as small.
_SAME_SIZE = 2.0
# A face's pace is averaged over this many seconds and this many frames, whichever is longer.
_PACE_SECONDS, _PACE_FRAMES = 0.3, 8


class Place(NamedTuple):
    """Where a face was in a frame, and how far it moved a frame."""

    centre: complex
    size: float
    frame: int
    clock: float
    pace: complex = 0j

    def distance(self, other: "Place") -> float:
        return abs(self.centre - other.centre) / max(self.size, other.size)

    def surprise(self, later: "Place") -> float:
        """How far, in sizes, a face is from the way that this one was going."""
        way, move = self.pace * (later.frame - self.frame), later.centre - self.centre
        share = min(max((move / way).real, 0), 1) if way else 0
        return abs(move - share * way) / max(self.size, later.size)

    def growth(self, other: "Place") -> float:
        return abs(math.log(other.size / self.size))

    @property
    def box(self) -> list[float]:
        return square(self.centre, self.size / 2)


@dataclass(eq=False)
class Track:
    """One face. Its shape is that of the points which a judge reads.

    `trusted` is its last place with good points: what covers a face first drags its points along.
    """

    id: int
    smoothers: list[Smoother]
    shape: Array
    place: Place
    trusted: Place
    confidence: float
    born_in: int
    proven_in: int = 0  # The first frame in which its points were good.
    doubted: int = 0  # The frames in which they have been poor since they last were.
    velocity: complex = 0j
    steps: int = 0
    recognised: tuple[Likeness, Place] | None = None

    def move(self, shape: Array, place: Place, is_good: bool) -> None:
        if place.frame > self.place.frame:
            self.velocity = place.centre - self.place.centre
        self.shape, self.place, trusted = shape, place, self.trusted
        frames, self.doubted = place.frame - trusted.frame, 0 if is_good else self.doubted + 1
        self.proven_in = self.proven_in or place.frame * is_good
        if not frames:
            self.trusted = Place(*place[:-1], trusted.pace)
        elif is_good or not self.proven_in or self.doubted > ID_FRAMES:
            self.steps += frames
            change = (place.centre - trusted.centre) / frames - trusted.pace
            share = min(frames / _PACE_FRAMES, (place.clock - trusted.clock) / _PACE_SECONDS, 1)
            weight = max(share, frames / self.steps)
            self.trusted = Place(*place[:-1], trusted.pace + weight * change)

    def doubt(self, place: Place) -> float:
        """How unlike this face's way, and its size, another place is."""
        trusted = self.trusted
        expected = trusted.centre + trusted.pace * (place.frame - trusted.frame)
        astray = min(abs(place.centre - expected) / trusted.size, 2) / 4
        return trusted.surprise(place) + astray + trusted.growth(place)

    def may_be_at(self, place: Place) -> bool:
        places = self.trusted, self.place
        is_near = any(each.surprise(place) < SAME_PLACE for each in places)
        return is_near and any(each.growth(place) < math.log(_SAME_SIZE) for each in places)


def square(centre: complex, half: float) -> list[float]:
    return [centre.real - half, centre.imag - half, centre.real + half, centre.imag + half]
