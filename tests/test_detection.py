import cv2
import lightning
import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

import torch_align
from tests.helpers import cartoon, eye_span_error, quiet_trainer
from torch_align import DetectionDataModule, DetectorFit, FaceDetector, Source, YuNet
from torch_align.detection_metrics import DetectionTally
from torch_align.geometry import extent
from torch_align.images import Picture


@pytest.fixture(scope="module")
def head(photo):
    """The portrait's head. Hairline to chin is about 220 of its 320 pixels."""
    return photo[50:370, 105:425]


def scene_of(head, sides):
    scene, left = np.full((max(sides) + 20, sum(sides) + 20, 3), 90, np.uint8), 10
    for side in sides:
        small = cv2.resize(head, (side, side), interpolation=cv2.INTER_AREA)
        scene[10 : 10 + side, left : left + side] = small
        left += side
    return scene


def test_faces_from_40_pixels_come_best_first_subject_to_the_limits(aligner, head):
    scene = scene_of(head, [58, 90, 150, 400])
    faces = aligner.predict(scene)
    assert len(faces) == 4
    assert faces.scores.tolist() == sorted(faces.scores.tolist(), reverse=True)
    assert box_iou(faces.boxes, extent(faces.points)).diagonal().min() > 0.6
    assert aligner.predict(scene, max_faces=2).boxes.equal(faces.boxes[:2])
    assert len(aligner.predict(scene, min_face=95)) == 2
    assert len(aligner.predict(scene_of(head, [32]), min_face=20)) == 1


def test_a_face_that_fills_24_megapixels(aligner, photo, photo_face):
    faces = aligner.predict(cv2.resize(photo[140:340, 115:415], None, fx=20, fy=20))
    assert len(faces) == 1
    points = (faces.points + 0.5) / 20 - 0.5 + torch.tensor([115, 140])
    assert eye_span_error(points, photo_face.points) < 3


def test_bands_give_the_result_of_one_pass(aligner, head, monkeypatch):
    scene = np.vstack([scene_of(head, [70, 110])] * 8)
    whole = aligner.detect(scene)
    monkeypatch.setattr("torch_align.models.detector._BAND_PIXELS", 1)
    assert len(whole.boxes) == 16
    assert box_iou(aligner.detect(scene).boxes, whole.boxes).amax(1).tolist() == pytest.approx(
        [1] * 16, abs=1e-3
    )


def test_fusing_keeps_the_output():
    detector, images = FaceDetector(), torch.rand(2, 3, 40, 48)
    detector(images)
    expected = detector.fused()(images)
    detector.find_faces(Picture(images[0]))  # Must not move the running statistics.
    torch.testing.assert_close(detector.eval()(images), expected)


A, B = [0, 0, 80, 80], [100, 100, 300, 300]


@pytest.mark.parametrize(
    ("found", "boxes"),
    [
        ([A, B], [A, B]),
        ((tuple(A), tuple(B)), [A, B]),
        ((np.array([A, B]), np.array([0.2, 0.9], object)), [B, A]),
        ((np.array([A, B] * 2), [0.1, 0.2, 0.3, 0.4]), [B, A, B, A]),
        ((torch.tensor([A]), torch.tensor([0.5])), [A]),
        (None, []),
        ((), []),
        ((None, [None]), []),
    ],
)
def test_any_callable_is_a_detector(photo, found, boxes):
    def detector(rgb):
        np.testing.assert_array_equal(rgb, photo)
        return found

    aligner = torch_align.load("face68_linear", detector=detector)
    assert aligner.predict(photo[..., ::-1], channels="bgr").boxes.tolist() == boxes


def test_a_detectors_bad_box_is_named(photo):
    with pytest.raises(ValueError, match=r"the detector's box 1 .* empty"):
        torch_align.load(detector=lambda _: [A, [50, 50, 20, 20]]).predict(photo)


def test_yunet_adapter_passes_bgr_and_maps_boxes_back(monkeypatch, tmp_path):
    class FindsTheRedSquare:
        def setInputSize(self, size):
            self.size = tuple(size)

        def detect(self, bgr):
            x, y, width, height = cv2.boundingRect(bgr[..., 2].copy())
            # As the real network, it knows a limited range of sizes.
            if not 10 < width < 320:
                return 1, None
            assert self.size == bgr.shape[1::-1]
            return 1, np.array([[x, y, width, height, *[0] * 10, 0.8]], np.float32)

    (tmp_path / "yunet.onnx").write_text("not a network")
    with pytest.raises(ValueError, match="cannot open it as YuNet"):
        YuNet(tmp_path / "yunet.onnx")
    monkeypatch.setattr(
        cv2, "FaceDetectorYN", type("", (), {"create": lambda *_: FindsTheRedSquare()})
    )
    aligner = torch_align.load(detector=tmp_path / "yunet.onnx")
    picture = np.zeros((1200, 1600, 3), np.uint8)
    assert len(aligner.predict(picture)) == 0
    picture[100:900, 200:1000, 0] = 255
    assert aligner.predict(picture).boxes.tolist() == [[200, 260, 1000, 900]]


def test_the_tally_follows_the_scoring_rules():
    tally = DetectionTally()
    faces = torch.tensor([[0.0, 0, 50, 50], [100, 0, 150, 50], [200, 0, 220, 20]])
    boxes = torch.tensor([[5.0, 5, 55, 55], [135, 0, 185, 50], [200, 0, 220, 20], [0, 90, 9, 99]])
    tally.add(boxes, torch.tensor([0.9, 0.8, 0.7, 0.5]), faces)
    tally.add(boxes[:0], torch.zeros(0), faces[:0])
    assert (tally.at(), tally.at(0.95)) == ((50, 0.5), (0, 0))
    assert (tally.threshold_for(0.4), tally.threshold_for(0.5)) == (0.5, 0)


def test_a_detector_learns_from_scenes(tmp_path):
    random, lines = np.random.default_rng(0), []
    (tmp_path / "train" / "images").mkdir(parents=True)
    for index in range(40):
        pixels, points = cartoon(random)
        scene = np.pad(pixels, ((40, 40), (40, 40), (0, 0)), constant_values=75)
        cv2.imwrite(str(tmp_path / "train" / "images" / f"{index}.png"), scene[..., ::-1])
        x, y = points.mean(0) + 40 - (24, 30)
        lines += [f"# {index}.png", f"{x} {y} 48 56"]
    (tmp_path / "train" / "label.txt").write_text("\n".join(lines))
    lightning.seed_everything(0)
    module = DetectorFit(FaceDetector((8, 16, 24), depth=3), learning_rate=0.02)
    data = DetectionDataModule([Source(str(tmp_path))], validation=0.3, batches=250, batch_size=8)
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(module, data)
    assert trainer.callback_metrics["validation/recall"] >= 90
    assert len(module.detector.fused().find_faces(Picture(scene)).boxes) == 1
