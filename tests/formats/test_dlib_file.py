import bz2
import tracemalloc
from pathlib import Path

import dlib
import numpy as np
import pytest
import torch
from PIL import Image

import torch_align
from tests.helpers import cartoon, random_trees
from torch_align import Aligner, write_dlib
from torch_align.cli import main
from torch_align.formats.labels.imglab import imglab_text
from torch_align.formats.model_file import ModelFileError

RELEASED = Path("/usr/share/dlib/shape_predictor_68_face_landmarks.dat")


def assert_same_points(aligner, path):
    predictor, random = dlib.shape_predictor(str(path)), np.random.default_rng(9)
    for index in range(30):
        image = cartoon(random)[0]
        image = np.ascontiguousarray(image[..., 0]) if index % 3 == 0 else image
        box = [*random.integers(-20, 30, 2).tolist(), *random.integers(60, 110, 2).tolist()]
        theirs = [(p.x, p.y) for p in predictor(image, dlib.rectangle(*box)).parts()]
        assert (
            aligner.predict(image, dlib.rectangle(*box)).points[0] - torch.tensor(theirs)
        ).abs().max() <= 0.501


def train_with_dlib(folder, order):
    random, labels = np.random.default_rng(0), []
    for index in range(12):
        image, points = cartoon(random)
        Image.fromarray(image).save(folder / f"{index}.png")
        labels.append((folder / f"{index}.png", np.array([[20, 22, 76, 74]]), points[None, order]))
    (folder / "labels.xml").write_text(imglab_text(folder, labels))
    options = dlib.shape_predictor_training_options()
    options.cascade_depth, options.tree_depth, options.num_trees_per_cascade_level = 3, 2, 11
    options.feature_pool_size, options.feature_pool_region_padding = 30, 0.2
    dlib.train_shape_predictor(str(folder / "labels.xml"), str(folder / "model.dat"), options)
    return folder / "model.dat"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return train_with_dlib(tmp_path_factory.mktemp("dlib"), [0, 1, 2]).read_bytes()


@pytest.mark.parametrize(
    ("order", "scheme"),
    [
        ([2], "dlib1"),
        ([0, 1, 2, 3, 4], "five"),
        ([1, 0, 2, 3, 4], "dlib5"),
        ([0, 4] * 6, "dlib12"),
    ],
)
def test_dlibs_files_give_dlibs_points_and_are_written_back(order, scheme, tmp_path):
    path = train_with_dlib(tmp_path, order)
    aligner = torch_align.load(path)
    assert aligner.scheme.name == scheme
    assert_same_points(aligner, path)
    aligner.save(tmp_path / "kept.safetensors")
    again = tmp_path / "again.dat"
    assert (
        main(["export", str(tmp_path / "kept.safetensors"), "--format=dlib", f"--out={again}"]) == 0
    )
    assert_same_points(aligner, again)
    torch.testing.assert_close(torch_align.load(again).state_dict(), aligner.state_dict())


@pytest.mark.parametrize("quantised", [True, False])
def test_dlib_runs_our_trees(quantised, tmp_path):
    cascade = random_trees(3, quantised=quantised)
    write_dlib(tmp_path / "ours.dat", cascade)
    assert_same_points(Aligner(cascade), tmp_path / "ours.dat")


@pytest.mark.skipif(not RELEASED.is_file(), reason="needs Debian's libdlib-data")
def test_the_released_model_is_as_good_from_the_photo_alone(photo, photo_face):
    aligner = torch_align.load(RELEASED)
    assert_same_points(aligner, RELEASED)
    (box,), faces = dlib.get_frontal_face_detector()(photo), aligner.predict(photo)
    theirs = [(p.x, p.y) for p in dlib.shape_predictor(str(RELEASED))(photo, box).parts()]
    assert aligner.scheme.name == "ibug68"
    ours, theirs = (
        (p - photo_face.points).norm(dim=2).mean() for p in (faces.points, torch.tensor(theirs))
    )
    assert ours < 1.05 * theirs
    assert aligner.predict(photo, faces.boxes).points.equal(faces.points)
    assert len(aligner.predict(photo, dlib.rectangles([box, box]))) == 2
    assert not len(aligner.predict(photo * 0))


@pytest.mark.parametrize(
    ("model", "out", "message"),
    [
        ("face68", "a.dat", "only a tree model"),
        ("face68", "a.jpg", "must be a .dat"),
        ("a.dat", "a.dat", "is the input"),
    ],
)
def test_a_bad_export_is_refused(model, out, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["export", model, "--format", "dlib", "--out", out]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


# The version, and a mean shape of one point at (1, 1).
HEAD = b"\1\1\x81\2\x81\1" + b"\1\1\1\0" * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "does not start as one"),
        (lambda data: b"\x89PNG" + data, "does not start as one"),
        (bz2.compress, "bunzip2"),
        (lambda data: data[: len(data) // 2], "cut off"),
        (lambda data: data[:-1], "cut off"),
        (lambda data: b"\1\1\x83\xff\xff\xff" + data[4:], "declares -16777215"),
        (lambda data: HEAD + b"\x08" + b"\x7f" * 8, "declares .* stages"),
        (
            lambda data: HEAD + b"\1\1\x06" + b"\x7f" * 6 + b"\1\1" * 99,
            "declares more than it holds",
        ),
        (lambda data: HEAD + b"\1\1\1\1\2\xff\x7f" + b"\1\1" * 99, "declares more than it holds"),
        (lambda data: HEAD + b"\1\1\1\1\1\2" + b"\1\1" * 99, "not full"),
        (lambda data: HEAD[:-2] + b"\2\x02\x7d" + data, "damaged"),
    ],
)
def test_bad_files_are_refused_in_little_memory(small, change, message, tmp_path):
    (tmp_path / "bad.dat").write_bytes(small)
    torch_align.load(tmp_path / "bad.dat")  # Compiles the reader.
    (tmp_path / "bad.dat").write_bytes(change(small))
    tracemalloc.start()
    with pytest.raises(ModelFileError, match=rf"bad\.dat: .*{message}"):
        torch_align.load(tmp_path / "bad.dat")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_a_mutated_file_is_refused_or_gives_finite_points(small, tmp_path):
    random, refused = np.random.default_rng(0), 0
    image, path = cartoon(random)[0], tmp_path / "mutant.dat"
    for _ in range(600):
        data, at = bytearray(small), random.integers(len(small) if random.random() < 0.7 else 60)
        data[at : at + random.choice([0, 1, 1, 1, 9])] = random.bytes(
            random.choice([0, 1, 1, 1, 9])
        )
        path.write_bytes(data)
        try:
            aligner = torch_align.load(path, detector=lambda _: [[20, 20, 70, 70]])
        except ModelFileError:
            refused += 1
        else:
            assert aligner.predict(image).points.isfinite().all()
    assert 200 < refused < 590
