"""New kinds of faces, painted onto ordinary ones: functions of RGB pixels and their 68 points."""

import cv2
import numpy as np


def _span(points: np.ndarray) -> float:
    return float(np.linalg.norm(points[36] - points[45]))


def masks(image: np.ndarray, points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    outline = np.rint(points[[*range(2, 15), 28]]).astype(np.int32)
    return cv2.fillPoly(image.copy(), [outline], random.integers(90, 256, 3).tolist(), cv2.LINE_AA)


def dark_glasses(image: np.ndarray, points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    image, span, colour = image.copy(), _span(points), random.integers(0, 40, 3).tolist()
    eyes = points[36:48].reshape(2, 6, 2).mean(1)
    angle = np.degrees(np.arctan2(*(eyes[1] - eyes[0])[::-1]))
    for eye in eyes:
        centre = eye + random.normal(0, 0.015 * span, 2)
        lens = (centre.tolist(), (span * random.uniform((0.55, 0.4), (0.65, 0.5))).tolist(), angle)
        cv2.ellipse(image, lens, colour, -1, cv2.LINE_AA)
    return cv2.line(image, *np.rint(eyes).astype(int).tolist(), colour, max(1, int(span / 20)))


def heavy_noise(image: np.ndarray, points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    noise = random.normal(0, 70, (*image.shape[:2], 1))
    return (image + noise).clip(0, 255).astype(np.uint8)


def line_drawings(image: np.ndarray, points: np.ndarray, _: np.random.Generator) -> np.ndarray:
    grey = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (0, 0), _span(points) / 80)
    # Thresholds follow the face's contrast, or a dim face would leave a blank page.
    left, top, width, height = cv2.boundingRect(points.clip(0))
    slopes = np.abs(np.int32(cv2.spatialGradient(grey[top : top + height, left : left + width])))
    strong = float(np.percentile(slopes.sum(0), 80))
    return cv2.cvtColor(255 - cv2.Canny(grey, strong / 2, strong), cv2.COLOR_GRAY2RGB)


def negatives(image: np.ndarray, points: np.ndarray, _: np.random.Generator) -> np.ndarray:
    return 255 - image


def stripes(image: np.ndarray, points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The shadows of a blind."""
    rows = np.arange(len(image)) * 2 * np.pi * 5 / _span(points) + random.uniform(0, 7)
    return (image * np.where(np.sin(rows) > 0, 1, 0.4)[:, None, None]).astype(np.uint8)


def striped_goggles(
    image: np.ndarray, points: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Large goggles of any colour, over a face that is painted with slanting stripes."""
    image, span = image.copy(), _span(points)
    outline = cv2.convexHull(np.rint(points).astype(np.int32))
    is_face = cv2.fillConvexPoly(np.zeros(image.shape[:2], np.uint8), outline, (1,)) > 0
    phases = np.indices(image.shape[:2]).sum(0) * 2 * np.pi * 2.5 / span + random.uniform(0, 7)
    image[is_face & (np.sin(phases) > 0)] = random.integers(0, 256, 3)
    lens, rim = random.integers(0, 256, (2, 3)).tolist()
    for eye in np.rint(points[36:48].reshape(2, 6, 2).mean(1)).astype(int).tolist():
        cv2.circle(image, eye, round(0.33 * span), lens, -1, cv2.LINE_AA)
        cv2.circle(image, eye, round(0.33 * span), rim, max(1, int(span / 12)), cv2.LINE_AA)
    return image


KINDS = (masks, dark_glasses, heavy_noise, line_drawings, negatives, stripes, striped_goggles)
