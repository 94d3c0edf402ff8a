"""Clips in which training photos of 300-W move over scenery from WIDER FACE's training scenes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from torch_align import Faces
from torch_align.formats.labels.pts import read_pts

# A cut-out is this many pixels square, and its face this many across.
SIDE, FACE = 640, 256


@dataclass
class Actor:
    """A head and shoulders, and for each frame its face's centre as x + iy, or NaN if absent."""

    pixels: np.ndarray
    points: np.ndarray
    size: float
    path: np.ndarray

    def matrix(self, frame: int) -> np.ndarray:
        turn = self.size / FACE * np.exp(0.12j * np.sin(frame / 13 + self.size))
        shift = self.path[frame] - turn * SIDE / 2 * (1 + 1j)
        return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])

    def labels(self, frame: int) -> np.ndarray:
        return self.points @ self.matrix(frame)[:, :2].T + self.matrix(frame)[:, 2]


class Studio:
    """Draws its photos by lot."""

    def __init__(self, data: Path, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.portraits = sorted((data / "300w/lfpw/trainset").glob("*.pts"))
        blocks = (data / "wider/train/label.txt").read_text().split("# ")[1:]
        self.scenes = [block.splitlines() for block in blocks]
        self.folder = data / "wider/train/images"
        self.mask = np.zeros((SIDE, SIDE), np.uint8)
        cv2.ellipse(self.mask, (320, 290), (165, 215), 0, 0, 360, 255, -1)
        cv2.ellipse(self.mask, (320, 580), (240, 110), 0, 0, 360, 255, -1)

    def actor(self, size: float, path: np.ndarray) -> Actor:
        labels = self.portraits[self.random.integers(len(self.portraits))]
        points, photo = read_pts(labels), cv2.imread(str(labels.with_suffix(".jpg")))[..., ::-1]
        scale = FACE / np.ptp(points, axis=0).prod() ** 0.5
        matrix = np.column_stack((scale * np.eye(2), SIDE / 2 - scale * points.mean(0)))
        pixels = cv2.warpAffine(photo, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)
        pixels = cv2.GaussianBlur(pixels, (0, 0), 0.3 * FACE / size)
        return Actor(np.dstack((pixels, self.mask)), scale * points + matrix[:, 2], size, path)

    def scenery(self, width: int, height: int) -> np.ndarray:
        """The part of a scene below its lowest face, where that is a large one."""
        while True:
            name, *faces = self.scenes[self.random.integers(len(self.scenes))]
            boxes = np.array([face.split()[:4] for face in faces], float).reshape(-1, 4)
            photo = cv2.imread(str(self.folder / name))[..., ::-1]
            part = photo[int((boxes[:, 1] + boxes[:, 3]).max(initial=0)) :]
            if len(part) > 0.4 * photo.shape[1]:
                return cv2.resize(part, (width, height), interpolation=cv2.INTER_CUBIC)

    def sway(self, centre: complex, size: float, frames: int) -> np.ndarray:
        angles = np.arange(frames)[:, None] / (11, 17) + self.random.uniform(0, 7, 2)
        return centre + size * np.sin(angles) @ (0.3, 0.12j)

    def film(
        self, size: tuple[int, int], frames: int, actors: list[Actor], pan: int = 0
    ) -> Iterator[np.ndarray]:
        """RGB frames with sensor noise. Later actors are in front. `pan` is in pixels a frame."""
        width, height = size
        scenery = self.scenery(width + pan * frames, height)
        noise = self.random.normal(0, 3, (height + 32, width, 3)).astype(np.int8)
        for frame in range(frames):
            pixels = scenery[:, pan * frame : pan * frame + width].copy()
            for actor in actors:
                if np.isfinite(actor.path[frame]):
                    layer = cv2.warpAffine(actor.pixels, actor.matrix(frame), size)
                    mask = cv2.compare(cv2.extractChannel(layer, 3), 250, cv2.CMP_GT)
                    cv2.copyTo(cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB), mask, pixels)
            yield cv2.add(pixels, noise[self.random.integers(32) :][:height], dtype=cv2.CV_8U)


def composed_clips(
    data: Path, seed: int, frames: int
) -> Iterator[tuple[str, Iterator[np.ndarray]]]:
    """The names and frames of clips of several sizes and kinds."""
    studio = Studio(data, seed)
    for width, height in ((640, 480), (1280, 720), (1920, 1080)):
        face = height / 3.5
        for name, count, pan in (
            ("one face", 1, 0),
            ("one face, panning", 1, height // 240),
            ("one face, away for a third", 1, 0),
            ("three faces", 3, 0),
        ):
            size = face / count**0.5
            places = width * (np.arange(count) + 0.5) / count + 0.45j * height
            actors = [studio.actor(size, studio.sway(place, size, frames)) for place in places]
            if "away" in name:
                actors[0].path[frames // 3 : 2 * frames // 3] = np.nan
            yield name, studio.film((width, height), frames, actors, pan)


HIDINGS = ("a board", "a board, and moves", "a pillar, walking", "a passing face", "a pausing face")


def hiding(studio: Studio, kind: str, rate: int) -> tuple[list[Actor], Iterator[np.ndarray]]:
    """The people of a clip in which the first is hidden for about a second, and its frames."""
    seconds, size, middle = np.arange(round(2.6 * rate)) / rate, 64, 240 + 100j
    side = studio.random.choice((-1, 1))

    def path(*places: float) -> np.ndarray:
        return middle + side * size * np.interp(seconds, (0, 0.8, 1.8, 2.6), places)

    if "pillar" in kind:
        first, cover = path(-3, -1.2, 1.2, 3), path(0, 0, 0, 0)
    else:
        first = path(0, 0, 0.7, 0.7) if "moves" in kind else path(0, 0, 0.2, 0.2)
        away = studio.random.choice((-2.8, 3)) if "pausing" in kind else 3
        cover = path(-2.8, -1, 1.2, 3) if "passing" in kind else path(-2.8, 0, 0.2, away)
    actors = [studio.actor(size, first), studio.actor(studio.random.uniform(1, 1.3) * size, cover)]
    if "face" not in kind:
        actors[1].size, board = (1.3 if "pillar" in kind else 1) * size, studio.scenery(SIDE, SIDE)
        actors[1].pixels = np.dstack((board, np.full((SIDE, SIDE), 255, np.uint8)))
    return actors[: 1 + ("face" in kind)], studio.film((480, 224), len(seconds), actors)


def id_of(faces: Faces, actor: Actor, frame: int) -> int | None:
    """The id of the face whose points are on this actor's."""
    errors = np.linalg.norm(faces.points.numpy() - actor.labels(frame), axis=2).mean(1)
    return int(faces.ids[errors.argmin()]) if (errors < 0.15 * actor.size).any() else None


def arrival(
    studio: Studio, size: float, company: bool, pan: int
) -> tuple[Actor, int, Iterator[np.ndarray]]:
    """A face that appears all at once, the frame in which it does, and the frames."""
    first, count = int(studio.random.integers(6, 16)), 32
    path = studio.sway(900 + 1j * studio.random.uniform(200, 500), size, count)
    path[:first] = np.nan
    actors = [studio.actor(size, path), studio.actor(150, studio.sway(300 + 360j, 150, count))]
    return actors[0], first, studio.film((1280, 720), count, actors[: 1 + company], pan)
