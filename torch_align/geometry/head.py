"""A mean head in three dimensions: a face's pose, and the points that the face itself hides."""

from functools import cache
from typing import NamedTuple, cast

import numpy as np

from torch_align.arrays import Array
from torch_align.geometry.rotations import angles_of, yaws_of
from torch_align.geometry.schemes import IBUG68, Scheme

# The yaws of the five views, in degrees.
VIEWS = (-90, -45, 0, 45, 90)

# The left half: x, y and z (away from the camera) and how far faces stray from that, in hundredths
# of a face; and the yaw past which the point is hidden. It is level where AFLW2000's head is. From
# scripts/measure_head.py.
_HALF = {
    "jaw_left_0": (-53.9, -24.1, 47.3, 6.6, 38),
    "jaw_left_1": (-53.1, -8.8, 45.0, 6.3, 45),
    "jaw_left_2": (-50.7, 6.4, 44.1, 6.5, 47),
    "jaw_left_3": (-47.3, 19.4, 40.1, 6.2, 47),
    "jaw_left_4": (-41.9, 30.7, 33.2, 5.7, 46),
    "jaw_left_5": (-34.0, 39.9, 23.5, 5.0, 46),
    "jaw_left_6": (-24.5, 47.0, 12.2, 4.4, 46),
    "jaw_left_7": (-13.6, 52.1, 0.1, 3.8, 49),
    "jaw_middle": (0.0, 53.3, -8.2, 4.0, 180),
    "brow_left_0": (-42.4, -39.7, 5.3, 3.9, 18),
    "brow_left_1": (-35.9, -44.3, 0.1, 3.3, 27),
    "brow_left_2": (-27.7, -45.7, -5.2, 3.1, 40),
    "brow_left_3": (-19.3, -44.7, -9.8, 3.0, 60),
    "brow_left_4": (-11.3, -41.5, -12.5, 3.3, 65),
    "nose_bridge_0": (0.0, -29.5, -13.1, 2.5, 180),
    "nose_bridge_1": (0.0, -21.2, -18.2, 2.2, 180),
    "nose_bridge_2": (0.0, -13.0, -24.0, 2.3, 180),
    "nose_tip": (0.0, -4.9, -29.5, 2.8, 180),
    "nose_base_left_0": (-10.3, 4.4, -14.5, 2.1, 26),
    "nose_base_left_1": (-5.4, 5.2, -17.1, 1.9, 26),
    "nose_base_middle": (0.0, 5.8, -18.8, 2.0, 180),
    "left_eye_outer": (-34.5, -27.7, 2.5, 2.6, 33),
    "left_eye_top_outer": (-27.9, -31.9, -0.7, 2.8, 50),
    "left_eye_top_inner": (-19.1, -31.9, -3.2, 2.6, 60),
    "left_eye_inner": (-12.5, -26.3, -3.0, 2.0, 27),
    "left_eye_bottom_inner": (-20.3, -25.0, -2.8, 2.3, 49),
    "left_eye_bottom_outer": (-28.3, -25.1, -0.8, 2.5, 50),
    "mouth_left": (-19.5, 21.7, -5.3, 3.4, 35),
    "upper_lip_left_0": (-12.6, 17.5, -12.5, 2.5, 40),
    "upper_lip_left_1": (-4.8, 14.5, -18.2, 2.2, 62),
    "upper_lip_middle": (0.0, 15.5, -18.8, 2.1, 180),
    "lower_lip_middle": (0.0, 30.1, -15.8, 2.8, 180),
    "lower_lip_left_1": (-8.2, 29.0, -13.3, 2.8, 46),
    "lower_lip_left_0": (-14.4, 25.9, -9.4, 2.9, 41),
    "inner_mouth_left": (-18.1, 21.7, -5.7, 3.4, 35),
    "inner_upper_lip_left_0": (-4.9, 19.5, -15.9, 2.2, 46),
    "inner_upper_lip_middle": (0.0, 19.8, -16.5, 2.1, 180),
    "inner_lower_lip_middle": (0.0, 22.7, -15.3, 2.5, 180),
    "inner_lower_lip_left_0": (-5.1, 22.5, -14.5, 2.6, 47),
}
# A point fades out of the fit this many degrees before it is hidden, and over this many. Models
# put hidden points as if the face were less turned, and a fit that trusted them would agree.
_DOUBT, _FADE = 20.0, 10.0
_WEIGHINGS, _RIGID_STEPS = 4, 5
_FLOOR = 1e-6 * np.eye(3)


class Camera(NamedTuple):
    """Where N heads are. A point (x, y, z) is seen at `scale * rotation[:2] @ point + shift`.

    Attributes:
        rotation: (N, 3, 3)
        scale: (N, 1, 1)
        shift: (N, 1, 2)
    """

    rotation: Array
    scale: Array
    shift: Array

    @property
    def angles(self) -> Array:
        """(N, 3) yaw, pitch and roll in degrees, as `Faces.pose` gives them."""
        return angles_of(self.rotation)


def _nearest_rotation(affine: Array) -> tuple[Array, Array]:
    """The (N, 3, 3) rotations and (N, 1, 1) scales nearest to (N, 3, 2) projections."""
    left, stretches, right = np.linalg.svd(affine, full_matrices=False)
    across, down = (left @ right).transpose(2, 0, 1)
    away = across[:, [1, 2, 0]] * down[:, [2, 0, 1]] - across[:, [2, 0, 1]] * down[:, [1, 2, 0]]
    return np.stack((across, down, away), 1), stretches.mean(1)[:, None, None]


class Head(NamedTuple):
    """The mean head's points of one scheme.

    Attributes:
        points: (L, 3)
        weights: (L,) in the fit.
        shown: (L, 2) the range of yaws at which each point is in view.
    """

    points: Array
    weights: Array
    shown: Array

    def in_view(self, yaws: Array) -> Array:
        """(N, L) whether each point is in view at (N,) yaws."""
        return self._margins(yaws) >= 0

    def _margins(self, yaws: Array) -> Array:
        return np.minimum(yaws[:, None] - self.shown[:, 0], self.shown[:, 1] - yaws[:, None])

    def fit(self, points: Array) -> Camera:
        """The camera that best explains (N, L, 2) points. NaN ones are left out."""
        known: Array = np.isfinite(points).all(2) * self.weights
        points, weights = np.nan_to_num(points.astype(np.float64)), known
        for _ in range(_WEIGHINGS):
            shares = (weights / np.maximum(weights.sum(1, keepdims=True), 1e-12))[:, None]
            centre, middle = shares @ self.points, shares @ points
            weighted = (self.points - centre).transpose(0, 2, 1) * shares
            spread, seen = weighted @ (self.points - centre) + _FLOOR, weighted @ points
            rotation, scale = _nearest_rotation(np.linalg.solve(spread, seen))
            weights = known * (1.001 + np.tanh((self._margins(yaws_of(rotation)) - _DOUBT) / _FADE))
        for _ in range(_RIGID_STEPS):
            # Procrustes in three dimensions, with the depths that the last step implies.
            depths = scale * spread @ rotation[:, 2, :, None]
            left, values, right = np.linalg.svd(np.concatenate((seen, depths), 2))
            rotation = (left @ right).transpose(0, 2, 1)
            scale = (values.sum(1) / np.trace(spread, 0, 1, 2))[:, None, None]
        return Camera(rotation, scale, middle - scale * centre @ rotation[:, :2].transpose(0, 2, 1))

    def project(self, camera: Camera) -> Array:
        """The (N, L, 2) places of the head's points."""
        return camera.scale * self.points @ camera.rotation[:, :2].transpose(0, 2, 1) + camera.shift


@cache
def named_points() -> dict[str, Array]:
    """For each of the 68 points and their groups: x, y, z, its weight, and its range of yaws."""
    table = np.empty((len(IBUG68), 6))
    for name, (x, y, z, stray, limit) in _HALF.items():
        index = IBUG68.names.index(name)
        table[index] = x, y, z, 1 / stray, -180, limit
        table[IBUG68.mirror[index]] = -x, y, z, 1 / stray, -limit, 180
    rows = dict(zip(IBUG68.names, table, strict=True))
    return rows | {name: table[members].mean(0) for name, members in IBUG68.groups.items()}


@cache
def head_of(scheme: Scheme) -> Head | None:
    """The head for a scheme with five or more of the 68 points and their groups, or None.

    Its other points play no part in the fit, and are always in view.
    """
    rows = named_points()
    if len(set(scheme.names) & set(rows)) < 5:
        return None
    table = np.array([rows.get(name, (0, 0, 0, 0, -180, 180)) for name in scheme.names])
    return Head(table[:, :3], table[:, 3], table[:, 4:])


HEAD68 = cast(Head, head_of(IBUG68))
