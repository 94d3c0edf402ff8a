"""Ways of making a face harder: functions of an `Example`, a level and a generator."""

import cv2
import numpy as np

from torch_align.geometry.boxes import box_size
from torch_align.images.augmentation import Example, resize_and_roll


def blur(face: Example, percent: float, _: np.random.Generator) -> Example:
    return face._replace(
        pixels=cv2.GaussianBlur(face.pixels, (0, 0), percent / 100 * box_size(face.box))
    )


def noise(face: Example, grey_levels: float, random: np.random.Generator) -> Example:
    noisy = face.pixels + random.normal(0, grey_levels, face.pixels.shape)
    return face._replace(pixels=noisy.clip(0, 255).round().astype(np.uint8))


def jpeg(face: Example, quality: int, _: np.random.Generator) -> Example:
    encoded = cv2.imencode(".jpg", face.pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return face._replace(pixels=cv2.imdecode(encoded, cv2.IMREAD_COLOR)[..., ::-1].copy())


def darkness(face: Example, stops: float, random: np.random.Generator) -> Example:
    return noise(face._replace(pixels=face.pixels * 2.0**-stops), 1, random)


def occlusion(face: Example, percent: float, random: np.random.Generator) -> Example:
    sides = (face.box[2:] - face.box[:2]) * (percent / 100) ** 0.5
    start = random.uniform(face.box[:2], face.box[2:] - sides)
    corners = np.rint([start, start + sides]).astype(int).tolist()
    return face._replace(
        pixels=cv2.rectangle(face.pixels.copy(), *corners, random.integers(0, 256, 3).tolist(), -1)
    )


def size(face: Example, pixels: float, _: np.random.Generator) -> Example:
    return resize_and_roll(face, float(pixels / box_size(face.box)))


def roll(face: Example, degrees: float, random: np.random.Generator) -> Example:
    return resize_and_roll(face, roll=float(degrees * random.choice((-1, 1))))


def shift(face: Example, percent: float, random: np.random.Generator) -> Example:
    angle = random.uniform(0, 2 * np.pi)
    move = percent / 100 * box_size(face.box) * np.array([np.cos(angle), np.sin(angle)])
    return face._replace(box=(face.box + np.tile(move, 2)).astype(np.float32))


# Each with its unit and its levels.
CORRUPTIONS = {
    blur: ("blur, % of the face", (1, 2, 4, 6)),
    noise: ("noise, grey levels", (15, 30, 60, 100)),
    jpeg: ("JPEG quality", (30, 12, 6, 2)),
    darkness: ("darkness, stops", (2, 4, 5, 6)),
    occlusion: ("occlusion, % of the box", (5, 15, 30, 45)),
    size: ("face size, pixels", (80, 48, 32, 20)),
    roll: ("roll, degrees", (15, 30, 45, 60)),
    shift: ("box shift, % of the face", (10, 20, 30, 40)),
}
