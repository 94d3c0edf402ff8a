"""Drawing a face's eyes shut, since few labelled photos show them so."""

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.geometry.openings import eyes_of
from torch_align.geometry.schemes import Scheme


def shut_eyes(
    pixels: Array, points: Array, scheme: Scheme, random: np.random.Generator
) -> tuple[Array, Array]:
    """Copies with the upper lids stretched down. Eyes without labelled lids stay as they are."""
    pixels, points, left_open = pixels.copy(), points.copy(), random.random() ** 2 * 0.6
    eyes = eyes_of(scheme)
    for eye in eyes if random.random() < 0.85 or not eyes else random.choice(eyes, 1):
        if np.isfinite(points[eye]).all():
            points[eye[1:3]] = _lower_lid(pixels, points[eye], left_open + 0.1)
    return pixels, points


def _lower_lid(pixels: Array, eye: Array, left_open: float) -> Array:
    """Redraw one eye in place. Returns the upper lid's two points."""
    along = eye[3] - eye[0]
    width = float(np.hypot(*along))
    left, top = np.maximum(eye.mean(0) - width, 0).astype(int)
    patch = pixels[top : top + int(2 * width), left : left + int(2 * width)]
    if width < 6 or not patch.size:
        return eye[1:3]
    down = np.array([-along[1], along[0]]) * np.sign(along[0]) / width
    axes = np.column_stack((along / width, down))
    s, t = ((eye - eye[0]) @ axes).T
    grid = np.stack(np.meshgrid(*map(np.arange, patch.shape[::-1])), -1)
    grid_s, grid_t = np.moveaxis((grid + np.array([left, top]) - eye[0]) @ axes, -1, 0)

    def lids(where: Array) -> tuple[Array, Array]:
        upper = np.interp(where, s[:4], t[:4])
        return upper, np.maximum(np.interp(where, s[[0, 4, 5, 3]], t[[0, 4, 5, 3]]) - upper, 0)

    upper, gap = lids(grid_s)
    drop, skin = (1 - left_open) * gap, 0.35 * width
    stretched = (grid_t - upper + skin) / (skin + drop)
    squeezed = (upper + gap - grid_t) / (gap - drop + 1e-6)
    moved = drop * np.minimum(stretched, squeezed).clip(0, 1)
    source = (grid - moved[..., None] * down).astype(np.float32)
    patch[:] = cv2.remap(patch, source, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return eye[1:3] + (1 - left_open) * lids(s[1:3])[1][:, None] * down
