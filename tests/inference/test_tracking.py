import csv
import json

import cv2
import numpy as np
import pytest
import torch

import torch_align
from tests.helpers import eye_span_error
from torch_align.cli import main
from torch_align.images.video import Video
from torch_align.images.webm import VideoWriter


@pytest.fixture(scope="module")
def head(photo):
    return cv2.resize(photo[40:440, 90:430], None, fx=0.4, fy=0.4, interpolation=cv2.INTER_AREA)


def scene(head, *lefts):
    frame = np.full((200, 640, 3), 90, np.uint8)
    for left in lefts:
        frame[20 : 20 + len(head), left : left + head.shape[1]] = head
    return frame


@pytest.fixture(scope="module")
def clip(head, tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "видео.WEBM"
    with VideoWriter(path, 25) as writer:
        for frame in range(10):
            writer.write(scene(head, *([10 + 3 * frame, 400] if frame != 7 else [])))
    return path


@pytest.mark.parametrize("name", ["face68", "face68_multiview", "face5", "mtcnn"])
def test_faces_keep_their_ids_as_they_move_and_after_a_gap(name, head):
    frames = [scene(head, 10 + 9 * i, 490 - 9 * i) for i in range(8)]
    frames[4] = scene(head)
    results = list(torch_align.load(name).track(frames))
    assert [len(faces) for faces in results] == [2, 2, 2, 2, 0, 2, 2, 2]
    lefts = {int(faces.ids[faces.boxes[:, 0].argmin()]) for faces in results if len(faces)}
    assert len(lefts) == 1
    assert results[-1].ids.tolist() == [0, 1]


def test_a_whole_frame_is_searched_only_at_first_and_for_a_newcomer(head, monkeypatch):
    aligner, calls = torch_align.load(), []
    find = aligner.detector.candidates
    monkeypatch.setattr(aligner.detector, "candidates", lambda *a: calls.append(1) or find(*a))
    frames = [scene(head, 10)] * 6 + [scene(head, 10, 300)] * 9
    results = list(aligner.track(frames))
    assert len(calls) == 2
    assert results[10].ids.tolist() == results[-1].ids.tolist() == [0, 1]
    assert results[-1].confidence.min() > 0.9
    assert {len(faces) for faces in aligner.track(frames, max_faces=1)} == {1}


@pytest.mark.parametrize("name", ["face68", "face68_multiview", "face5"])
def test_a_full_turn_is_followed(name, head):
    rolls = np.arange(0, 361, 12)
    turns = (cv2.getRotationMatrix2D((100, 100), -float(roll), 1) for roll in rolls)
    frames = (cv2.warpAffine(scene(head, 30), turn, (200, 200)) for turn in turns)
    results = list(torch_align.load(name).track(frames, smooth=False))
    assert [faces.ids.tolist() for faces in results] == [[0]] * len(rolls)
    found = np.unwrap([faces.pose[0, 2] for faces in results], period=360)
    np.testing.assert_allclose(found - found[0], rolls, atol=8)


def test_a_face_is_found_at_once_after_a_cut(aligner, head, photo):
    frames = [scene(head, 10)] * 3 + [scene(head, 450)] * 2 + [photo, photo[:30, :30], photo]
    for frame, faces in zip(frames, aligner.track(frames), strict=True):
        expected = aligner.predict(frame)
        assert len(faces) == len(expected)
        assert not len(faces) or eye_span_error(faces.points, expected.points) < 3


def test_smoothing_cuts_jitter_to_a_third(aligner, head):
    random = np.random.default_rng(0)
    frames = [
        (head + random.normal(0, 6, head.shape)).clip(0, 255).astype(np.uint8) for _ in range(40)
    ]

    def jitter(results):
        return torch.cat([faces.points for faces in results]).diff(dim=0).norm(dim=2).mean()

    assert jitter(aligner.track(frames)) < jitter(aligner.predict(frames)) / 3
    assert jitter(aligner.track(frames)) < jitter(aligner.track(frames, smooth=False)) / 3


@pytest.mark.parametrize("speed", [2, 20])
def test_a_pan_is_followed_within_a_frame(aligner, head, speed):
    points = torch.cat([f.points for f in aligner.track(scene(head, speed * i) for i in range(20))])
    lags = speed * torch.arange(20) - (points - points[0])[..., 0].mean(1)
    assert lags.abs().max() < speed / 2


def test_a_face_that_leaves_the_picture_is_dropped(aligner, head):
    wide = scene(head, 200)
    counts = [
        len(faces) for faces in aligner.track(wide[:, 15 * i : 15 * i + 340] for i in range(21))
    ]
    assert counts[:14] == [1] * 14
    assert counts[-1] == 0


def test_a_video_gives_one_result_a_frame(aligner, clip):
    assert [len(faces) for faces in aligner.track(clip)] == [2] * 7 + [0, 2, 2]


def test_a_bad_video_is_named(aligner, tmp_path):
    (tmp_path / "text.mp4").write_text("not a video")
    for name, cause in (("text.mp4", "not a video"), ("none.mp4", "no such file")):
        with pytest.raises(OSError, match=f"{name}: .*{cause}"):
            aligner.track(tmp_path / name)


def test_the_command_writes_an_overlay_and_a_row_a_face_a_frame(clip, tmp_path):
    assert (
        main(["predict", str(clip), "--draw", str(tmp_path), "--output", str(tmp_path / "a.csv")])
        == 0
    )
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8").splitlines()))
    assert [(r["frame"], r["id"]) for r in rows] == [
        (str(f), i) for f in range(10) if f != 7 for i in "01"
    ]
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", f"{clip.name}.landmarks.webm"}
    drawn = Video(tmp_path / f"{clip.name}.landmarks.webm")
    assert drawn.rate == 25
    changes = [
        np.abs(a.rgb() - b.rgb().astype(int)).max() for a, b in zip(drawn, Video(clip), strict=True)
    ]
    assert changes[0] > 80 > changes[7]


def test_an_interrupted_camera_leaves_its_results(clip, tmp_path, monkeypatch, capsys):
    class Camera:
        def __init__(self, index, real=cv2.VideoCapture):
            self.file = real(str(clip))

        def __getattr__(self, name):
            return getattr(self.file, name)

        def read(self):
            if self.file.get(cv2.CAP_PROP_POS_FRAMES) == 4:
                raise KeyboardInterrupt
            return self.file.read()

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    monkeypatch.setattr("torch_align.images.video.perf_counter", iter([7, 7.5, 7.75, 9]).__next__)
    monkeypatch.chdir(tmp_path)
    assert main(["predict", "0", "--output", "live.json"]) == 0
    records = json.loads((tmp_path / "live.json").read_text())
    assert [record["frame"] for record in records] == [0, 1, 2, 3]
    assert [record["time"] for record in records] == [0, 0.5, 0.75, 2]


@pytest.mark.parametrize("name", ["face68", "face5"])
def test_starting_boxes_are_followed_where_the_detector_finds_nothing(name, photo, photo_face):
    aligner = torch_align.load(name, detector=lambda _: np.zeros((0, 4)))
    frames = [np.roll(np.hstack((photo, photo)), 4 * step, 1) for step in range(6)]
    boxes = photo_face.boxes + torch.tensor([[512, 0, 512, 0], [0, 0, 0, 0]])
    first, *_, last = aligner.track(frames, boxes=boxes)
    assert first.ids.tolist() == last.ids.tolist() == [0, 1]
    assert first.points[0, :, 0].min() > 512
    assert (last.points - first.points - torch.tensor([20, 0])).abs().max() < 3
    with pytest.raises(ValueError, match=r"box 0 .* off the"):
        next(aligner.track(frames, boxes=boxes + 5000))


def test_results_have_their_times(aligner, head, tmp_path):
    with VideoWriter(path := tmp_path / "a.webm", 25) as writer:
        for time, lefts in ((0, [10]), (0.02, []), (0.75, [10])):
            writer.write(scene(head, *lefts), time)
    assert [faces[:1].time for faces in aligner.track(path)] == pytest.approx([0, 0.02, 0.75])
    for name in ("a.csv", "a.jsonl"):
        main(["predict", str(path), "--output", str(tmp_path / name), "--draw", str(tmp_path)])
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [row["time"] for row in rows] == ["0.0", "0.75"]
    records = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    drawn = Video(tmp_path / "a.webm.landmarks.webm").frames()
    assert [r["time"] for r in records] == [round(f.time, 6) for f in drawn] == [0, 0.02, 0.75]
    tracker = aligner.tracker()
    assert (tracker(head).time, tracker(head, time=7).time) == (None, 7)
    with pytest.raises(ValueError, match="finite"):
        tracker(head, time=float("nan"))


@pytest.mark.parametrize(("rate", "is_timed"), [(24, True), (120, True), (120, False)])
def test_a_face_that_is_hidden_for_a_second_keeps_its_id(aligner, head, rate, is_timed):
    tracker = aligner.tracker()
    frames = [scene(head, 200)] * 2 + [scene(head)] * rate + [scene(head, 240)]
    results = [tracker(f, time=i / rate if is_timed else None) for i, f in enumerate(frames)]
    assert [faces.ids.tolist() for faces in results] == [[0]] * 2 + [[]] * rate + [[0]]


def test_an_id_is_not_kept_for_long_or_far(aligner, head):
    for gap, left in ((40, 200), (2, 450)):
        tracker, frames = aligner.tracker(), [scene(head, 200), *[scene(head)] * gap]
        *_, last = (tracker(f, time=i / 10) for i, f in enumerate([*frames, scene(head, left)]))
        assert last.ids.tolist() == [1]


def test_a_face_that_walks_behind_a_pillar_keeps_its_id(aligner, head):
    frames = [scene(head, 12 * step) for step in range(34)]
    for frame in frames:
        frame[:, 170:350] = 60
    ids = [faces.ids.tolist() for faces in aligner.track(frames)]
    assert (ids[0], ids[16], ids[-1]) == ([0], [], [0])


@pytest.mark.parametrize("max_faces", [None, 1])
def test_a_face_keeps_its_id_as_another_passes_in_front(aligner, head, max_faces):
    other = cv2.addWeighted(head[:, ::-1], 0.7, 0 * head, 0, 0)
    other[:, :68] = other[:, :68, ::-1]
    tracker = aligner.tracker(max_faces=max_faces, boxes=aligner.predict(scene(head, 250)).boxes)
    for step in range(40):
        frame = scene(head, 250)
        frame[20 : 20 + len(head), 100 + 9 * step :][:, : head.shape[1]] = other
        faces = tracker(frame, time=step / 24)
    assert faces.ids.tolist() == [0, 1][:max_faces]
    assert 250 < faces.points[0, 30, 0] < 386


def test_a_face_under_min_score_is_left_out_and_keeps_its_id(aligner, head):
    frames = [scene(head, 10, 300) for _ in range(3)]
    frames[1][:, :200] = cv2.GaussianBlur(frames[1][:, :200], (0, 0), 3)
    every = list(aligner.track(frames))
    bar = (every[1].scores.min().item() + every[2].scores.min().item()) / 2
    sharp = every[1].ids[every[1].boxes[:, 0].argmax()].item()
    assert [f.ids.tolist() for f in aligner.track(frames, min_score=bar)] == [
        [0, 1],
        [sharp],
        [0, 1],
    ]
    with pytest.raises(ValueError, match="min_score"):
        aligner.tracker(min_score=2)


@pytest.mark.parametrize("kind", ["bgr", "grey", "float", "dark"])
def test_a_newcomer_is_seen_in_any_kind_of_frame(aligner, head, kind):
    change = {
        "bgr": lambda frame: frame[..., ::-1].copy(),
        "grey": lambda frame: frame[..., 1],
        "float": lambda frame: torch.from_numpy(frame).permute(2, 0, 1) / 255,
        "dark": lambda frame: frame // 10,
    }[kind]
    frames = map(change, [scene(head, 10)] + [scene(head, 10, 400)] * 5)
    *_, last = aligner.track(frames, channels="bgr" if kind == "bgr" else "rgb")
    assert last.ids.tolist() == [0, 1]


def test_faces_are_found_in_a_large_scene_that_moves(aligner, head):
    noise = np.random.default_rng(0).integers(0, 255, (18, 40, 3), np.uint8)
    scenery = cv2.resize(noise, (1600, 720), interpolation=cv2.INTER_CUBIC)
    small = cv2.resize(head, None, fx=0.45, fy=0.45, interpolation=cv2.INTER_AREA)
    frames = [scenery[:, 8 * step : 8 * step + 1280].copy() for step in range(14)]
    for frame in frames[3:]:
        frame[50 : 50 + len(head), 50 : 50 + head.shape[1]] = head
        frame[500 : 500 + len(small), 900 : 900 + small.shape[1]] = small
    counts = [len(faces) for faces in aligner.track(frames)]
    assert (counts[2], counts[7] > 0, counts[-1]) == (0, True, 2)


def test_one_picture_or_a_videos_bytes_are_not_frames(aligner, photo):
    for frames in (photo, b"video"):
        with pytest.raises(TypeError, match="a video's path"):
            aligner.track(frames)
