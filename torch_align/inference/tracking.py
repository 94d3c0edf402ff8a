"""Following faces from frame to frame. Shapes are (L,) complex numbers, x + iy."""

import itertools
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from torch_align.arrays import Array
from torch_align.geometry.boxes import BoxesLike, box_array, box_size, check_box
from torch_align.geometry.faces import FACE, Faces
from torch_align.geometry.head import head_of
from torch_align.images.picture import Channels, ImageLike, Picture
from torch_align.inference.rolled import locate_rolled
from torch_align.inference.smoothing import Smoother
from torch_align.models.judge import Judge
from torch_align.models.landmarker import Landmarker, Located
from torch_align.threads import own_threads

DETECT_EVERY = 5
# A face is lost when the judge's logit that the points are on one falls under this.
_LOST_LOGIT = -1.0
# A face that is found where one was lost, within this many frames, takes over its id.
_ID_FRAMES = 30
# Faces whose centres are within this share of the larger one's size are the same.
_SAME_FACE, _SAME_PLACE = 0.3, 1.0
_MIN_FACE = 6.0


class FaceFinder(Protocol):
    """What a tracker needs of an `Aligner`."""

    landmarker: Landmarker
    judge: Judge | None

    def find(self, picture: Picture, min_face: float) -> Faces: ...

    def locate(self, picture: Picture, boxes: Array, starts: Array | None) -> Located: ...

    def as_faces(self, picture: Picture, boxes: Array, located: Located) -> Faces: ...


@dataclass(eq=False)
class _Track:
    """One face. Its shape is that of the points which a judge reads."""

    id: int
    smoothers: list[Smoother]
    shape: Array
    size: float
    seen: int
    confidence: float
    velocity: complex = 0j

    def distance(self, shape: Array, size: float) -> float:
        return abs((self.shape - shape).sum()) / len(shape) / max(self.size, size)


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
    ) -> None:
        if detect_every < 1:
            raise ValueError(f"detect_every must be at least 1, not {detect_every}")
        self.aligner, self.min_face, self.smooth = aligner, min_face, smooth
        self.max_faces = float("inf") if max_faces is None else max_faces
        # Without a judge, only the detector can tell that a face is still there.
        self._has_judge, self.detect_every = aligner.judge is not None, detect_every
        self._boxes = box_array(boxes) if boxes is not None and len(boxes) else None
        self._scheme = aligner.landmarker.judged_scheme
        self._live: list[_Track] = []
        self._lost: list[_Track] = []
        self._frame = self._next_search = self._interval = 0
        self._ids = itertools.count()
        self._mean: Array | None = None
        if (start := aligner.landmarker.start_shape) is not None:
            self._mean = _complex(start)
            self._middle = self._mean.mean()
            self._mean = self._mean - self._middle
            self._radius = np.linalg.norm(self._mean)

    def __call__(self, image: ImageLike, channels: Channels = "rgb") -> Faces:
        """The next frame's faces, in the order of their `ids`. The arguments are `predict`'s."""
        with own_threads():
            return self._step(Picture.of(image, channels))

    def _step(self, picture: Picture) -> Faces:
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
            return self._result(parts)
        if len(self._live) < len(before):
            self._lost += [track for track in before if track not in self._live]
            self._next_search = self._interval = 0
        if not self._live or (
            self._frame >= self._next_search and len(self._live) < self.max_faces
        ):
            faces, new = self._detect(picture)
            if self._has_judge:
                # Located as later frames will be, or the points would jump after the first.
                faces = self._follow(picture, new, -np.inf)
            else:
                self._live += new
            parts.append(faces)
            # After a loss the detector looks often, and then less and less so.
            interval = max(2 * self._interval, 1) if self._lost else self.detect_every
            self._interval = min(interval, self.detect_every)
            self._next_search = self._frame + self._interval
        return self._result(parts)

    def _follow(self, picture: Picture, tracks: list[_Track], min_logit: float) -> Faces:
        """Locate each face from where it should be. Those over `min_logit` live on."""
        placed = [(track, *self._start(track)) for track in tracks]
        placed = [each for each in placed if _is_on(picture, each[1])]
        boxes = np.array([box for _, box, _ in placed], np.float32).reshape(-1, 4)
        starts = rolls = None
        if self._mean is not None and placed:
            starts = _real(np.array([start for *_, start in placed]))
        elif placed and (head := head_of(self._scheme)):
            rolls = np.radians(head.fit(_real([track.shape for track, *_ in placed])).angles[:, 2])

        def locate(picture: Picture, boxes: Array) -> tuple[Array, Located]:
            return boxes, self.aligner.locate(picture, boxes, starts)

        located, kept = locate_rolled(locate, picture, boxes, rolls)[1], []
        logits = [0] * len(boxes) if located.logits is None else located.logits[:, FACE].tolist()
        columns = _complex(located.judged), logits, box_size(boxes).tolist()
        for index, ((track, *_), shape, logit, size) in enumerate(
            zip(placed, *columns, strict=True)
        ):
            if logit > min_logit and not self._is_followed(shape, size):
                if track.seen < self._frame:
                    track.velocity = (shape - track.shape).sum() / len(shape)
                track.shape, track.size, track.seen = shape, size, self._frame
                self._live.append(track)
                kept.append(index)
        faces = self.aligner.as_faces(picture, boxes, located)
        return faces if len(kept) == len(boxes) else faces[kept]

    def _start(self, track: _Track) -> tuple[list[float], Array | None]:
        """A box, and in its units the mean shape fitted to the last result.

        A cascade that started from its own last result would drift.
        """
        shape = track.shape + track.velocity
        if self._mean is None:
            points = torch.from_numpy(_real(shape))
            return self._scheme.boxes(points).tolist(), None
        centre = shape.sum() / len(shape)
        shape = shape - centre
        turn = np.vdot(self._mean, shape)
        turn, half = turn / (abs(turn) or 1), np.vdot(shape, shape).real ** 0.5 / self._radius / 2
        centre -= 2 * half * turn * self._middle
        box = [centre.real - half, centre.imag - half, centre.real + half, centre.imag + half]
        return box, turn * (self._mean + self._middle)

    def _is_followed(self, shape: Array, size: float) -> bool:
        return any(track.distance(shape, size) < _SAME_FACE for track in self._live)

    def _given(self, picture: Picture, boxes: Array) -> list[_Track]:
        for index, box in enumerate(boxes.tolist()):
            check_box(box, picture.width, picture.height, f"box {index}")
        faces = self.aligner.as_faces(picture, boxes, self.aligner.locate(picture, boxes, None))
        columns = _complex(faces.judged.points), box_size(boxes).tolist(), faces.confidence.tolist()
        return [
            _Track(*self._newcomer(), shape, size, self._frame, confidence)
            for shape, size, confidence in zip(*columns, strict=True)
        ]

    def _newcomer(self) -> tuple[int, list[Smoother]]:
        return next(self._ids), [Smoother(self.aligner.landmarker.scheme), Smoother(self._scheme)]

    def _detect(self, picture: Picture) -> tuple[Faces, list[_Track]]:
        """The faces that are new, or back again."""
        faces = self.aligner.find(picture, self.min_face)
        shapes, sizes = _complex(faces.judged.points), box_size(faces.boxes).tolist()
        kept = [i for i in range(len(faces)) if not self._is_followed(shapes[i], sizes[i])]
        confidence = faces.confidence.tolist()
        for track, i in itertools.product(self._live, range(len(faces))):
            if track.distance(shapes[i], sizes[i]) < _SAME_FACE:
                track.confidence = confidence[i]
        kept = kept[: int(min(self.max_faces - len(self._live), len(kept)))]
        self._lost = [track for track in self._lost if self._frame - track.seen <= _ID_FRAMES]
        # The nearest pairs first, so that no face takes its neighbour's id.
        pairs = [(t.distance(shapes[i], sizes[i]), i, t) for i in kept for t in self._lost]
        back: dict[int, _Track] = {}
        for distance, index, track in sorted(pairs, key=lambda pair: pair[0]):
            if distance < _SAME_PLACE and index not in back and track in self._lost:
                self._lost.remove(track)
                back[index] = track
        tracks = []
        for index in kept:
            old = back.get(index)
            known = (old.id, old.smoothers) if old else self._newcomer()
            tracks.append(
                _Track(*known, shapes[index], sizes[index], self._frame, confidence[index])
            )
        return faces[kept], tracks

    def _result(self, parts: list[Faces]) -> Faces:
        faces = parts[0]
        if len(parts) > 1:
            for name in ("points", "scores", "fitness", "logits", "base_points"):
                if getattr(faces, name) is not None:
                    setattr(faces, name, torch.cat([getattr(part, name) for part in parts]))
        for part, name in enumerate(("points", "base_points") * self.smooth * bool(self._live)):
            if (points := getattr(faces, name)) is not None:
                pairs = zip(self._live, _complex(points), strict=True)
                shapes = [track.smoothers[part](shape, track.size) for track, shape in pairs]
                setattr(faces, name, torch.from_numpy(_real(shapes)).to(points))
        faces.confidence = faces.points.new_tensor([track.confidence for track in self._live])
        ids = [track.id for track in self._live]
        faces.boxes = self._scheme.boxes(faces.judged.points)
        faces.ids = torch.tensor(ids, dtype=torch.int64, device=faces.points.device)
        return faces if ids == sorted(ids) else faces[faces.ids.argsort()]


def _complex(points: torch.Tensor) -> Array:
    return np.array(points.numpy(force=True), np.float32, order="C").view(np.complex64)[..., 0]


def _real(shapes: Array | list[Array]) -> Array:
    return np.array(shapes, np.complex64)[..., None].view(np.float32)


def _is_on(picture: Picture, box: list[float]) -> bool:
    x0, y0, x1, y1 = box
    side = min(x1 - x0, y1 - y0)
    inside = 0 <= (x0 + x1) / 2 < picture.width - 1 and 0 <= (y0 + y1) / 2 < picture.height - 1
    return inside and _MIN_FACE <= side <= 4 * max(picture.width, picture.height)
