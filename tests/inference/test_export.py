import copy
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch

import torch_align
from tests.helpers import REPOSITORY, random_cascade, smooth_image
from tests.models.test_own_parts import Centre, ThreeBoxes
from tests.test_docs import run_page  # noqa: F401
from torch_align import Aligner, export
from torch_align.cli import main
from torch_align.inference import exporting
from torch_align.models import ObjectDetector, WholePictureDetector
from torch_align.models.detectors.base import Candidates
from torch_align.models.detectors.taught import TaughtDetector
from torch_align.models.registry import arguments_of

onnxruntime = pytest.importorskip("onnxruntime")

OUTPUTS = "points", "boxes", "scores", "confidence"


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


@pytest.fixture(scope="module")
def traced_face68(aligner):
    return exporting._one_face(aligner)


@pytest.fixture
def whole(traced_face68, tmp_path, monkeypatch):
    """Makes the whole graph of an aligner that has face68's stages, which are traced only once."""
    monkeypatch.setattr(exporting, "_one_face", lambda _: traced_face68)

    def make(aligner, **options):
        export(aligner, tmp_path / "whole.onnx", whole=True, **options)
        return session_of(tmp_path / "whole.onnx")

    return make


def scaled(rgb, zoom):
    return cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)


def rolled(rgb, degrees):
    middle = rgb.shape[1] / 2, rgb.shape[0] / 2
    return cv2.warpAffine(rgb, cv2.getRotationMatrix2D(middle, degrees, 1), rgb.shape[1::-1])


@pytest.fixture(scope="module")
def group(photo):
    """Faces of three sizes and rolls, in a picture with odd sides."""
    picture = np.full((301, 555, 3), 90, np.uint8)
    for left, zoom, degrees in ((0, 0.5, 0), (256, 0.33, 100), (430, 0.2, -30)):
        part = rolled(scaled(photo, zoom), degrees)
        picture[: len(part), left : left + part.shape[1]] = part
    return picture


def check_faces(session, picture, faces, count):
    """The graph's are these. One grey level can make another of a face's candidates its box."""
    found = dict(zip(OUTPUTS, session.run(OUTPUTS, {"image": picture}), strict=True))
    assert len(faces) == count
    assert [each.shape for each in found.values()] == [getattr(faces, n).shape for n in OUTPUTS]
    assert (np.diff(found["scores"]) <= 0).all()
    for face in (faces[index : index + 1] for index in range(count)):
        box = face.boxes[0].numpy()
        row, size = np.abs(found["boxes"] - box).sum(1).argmin(), box[2] - box[0]
        for name, slack in zip(OUTPUTS, (size / 100, size / 10, 0.02, 0.02), strict=True):
            assert np.abs(found[name][row] - getattr(face, name)[0].numpy()).mean() < slack, name


def types_in(graph):
    yield from (each.data_type for each in graph.initializer)
    for attribute in (each for node in graph.node for each in node.attribute):
        yield from (attribute.t.data_type, attribute.i * (attribute.name == "to"))
        yield from types_in(attribute.g)


@pytest.mark.usefixtures("whole")
def test_the_page_gives_our_faces_from_clean_files(run_page, aligner, group, capfd):  # noqa: F811
    names = run_page("docs/export.md")
    assert "onnxruntime" not in capfd.readouterr().err
    check_faces(names["session"], names["rgb"], aligner.predict(names["rgb"]), 1)
    faces = aligner.predict(names["rgb"], names["found"][:1])
    np.testing.assert_allclose(names["own_points"], faces.points, atol=0.05)
    np.testing.assert_allclose(names["own_scores"], faces.scores, atol=1e-3)
    for name in ("faces.onnx", "face68.onnx", "detector.onnx"):
        onnx.checker.check_model(model := onnx.load(name), full_check=True)
        assert onnx.TensorProto.DOUBLE not in types_in(model.graph)
        assert str(REPOSITORY).encode() not in Path(name).read_bytes()


def test_the_whole_graph_finds_what_predict_does(whole, aligner, photo, group):
    session, face = whole(aligner), photo[110:380, 140:390]
    for picture, count in (
        (group, 3),
        (group // 9, 3),
        (rolled(photo, 180), 1),
        (scaled(face, 0.15), 1),
        (rolled(scaled(face, 5), 40), 1),
        (np.tile(scaled(face, 0.25), (7, 8, 1)), 56),
        (photo[360:], 0),
        (photo[:1, :1], 0),
        (photo[:3], 0),
    ):
        check_faces(session, picture, aligner.predict(picture), count)


def test_from_the_same_detections_it_gives_the_same_points(whole, aligner, photo, monkeypatch):
    # Faces that are read as they are, shrunk, and blurred first; one that is not turned; and one
    # that is upright, whatever the detector says.
    picture, boxes, left = np.zeros((1350, 3300, 3), np.uint8), [], 0
    for zoom, degrees in ((1, 40), (3, -100), (5, 160), (2, 5), (1, 0)):
        part = rolled(scaled(photo[110:380, 140:390], zoom), degrees)
        picture[: len(part), left : left + part.shape[1]] = part
        boxes.append(zoom * np.array([37, 47, 213, 223]) + (left, 0, left, 0))
        left += part.shape[1]
    given = np.float32(boxes), np.ones(5, "f"), np.float32(np.radians([-40, 100, -160, -5, 180]))
    monkeypatch.setattr(
        "torch_align.inference.onnx_graphs.whole.candidates",
        lambda _, planes, *__: [planes.graph.constant(each) for each in given],
    )
    points, found, *_ = whole(aligner).run(OUTPUTS, {"image": picture})
    found_too = Candidates(torch.tensor(given[0]), torch.tensor(given[1]), given[2])
    monkeypatch.setattr(aligner.detector, "candidates", lambda *_: found_too)
    faces = aligner.predict(picture)
    assert (faces.scores > 0.5).all()
    ours, theirs = faces.boxes[:, 0].argsort(), found[:, 0].argsort()
    np.testing.assert_array_equal(found[theirs], faces.boxes[ours])
    np.testing.assert_allclose(points[theirs], faces.points[ours], atol=0.2)


def test_it_takes_min_face_and_moves_detections(whole, aligner, group):
    moved = copy.deepcopy(aligner)
    moved.landmarker.usual_box += torch.tensor([-0.05, -0.1, 0.02, 0.03])
    check_faces(whole(moved, min_face=70), group, moved.predict(group, min_face=70), 2)


def test_it_takes_taught_and_learned_detectors(whole, aligner, photo, group):
    taught = TaughtDetector.of(aligner.detector, [aligner.detector])
    taught.bars.fill_(99)
    learned = ObjectDetector(70, **arguments_of(aligner.detector))
    learned.networks = aligner.detector.networks
    for detector, picture, count in ((taught, group, 3), (learned, np.hstack([photo] * 2), 2)):
        model = Aligner(aligner.landmarker, detector, judge=aligner.judge)
        check_faces(whole(model), picture, model.predict(picture), count)


def test_it_takes_your_own_landmarker_and_detector(photo, tmp_path):
    torch.manual_seed(0)
    for detector, counts in ((ThreeBoxes(0.3), (2, 1)), (WholePictureDetector(), (1, 1))):
        export(model := Aligner(Centre(), detector), tmp_path / "mine.onnx", whole=True)
        for picture, count in zip((photo, photo[:45]), counts, strict=True):
            check_faces(session_of(tmp_path / "mine.onnx"), picture, model.predict(picture), count)


@pytest.mark.parametrize(("suffix", "slack"), [(".onnx", 1), (".pt2", 12)])
def test_the_exported_detector_takes_any_batch_and_size(
    suffix, slack, aligner, group, tmp_path, monkeypatch
):
    # The coarser levels are the same layers again.
    monkeypatch.setattr("torch_align.models.detectors.portable._LEVELS", 2)
    export(aligner.detector, path := tmp_path / f"detector{suffix}")
    program = session_of(path) if suffix == ".onnx" else torch.export.load(path).module()

    def run(*pictures):
        images = cv2.dnn.blobFromImages(pictures, 1 / 255)
        if suffix == ".onnx":
            return program.run(None, {"images": images})
        return [each.numpy() for each in program(torch.from_numpy(images))]

    boxes, scores = run(0 * group, group)
    assert boxes.shape == (2, 96, 4) and scores[0].max() < 0.3
    gaps = np.abs(boxes[1, scores[1] > 0.65, None] - aligner.detect(group).boxes.numpy()).max(2)
    assert gaps.shape[1] == 3 and max(*gaps.min(0), *gaps.min(1)) < slack
    assert run(group[:9, :40])[1].max() < 0.3
    if suffix == ".onnx":
        crowd = np.tile(group[55:190:2, 70:195:2], (10, 10, 1))
        assert (run(crowd, 0 * crowd)[1] > 0).sum(1).tolist() == [100, 0]


@pytest.mark.parametrize("seed", range(12))
def test_the_portable_pyramid_gives_the_cascades_points(seed):
    cascade, random = random_cascade(seed, windows=(400, 90)), np.random.default_rng(seed)
    height, width = random.integers(30, 900, 2)
    images = torch.stack([smooth_image(3, height, width) for _ in range(2)])
    centres, half = (
        random.uniform(0, (width - 1, height - 1), (2, 2)),
        random.uniform(5, 400, (2, 1)),
    )
    half = half * random.uniform(0.8, 1.2, (2, 2))
    boxes = torch.tensor(np.hstack((centres - half, centres + half))).float()
    with torch.no_grad():
        torch.testing.assert_close(
            cascade.portable()(images, boxes)[0],
            cascade(images, boxes),
            atol=0.02,
            rtol=0,
        )


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_an_exported_cascade_takes_any_batch_and_size(suffix, tmp_path):
    model, out = tmp_path / "model.safetensors", tmp_path / f"model{suffix}"
    torch_align.Aligner(cascade := random_cascade(windows=(300,))).save(model)
    assert main(["export", str(model), "--out", str(out)]) == 0
    assert str(REPOSITORY).encode() not in out.read_bytes()
    program = session_of(out) if suffix == ".onnx" else torch.export.load(out).module()
    if suffix == ".onnx":
        nothing = {"images": np.zeros((1, 3, 9, 9), "f"), "boxes": np.zeros((0, 4), "f")}
        assert program.run(None, nothing)[0].shape == (0, 5, 2)
        wild = np.float32([[np.nan, 0, 5, 5], [1e12, 0, 2e12, 9], [5, 5, 0, 0], [-9, -9, 1e5, 1e5]])
        assert program.run(None, nothing | {"boxes": wild})[0].shape == (4, 5, 2)
    for pictures, faces, size in ((1, 1, (70, 333)), (1, 3, (500, 90)), (4, 4, (400, 333))):
        images = torch.stack([smooth_image(3, *size) for _ in range(pictures)])
        corners = torch.rand(faces, 2) * torch.tensor(size[::-1]) * 0.8
        boxes = corners.repeat(1, 2) + torch.tensor([0, 0, 50, 55]) + 5 * torch.rand(faces, 4)
        inputs = {"images": images.numpy(), "boxes": boxes.numpy()}
        points = program.run(None, inputs)[0] if suffix == ".onnx" else program(images, boxes)[0]
        np.testing.assert_allclose(
            points, cascade(images.expand(faces, -1, -1, -1), boxes).detach(), atol=0.05
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["face68_multiview", "--out", "a.onnx"], "a MultiView cannot be exported"),
        (["face68", "--out", "a.bin"], ".onnx or .pt2 or .dat"),
        (["face68", "--whole", "--out", "a.pt2"], "for ONNX alone"),
        (["detector", "--whole", "--out", "a.onnx"], "a landmarker with its detector"),
        (["face68", "--min-face", "20", "--out", "a.onnx"], "only for the whole graph"),
        (["face68", "--whole", "--min-face", "2", "--out", "a.onnx"], "at least 12 pixels"),
    ],
)
def test_what_cannot_be_exported_is_refused(arguments, message, capsys):
    assert main(["export", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_a_detector_that_cannot_be_in_the_whole_graph_is_named(aligner, tmp_path):
    export_whole = partial(export, path=tmp_path / "a.onnx", whole=True)
    with pytest.raises(ValueError, match="FunctionDetector, which has its own find_faces"):
        export_whole(Aligner(aligner.landmarker, lambda rgb: [[0, 0, 50, 50]]))
    with pytest.raises(TypeError, match="needs an Aligner"):
        export_whole(aligner.detector)
