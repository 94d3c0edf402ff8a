"""Following faces from frame to frame. Shapes are (L,) complex numbers, x + iy."""

import itertools
import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from torch_align.arrays import Array
from torch_align.geometry.boxes import BoxesLike, box_array, check_box
from torch_align.geometry.faces import FACE, Faces
from torch_align.geometry.head import head_of
from torch_align.images.picture import Channels, ImageLike, Picture
from torch_align.inference.likeness import Likeness
from torch_align.inference.lookout import Lookout, Schedule
from torch_align.inference.rolled import locate_rolled
from torch_align.inference.smoothing import Smoother
from torch_align.inference.tracks import (
    ID_FRAMES,
    ID_SECONDS,
    SAME_FACE,
    SAME_PLACE,
    Place,
    Track,
    square,
)
from torch_align.models.detectors.base import Detector
from torch_align.models.detectors.face_detector import FaceDetector
from torch_align.models.judge import Judge
from torch_align.models.landmarker import Landmarker, Located
from torch_align.models.registry import is_built_in
from torch_align.threads import own_threads

# A face is lost when the judge's logit that the points are on one falls under this.
_LOST_LOGIT = -1.0
# Frames without times are taken to come this fast, so that a second is never cut short.
_HIGHEST_RATE = 120
# Where no more faces are looked for, each one's likeness is checked this often, in seconds. One
# that has changed is looked for at its old place, for so long, once it is so many sizes away.
_CHECK_SECONDS, _RECALL_SECONDS, _CLEAR = 0.2, 3.0, 0.6
_MIN_FACE = 6.0


class FaceFinder(Protocol):
    """What a tracker needs of an `Aligner`."""

    landmarker: Landmarker
    detector: Detector
    judge: Judge | None

    def find(self, picture: Picture, min_face: float) -> Faces: ...

    def locate(self, picture: Picture, boxes: Array, starts: Array | None) -> Located: ...

    def as_faces(self, picture: Picture, boxes: Array, located: Located) -> Faces: ...


class Tracker:
    """Call it with each frame in turn. `Aligner.tracker` makes one, and describes the arguments."""

    def __init__(
        self,
        aligner: FaceFinder,
        min_face: float,
        max_faces: int | None,
        smooth: bool,
        detect_every: int,
        boxes: BoxesLike | None = None,
        min_score: float = 0.0,
    ) -> None:
        if detect_every < 1:
            raise ValueError(f"detect_every must be at least 1, not {detect_every}")
        self.aligner, self.min_face, self.smooth = aligner, min_face, smooth
        self.max_faces = float("inf") if max_faces is None else max_faces
        # Without a judge, only the detector can tell that a face is still there.
        self._has_judge, self.min_score = aligner.judge is not None, min_score
        self.detect_every = detect_every
        self._plan_searches()
        self._boxes = box_array(boxes) if boxes is not None and len(boxes) else None
        self._scheme = aligner.landmarker.judged_scheme
        self._live: list[Track] = []
        self._lost: list[Track] = []
        self._frame, self._clock, self._next_check = 0, 0.0, 0.0
        self._time: float | None = None
        self._nothing: Located | None = None
        self._ids = itertools.count()
        self._mean: Array | None = None
        if (start := aligner.landmarker.start_shape) is not None:
            self._start_shape = _complex(start)
            self._middle = complex(self._start_shape.mean())
            self._mean = self._start_shape - self._middle
            self._radius = float(np.linalg.norm(self._mean))

    def __call__(
        self, image: ImageLike, channels: Channels = "rgb", time: float | None = None
    ) -> Faces:
        """The next frame's faces, in the order of their `ids`.

        Args:
            image: As for `predict`.
            channels: "bgr" for OpenCV's arrays.
            time: The frame's, in seconds from any start. It becomes `faces.time`.
        """
        if time is not None and not math.isfinite(time := float(time)):
            raise ValueError(f"time must be a finite number of seconds, not {time}")
        with own_threads():
            picture, last, self._time = Picture.of(image, channels), self._time, time
            self._clock += 1 / _HIGHEST_RATE if time is None or last is None else abs(time - last)
            faces = self._result(self._step(picture))
            is_full = len(self._live) >= self.max_faces
            if is_full and self._has_judge and self._clock >= self._next_check:
                self._next_check = self._clock + _CHECK_SECONDS
                for track in self._live:
                    self._check_likeness(picture, track)
            return faces

    def _plan_searches(self) -> None:
        self._detector = detector = self.aligner.detector
        self._schedule = Schedule(self.detect_every)
        may_glance = self._has_judge and self.detect_every > 1 and is_built_in(type(detector))
        if may_glance and isinstance(detector, FaceDetector):
            self._schedule = Lookout(self.detect_every, detector, self.min_face)

    def _step(self, picture: Picture) -> list[Faces]:
        self._frame += 1
        before, self._live, parts = self._live, [], []
        is_given = self._boxes is not None
        if self._frame == 1 and self._boxes is not None:
            parts.append(self._follow(picture, self._given(picture, self._boxes), -np.inf))
        elif is_given and not self._has_judge:
            parts.append(self._follow(picture, before, -np.inf))
        elif before and self._has_judge:
            parts.append(self._follow(picture, before, _LOST_LOGIT))
        if is_given and not self._has_judge:
            return parts
        if len(self._live) < len(before):
            self._lost += [track for track in before if track not in self._live]
            self._schedule.note_loss()
        if len(self._live) < self.max_faces and self._is_search_due(picture):
            faces, new = self._detect(picture)
            if self._has_judge:
                # Located as later frames will be, or the points would jump after the first.
                faces = self._follow(picture, new, -np.inf)
            else:
                self._live += new
            parts.append(faces)
            self._lost = [track for track in self._lost if track not in self._live]
        for track in self._live if self._lost else ():
            if track.proven_in == self._frame > track.born_in:
                self._take_over_id(track)
        return parts or [self._no_faces(picture)]

    def _take_over_id(self, track: Track) -> None:
        """A face that was still half hidden when it was found may prove to be a lost one."""
        place = track.place
        unseen = (each for each in self._lost if each.trusted.frame < track.born_in)
        if older := [each for each in unseen if each.may_be_at(place)]:
            self._lost.remove(old := min(older, key=lambda each: each.doubt(place)))
            track.id = old.id

    def _is_search_due(self, picture: Picture) -> bool:
        if self.aligner.detector is not self._detector:  # An update has taught a new one.
            self._plan_searches()
        self._lost = [
            track
            for track in self._lost
            if self._clock - track.place.clock <= ID_SECONDS
            or self._frame - track.place.frame <= ID_FRAMES
        ]
        followed = [track.place.box for track in self._live]
        missing = [track.trusted.box for track in self._lost if track.proven_in]
        return self._schedule.is_due(self._frame, picture, followed, missing)

    def _no_faces(self, picture: Picture) -> Faces:
        boxes = np.zeros((0, 4), np.float32)
        if self._nothing is None:
            self._nothing = self.aligner.locate(picture, boxes, None)
        return self.aligner.as_faces(picture, boxes, self._nothing)

    def _follow(self, picture: Picture, tracks: list[Track], min_logit: float) -> Faces:
        """Locate each face from where it should be. Those over `min_logit` live on."""
        placed = [(track, *self._start(track)) for track in tracks]
        placed = [each for each in placed if _is_on(picture, each[1])]
        if not placed:
            return self._no_faces(picture)
        tracks, corners, shapes = map(list, zip(*placed, strict=True))
        boxes, starts, rolls = np.array(corners, np.float32), None, None
        if self._mean is not None:
            starts = _real(shapes)
        elif head := head_of(self._scheme):
            rolls = np.radians(head.fit(_real([track.shape for track in tracks])).angles[:, 2])

        def locate(picture: Picture, boxes: Array) -> tuple[Array, Located]:
            return boxes, self.aligner.locate(picture, boxes, starts)

        located = locate_rolled(locate, picture, boxes, rolls)[1]
        found = _complex(located.judged)
        places = [self._place(*pair) for pair in zip(found, corners, strict=True)]
        logits = [[1, 1]] * len(boxes)
        if located.logits is not None:
            logits = located.logits.numpy(force=True)[:, : FACE + 1].tolist()
        order = [i for i in range(len(boxes)) if logits[i][FACE] > min_logit]
        if len(order) > 1 and min_logit > -np.inf:
            # Of two that end on one face, it is the one's that was going there.
            order.sort(key=lambda i: tracks[i].doubt(places[i]))
        kept: list[int] = []
        taken = [track.place for track in self._live]
        for i in order:
            if all(places[i].distance(other) >= SAME_FACE for other in taken):
                tracks[i].move(found[i], places[i], min(logits[i]) > 0)
                taken.append(places[i])
                kept.append(i)
        kept.sort()
        self._live += [tracks[i] for i in kept]
        faces = self.aligner.as_faces(picture, boxes, located)
        return faces if len(kept) == len(boxes) else faces[kept]

    def _place(self, shape: Array, box: Sequence[float]) -> Place:
        size = ((box[2] - box[0]) * (box[3] - box[1])) ** 0.5
        return Place(complex(shape.sum()) / len(shape), size, self._frame, self._clock)

    def _start(self, track: Track) -> tuple[list[float], Array | None]:
        """A box, and in its units the mean shape fitted to the last result.

        A cascade that started from its own last result would drift.
        """
        if self._mean is None:
            points = torch.from_numpy(_real(track.shape + track.velocity))
            return self._scheme.boxes(points).tolist(), None
        shape = track.shape - track.place.centre
        turn, spread = complex(np.vdot(self._mean, shape)), float(np.vdot(shape, shape).real)
        turn, half = turn / (abs(turn) or 1), spread**0.5 / self._radius / 2
        centre = track.place.centre + track.velocity - 2 * half * turn * self._middle
        return square(centre, half), turn * self._start_shape

    def _sightings(self, faces: Faces) -> list[tuple[Array, Place, float]]:
        columns = _complex(faces.judged.points), faces.boxes.tolist(), faces.confidence.tolist()
        return [(s, self._place(s, box), c) for s, box, c in zip(*columns, strict=True)]

    def _track(self, sighting: tuple[Array, Place, float], old: Track | None = None) -> Track:
        shape, place, confidence = sighting
        if old is None:
            smoothers = [Smoother(self.aligner.landmarker.scheme), Smoother(self._scheme)]
            return Track(next(self._ids), smoothers, shape, place, place, confidence, self._frame)
        old.shape, old.place, old.confidence, old.velocity = shape, place, confidence, 0j
        if not self._has_judge:
            old.move(shape, place, True)
        return old

    def _given(self, picture: Picture, boxes: Array) -> list[Track]:
        for index, box in enumerate(boxes.tolist()):
            check_box(box, picture.width, picture.height, f"box {index}")
        faces = self.aligner.as_faces(picture, boxes, self.aligner.locate(picture, boxes, None))
        return [self._track(sighting) for sighting in self._sightings(faces)]

    def _detect(self, picture: Picture) -> tuple[Faces, list[Track]]:
        """The faces that are new, or back again."""
        faces = self.aligner.find(picture, self.min_face)
        sightings, kept = self._sightings(faces), []
        for index, (_, place, confidence) in enumerate(sightings):
            same = [track for track in self._live if track.place.distance(place) < SAME_FACE]
            for track in same:
                track.confidence = confidence
            kept += [index] * (not same)
        # The likeliest pairs first, so that no face takes its neighbour's id.
        choices = ((sightings[i][1], i, track) for i in kept for track in self._lost)
        pairs = [(t.doubt(place), i, t) for place, i, t in choices if t.may_be_at(place)]
        back: dict[int, Track] = {}
        for _, index, track in sorted(pairs, key=lambda pair: pair[0]):
            if index not in back and track not in back.values():
                back[index] = track
        # Where there is not room for all, those who are back come first.
        room = int(min(self.max_faces - len(self._live), len(kept)))
        kept = sorted(kept, key=lambda index: index not in back)[:room]
        return faces[kept], [self._track(sightings[index], back.get(index)) for index in kept]

    def _check_likeness(self, picture: Picture, track: Track) -> None:
        """A face that is not followed takes the points with it as it passes. Bring them back."""
        box = track.place.box
        if track.recognised is None or self._clock - track.recognised[1].clock > _RECALL_SECONDS:
            track.recognised = Likeness(picture, box), track.trusted
            return
        likeness, last = track.recognised
        if likeness.recognise(picture, box):
            track.recognised = likeness, track.trusted
        elif last.distance(track.place) > _CLEAR:
            best = likeness.correlation(picture, box)
            for sighting in self._sightings(self.aligner.find(picture, self.min_face)):
                place = sighting[1]
                is_free = all(place.distance(each.place) >= SAME_FACE for each in self._live)
                is_near = is_free and last.surprise(place) < SAME_PLACE
                if is_near and (correlation := likeness.correlation(picture, place.box)) > best:
                    best, track.trusted = correlation, last
                    self._track(sighting, track)

    def _result(self, parts: list[Faces]) -> Faces:
        faces, live = parts[0], self._live
        if len(parts) > 1:
            for name in ("points", "scores", "fitness", "logits", "base_points"):
                if getattr(faces, name) is not None:
                    setattr(faces, name, torch.cat([getattr(part, name) for part in parts]))
        for part, name in enumerate(("points", "base_points") * self.smooth * bool(live)):
            if (points := getattr(faces, name)) is not None:
                pairs = zip(live, _complex(points), strict=True)
                shapes = [track.smoothers[part](shape, track.place.size) for track, shape in pairs]
                setattr(faces, name, _like(_real(shapes), points))
        ids, points = [track.id for track in live], faces.points
        faces.confidence = _like(np.array([t.confidence for t in live], np.float32), points)
        faces.ids, faces.time = _like(np.array(ids, np.int64), points), self._time
        if live:
            judged = points if faces.base_points is None else faces.base_points
            faces.boxes = self._scheme.boxes(judged, is_whole=True)
        rows = sorted(range(len(ids)), key=ids.__getitem__)
        if self.min_score:
            scores = faces.scores.tolist()
            rows = [row for row in rows if scores[row] >= self.min_score]
        return faces if rows == [*range(len(ids))] else faces[rows]


def _like(values: Array, other: torch.Tensor) -> torch.Tensor:
    tensor = torch.from_numpy(values)
    return tensor if other.is_cpu else tensor.to(other.device)


def _complex(points: torch.Tensor) -> Array:
    return np.array(points.numpy(force=True), np.float32, order="C").view(np.complex64)[..., 0]


def _real(shapes: Array | Sequence[Array]) -> Array:
    return np.array(shapes, np.complex64)[..., None].view(np.float32)


def _is_on(picture: Picture, box: list[float]) -> bool:
    x0, y0, x1, y1 = box
    side = min(x1 - x0, y1 - y0)
    inside = 0 <= (x0 + x1) / 2 < picture.width - 1 and 0 <= (y0 + y1) / 2 < picture.height - 1
    return inside and _MIN_FACE <= side <= 4 * max(picture.width, picture.height)
