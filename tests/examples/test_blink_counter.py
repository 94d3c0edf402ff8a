import cv2
import numpy as np
import pytest

from examples.blink_counter import closures, main
from torch_align.images.video import Video
from torch_align.images.webm import VideoWriter

# Model-labelled from the frames: the first and last of each closure. Those of expressions.mp4 are a
# wink of each eye and then both eyes shut; its two squints and head_turn.mp4's half blink are none.
SEEN = {"expressions": [(16, 40), (46, 77), (88, 159)], "head_turn": [(38, 40)]}


def with_eyes_shut(photo, points):
    """Skin is drawn over each eye, and a line of lashes."""
    shut = photo.copy()
    for eye in points[36:42], points[42:48]:
        centre = eye.mean(0)
        x, y = np.rint(centre).astype(int).tolist()
        cv2.ellipse(shut, (x, y), (19, 10), 0, 0, 360, photo[y + 30, x].tolist(), -1)
        cv2.ellipse(shut, (x, y), (15, 3), 0, 0, 180, (30, 20, 20), 2, cv2.LINE_AA)
    return shut


def test_each_persons_closures_are_counted_with_their_times(photo, photo_face, tmp_path, capsys):
    heads = [
        p[100:380, 140:380] for p in (photo, with_eyes_shut(photo, photo_face.points[0].numpy()))
    ]
    with VideoWriter(path := tmp_path / "a.webm", 10) as clip:
        for left, right in zip("00100110", "00000001", strict=True):
            clip.write(np.hstack((heads[int(left)], heads[int(right)])))
    main([str(path)])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(": ", 1)[1] for line in lines] == [
        "closure 1, from 0.20 to 0.20 s",
        "closure 2, from 0.50 to 0.60 s",
        "closure 1, from 0.70 to 0.70 s",
        "3",
    ]


def test_time_out_of_sight_does_not_count_as_shut(aligner, photo, photo_face):
    shut, tracker = with_eyes_shut(photo, photo_face.points[0].numpy()), aligner.tracker()
    frames = photo, shut, 0 * photo, 0 * photo, shut, photo
    found = closures(tracker(frame, time=number / 4) for number, frame in enumerate(frames))
    assert list(found) == [(0, 0.25, 0.25), (0, 1.0, 1.0)]


def test_a_missing_video_is_named(tmp_path):
    with pytest.raises(SystemExit, match=r"none\.mp4: no such file"):
        main([str(tmp_path / "none.mp4")])


@pytest.mark.parametrize("clip", SEEN)
def test_real_closures_are_those_that_the_frames_show(aligner, real_data, clip):
    path = real_data / "video" / f"{clip}.mp4"
    found = np.array([times for _, *times in closures(aligner.track(path))]) * Video(path).rate
    np.testing.assert_allclose(found, SEEN[clip], atol=3.1)
