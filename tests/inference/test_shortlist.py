import numpy as np

from torch_align.inference.shortlist import Moment, Shortlist


def best(doubts, length, looks=None):
    """The frames chosen from a video of ten a second, and how many were ever held."""
    shortlist, places = Shortlist(length), set()
    looks = np.eye(len(doubts)) if looks is None else looks
    for frame, doubt in enumerate(doubts):
        moment = Moment("a", frame / 10, looks[frame])
        shortlist.offer((doubt, 0), moment, lambda place, frame=frame: places.add(place) or frame)
    return [place.item for place in shortlist.best()], len(places)


def test_a_peak_gives_one_frame_and_few_are_held():
    frames = np.arange(300)
    peaks = [top - np.abs(frames - at) for at, top in ((50, 100), (124, 90), (200, 80))]
    chosen, held = best(np.max(peaks, 0) + 200.0 * np.isin(frames, (50, 124, 125, 200)), 3)
    assert (chosen, held) == ([50, 124, 200], 9)


def test_doubt_that_only_rises_still_gives_many_frames():
    chosen, _ = best(np.arange(100), 5)
    assert (len(chosen), chosen[0]) == (5, 99)
    assert (np.diff(chosen) <= -5).all()


def test_frames_that_look_alike_are_one_however_far_apart():
    looks = np.eye(2)[np.arange(100) // 10 % 2]
    assert best(np.arange(100.0) % 10 == 5, 5, looks)[0] == [5, 15]
