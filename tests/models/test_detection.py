import copy
import pickle

import cv2
import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torchvision.ops import box_iou

import torch_align
from tests.helpers import eye_span_error
from torch_align import YuNet
from torch_align.evaluation.detection import DetectionTally
from torch_align.geometry.boxes import extent
from torch_align.images.picture import Picture
from torch_align.models.detectors.convnet import ConvNet
from torch_align.ops.convolution import PixelConvolutions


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


def test_a_thumbnail_and_a_crop_tighter_than_the_face(aligner, photo):
    thumbnail = cv2.resize(photo[125:325, 165:365], (32, 32), interpolation=cv2.INTER_AREA)
    assert len(aligner.predict(thumbnail)) == 1
    assert len(aligner.predict(photo[165:295, 200:330])) == 1


def test_a_dark_face_a_masked_one_and_one_cut_by_the_edge(aligner, photo):
    masked = cv2.ellipse(photo.copy(), ((265, 275), (170, 110), 0), (150, 190, 220), -1)
    for picture in (photo // 10, masked, photo[:, :290]):
        assert len(aligner.detect(picture).boxes) == 1


def test_pictures_without_a_face_give_none(aligner, photo):
    title = np.full((300, 700, 3), 240, np.uint8)
    for row, line in enumerate(("GOOD FOOD 2080", "OoO @ 8&6 (O_O)", "The Odd Book")):
        cv2.putText(title, line, (10, 85 + 90 * row), cv2.FONT_HERSHEY_DUPLEX, 2.4, (90, 40, 20), 6)
    noise = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    ear, uniform = cv2.resize(photo[170:290, 330:400], None, fx=3, fy=3), photo[360:]
    for picture in (title, cv2.resize(noise, (640, 480)), ear, uniform, photo[:1, :1], photo[:2]):
        assert len(aligner.predict(picture)) == 0


@pytest.mark.parametrize("seed", range(6))
def test_the_integer_kernel_equals_the_network_on_any_processor(seed, monkeypatch):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    widths, strides = random.integers(8, 70, 5).tolist(), random.integers(1, 3, 3).tolist()
    plain = [(w, s + int(random.integers(4)), s) for w, s in zip(widths, strides, strict=False)]
    blocks = [(0, 3, 2), (widths[0], 3, 1, widths[3]), (widths[4], 3, strides[1], widths[3])]
    network = ConvNet([plain[0], *blocks] if seed % 2 else plain)
    pixels = random.integers(0, 256, (seed + 1, *random.integers(16, 40, 2), 3), np.uint8)
    network[-1].weight.data *= 20
    for _ in range(40):  # For the running statistics.
        network(torch.tensor(pixels))
    padded = np.pad(pixels, ((0, 0), (0, seed), (0, seed), (0, 0)), constant_values=128)
    found, exact = network.on_arrays()(pixels, seed), network.eval()(torch.tensor(padded)).detach()
    assert isinstance(network.on_arrays(), PixelConvolutions)
    assert np.abs(found[..., :7] - exact.numpy()).mean() < 0.04 * exact.std((0, 1, 2)).mean()
    monkeypatch.setattr("torch_align.ops.convolution.weight_type", lambda: np.int16)
    np.testing.assert_allclose(copy.deepcopy(network).on_arrays()(pixels, seed), found, atol=0.05)


def test_the_kernel_follows_changed_weights_and_pytorch_finds_the_same(photo, device):
    detector, picture = torch_align.load_detector(), Picture(photo)
    found = detector.find_faces(picture)
    in_pytorch, levels = (
        copy.deepcopy(detector).to(device, torch.float64),
        detector.pyramid(photo, 40),
    )
    assert len(in_pytorch.find_faces(picture).boxes) == len(found.boxes) == 1
    # From one candidate, since rounding decides which of a face's equal ones is kept.
    face = detector.search(levels, [0, 0, 0])
    for index in (1, 2):
        ours, exact = (each.verify(index, levels, face)[:, :4] for each in (detector, in_pytorch))
        np.testing.assert_allclose(ours, exact, atol=2)
    detector.networks[1][-1].bias.data[0] -= 50
    assert len(detector.find_faces(picture).boxes) == 0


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


def write_red_square_finder(path):
    """A network with YuNet's outputs, which puts a 128-pixel box round each red 32-pixel cell."""
    nodes, weights, outputs = [], [], []

    def constant(name, values, dtype=np.float32):
        weights.append(numpy_helper.from_array(np.array(values, dtype), name))
        return name

    heads = {"cls": [0], "obj": [1], "bbox": [0.5, 0.5, np.log(4), np.log(4)], "kps": [0] * 10}
    for head, bias in heads.items():
        for stride in (8, 16, 32):
            name, kernel = f"{head}_{stride}", np.zeros((len(bias), 3, stride, stride))
            kernel[:, 2] = (name == "cls_32") / 255 / 32**2
            inputs = ["input", constant(f"{name}.w", kernel), constant(f"{name}.b", bias)]
            shape = constant(f"{name}.s", [1, -1, len(bias)], np.int64)
            nodes += [
                helper.make_node(
                    "Conv", inputs, [f"{name}.c"], strides=[stride] * 2, kernel_shape=[stride] * 2
                ),
                helper.make_node("Transpose", [f"{name}.c"], [f"{name}.t"], perm=[0, 2, 3, 1]),
                helper.make_node("Reshape", [f"{name}.t", shape], [name]),
            ]
            outputs.append(
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, "n", len(bias)])
            )
    image = helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, [1, 3, "h", "w"])
    graph = helper.make_graph(nodes, "yunet", [image], outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)]), path)


def test_yunet_runs_through_opencv_and_its_boxes_are_mapped_back(tmp_path):
    path = tmp_path / "yunet.onnx"
    path.write_text("not a network")
    with pytest.raises(ValueError, match="cannot open it as YuNet"):
        YuNet(path)
    write_red_square_finder(path)
    aligner = pickle.loads(pickle.dumps(torch_align.load(detector=path)))
    picture = np.zeros((768, 1024, 3), np.uint8)
    picture[..., 2] = 255
    assert len(aligner.predict(picture)) == 0
    picture[256:288, 512:544, 0] = 255
    np.testing.assert_allclose(aligner.predict(picture).boxes, [[464, 233.6, 592, 336]], atol=0.01)
    picture[256:384, 512:640, 0] = 255
    found = aligner.predict(picture, min_face=160)
    np.testing.assert_allclose(found.boxes, [[320, 166.4, 832, 576]], atol=0.01)


def test_the_tally_follows_the_scoring_rules():
    tally = DetectionTally()
    faces = torch.tensor([[0.0, 0, 50, 50], [100, 0, 150, 50], [200, 0, 220, 20]])
    boxes = torch.tensor([[5.0, 5, 55, 55], [135, 0, 185, 50], [200, 0, 220, 20], [0, 90, 9, 99]])
    tally.add(boxes, torch.tensor([0.9, 0.8, 0.7, 0.5]), faces)
    tally.add(boxes[:0], torch.zeros(0), faces[:0])
    assert (tally.at(), tally.at(0.95)) == ((50, 0.5), (0, 0))
    assert (tally.threshold_for(0.4), tally.threshold_for(0.5)) == (0.5, 0)


def test_a_small_face_is_found_if_it_fills_its_picture(aligner, photo):
    thumbnail = cv2.resize(photo[60:420, 85:445], (42, 42), interpolation=cv2.INTER_AREA)
    assert len(aligner.predict(thumbnail)) == 1
