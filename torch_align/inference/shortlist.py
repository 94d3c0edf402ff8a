"""The most doubtful of a stream of pictures and frames, without near-duplicates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.geometry.faces import Faces
from torch_align.images.picture import Picture, surroundings

# Frames are near-duplicates within this many seconds, or if their thumbnails correlate this well.
_SECONDS, _ALIKE = 0.5, 0.95
_THUMBNAIL = 24
# Each frame that is chosen may rule out the best of the group before its own, and of the next.
_SPARE = 3


class Moment(NamedTuple):
    """A video's frame: when it is, and a unit vector of how it looks."""

    video: str
    seconds: float
    look: Array

    @classmethod
    def of(cls, video: str, seconds: float, picture: Picture, face: Faces) -> "Moment":
        """The look is that of `face`, or of the whole picture if that is empty."""
        size, region = (picture.width, picture.height), None
        if len(face):
            left, top, right, bottom = around = surroundings(face.boxes[0].tolist(), 0, *size)
            region = around if left < right and top < bottom else None
        grey = cv2.cvtColor(picture.rgb(region), cv2.COLOR_RGB2GRAY)
        small = cv2.resize(grey, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA)
        # The last number makes blank frames alike, whatever their noise.
        look = np.append(small - small.mean(), 3 * _THUMBNAIL)
        return cls(video, seconds, look / np.linalg.norm(look))

    def is_near(self, other: "Moment | None") -> bool:
        if other is None or other.video != self.video:
            return False
        return abs(self.seconds - other.seconds) < _SECONDS or bool(self.look @ other.look > _ALIKE)


@dataclass(eq=False)
class Place[Item]:
    """The best so far of a group of near-duplicates.

    Attributes:
        number: Its own, under three times the list's length.
        first: The group's first frame. Were the best one its measure, a group could creep along a
            whole video.
    """

    number: int
    first: Moment | None
    moment: Moment | None
    rank: tuple[float, int]
    item: Item


class Shortlist[Item]:
    """Keeps what it needs to give the `length` items of the highest rank."""

    def __init__(self, length: int) -> None:
        self.length = length
        self._places: list[Place[Item]] = []

    def offer(
        self, rank: tuple[float, int], moment: Moment | None, keep: Callable[[int], Item]
    ) -> None:
        """`keep` makes the item if it earns a place, from that place's number."""
        places, first = self._places, moment
        is_full = len(places) >= self.length * (_SPARE if moment else 1)
        rival = min(places, key=lambda place: place.rank) if is_full else None
        if rival and rival.rank >= rank:
            return
        if moment and (twin := next((p for p in places if moment.is_near(p.first)), None)):
            if twin.rank >= rank:
                return
            rival, first = twin, twin.first
        number = rival.number if rival else len(places)
        places[number : number + 1] = [Place(number, first, moment, rank, keep(number))]

    def best(self) -> list[Place[Item]]:
        """The highest first."""
        chosen: list[Place[Item]] = []
        for place in sorted(self._places, key=lambda place: place.rank, reverse=True):
            if len(chosen) == self.length:
                break
            moment = place.moment
            if not (moment and any(moment.is_near(other.moment) for other in chosen)):
                chosen.append(place)
        return chosen
