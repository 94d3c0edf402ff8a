"""A head's rotation as angles in degrees: yaw, pitch and roll.

A rotation takes the head's axes to the camera's: x to the right, y down and z away.
"""

import numpy as np

from torch_align.arrays import Array


def yaws_of(rotations: Array) -> Array:
    return np.degrees(np.arctan2(-rotations[:, 2, 0], rotations[:, 2, 2]))


def angles_of(rotations: Array) -> Array:
    """The (N, 3) angles of `Faces.pose`: the head turns first, then nods, and rolls last."""
    across, down, away = rotations[:, :, 1].T
    pitch, roll = np.degrees((np.arcsin(np.clip(-away, -1, 1)), np.arctan2(-across, down)))
    return np.stack((yaws_of(rotations), pitch, roll), 1)


def aflw2000_angles(rotations: Array) -> Array:
    """Yaw, pitch and roll as AFLW2000 and 300W-LP have them, and so most head-pose networks.

    There the head rolls first, then turns, and nods last. On a profile, pitch and roll are then
    nearly the same motion, and each alone is unsteady.

    Args:
        rotations: (N, 3, 3), such as `faces.rotation`, on the CPU.

    Returns:
        (N, 3) in degrees.

    Examples:
        >>> aflw2000_angles(aflw2000_rotations(np.array([[40, -10, 5]]))).round().tolist()
        [[40.0, -10.0, 5.0]]
    """
    r = np.asarray(rotations)
    yaw, pitch = np.arcsin(r[:, 0, 2].clip(-1, 1)), np.arctan2(r[:, 1, 2], r[:, 2, 2])
    return np.degrees(np.stack((yaw, pitch, np.arctan2(-r[:, 0, 1], r[:, 0, 0])), 1))


def aflw2000_rotations(angles: Array) -> Array:
    """The (N, 3, 3) rotations that have these (N, 3) `aflw2000_angles`."""
    yaw, pitch, roll = np.radians(angles).T
    return _about(0, -pitch) @ _about(1, yaw) @ _about(2, roll)


def _about(axis: int, angles: Array) -> Array:
    rotations, i, j = np.tile(np.eye(3), (len(angles), 1, 1)), (axis + 1) % 3, (axis + 2) % 3
    rotations[:, i, i] = rotations[:, j, j] = np.cos(angles)
    rotations[:, j, i], rotations[:, i, j] = np.sin(angles), -np.sin(angles)
    return rotations
