import numpy as np
import pytest
import torch

from torch_align import IBUG68, WFLW98, Scheme
from torch_align.images.video import Video
from torch_align.inference.smoothing import Smoother

NUMBERED = Scheme("numbered", [str(index) for index in range(68)])


def openings(shapes):
    """The eyes' aspect ratios, and the usual measures of the mouth, of (T, 68) shapes."""

    def ratio(corners, *gaps):
        lengths = [abs(shapes[:, a] - shapes[:, b]) for a, b in (corners, *gaps)]
        return np.mean(lengths[1:], 0) / lengths[0]

    eyes = ratio((36, 39), (37, 41), (38, 40)), ratio((42, 45), (43, 47), (44, 46))
    inner = ratio((60, 64), (61, 67), (62, 66), (63, 65))
    return np.stack((*eyes, inner, ratio((48, 54), (62, 66)), ratio((48, 54), (51, 57))))


def as_complex(points):
    return torch.view_as_complex(points.contiguous()).numpy()


def smoothed(shapes, scheme):
    smoother, size = Smoother(scheme), (np.ptp(shapes[0].real) * np.ptp(shapes[0].imag)) ** 0.5
    return np.stack([smoother(shape, size) for shape in shapes.astype(np.complex64)])


def noisy(face, share, frames=60):
    noise = np.random.default_rng(0).normal(0, share * np.ptp(face.real), (2, frames, len(face)))
    return face + noise[0] + 1j * noise[1]


@pytest.mark.parametrize("scheme", [IBUG68, NUMBERED], ids=lambda scheme: scheme.name)
@pytest.mark.parametrize("noise", [0, 0.002, 0.01])
@pytest.mark.parametrize("scale", [0.2, 3j])
def test_quick_blinks_and_words_come_through(photo_face, scheme, noise, scale):
    shapes = noisy(scale * as_complex(photo_face.points[0]), noise)
    for frames, share in (([10], 1), ([20, 21], 0.4), (range(30, 45), 0.7)):
        for top, bottom in ((37, 41), (38, 40), (43, 47), (44, 46)):
            shapes[frames, top] += share * (shapes[frames, bottom] - shapes[frames, top])
    shapes[::7, [56, 57, 58, 65, 66, 67]] += 4j * scale
    assert np.ptp(openings(shapes)[0]) > 0.2
    assert abs(openings(smoothed(shapes, scheme)) - openings(shapes)).max() < 0.03


def test_the_lids_of_98_points_are_known_too():
    shapes = noisy(np.exp(1j * np.arange(98)) * 50, 0.01)
    raw, smooth = (
        abs(s[:, 62] - s[:, 66]) / abs(s[:, 60] - s[:, 64])
        for s in (shapes, smoothed(shapes, WFLW98))
    )
    assert abs(smooth - raw).max() == pytest.approx(0.015, abs=0.001)


@pytest.mark.parametrize("noise", [0.001, 0.008])
def test_a_still_face_keeps_under_a_third_of_its_jitter(photo_face, noise):
    shapes = noisy(as_complex(photo_face.points[0]), noise)
    raw, smooth = (abs(np.diff(s, axis=0)).mean() for s in (shapes, smoothed(shapes, IBUG68)))
    assert smooth < raw / 3


@pytest.mark.parametrize("clip", ["expressions.mp4", "head_turn.mp4"])
def test_real_eyes_and_mouths_open_as_they_do_unsmoothed(aligner, real_data, clip):
    trackers = aligner.tracker(max_faces=1), aligner.tracker(max_faces=1, smooth=False)
    frames = zip(range(90), Video(real_data / "video" / clip), strict=False)
    points = torch.stack([torch.cat([t(frame).points for t in trackers]) for _, frame in frames], 1)
    smooth, raw = map(openings, as_complex(points))
    assert 0 < abs(smooth - raw).max() < 0.03
