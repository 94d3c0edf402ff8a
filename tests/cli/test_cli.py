import json
import runpy
import shutil
import sys

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import torch_align
from tests.helpers import REPOSITORY, pts_text, weights
from torch_align.cli import main
from torch_align.formats.model_file import WEIGHTS


def run(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


def test_predict_prints_the_librarys_points(capsys, photo_path, photo_face):
    status, out, _ = run(capsys, "predict", photo_path)
    [record] = json.loads(out)
    assert (status, record["width"], record["height"]) == (0, 512, 600)
    np.testing.assert_allclose(
        [face["points"] for face in record["faces"]], photo_face.points, atol=0.01
    )
    out = run(capsys, "predict", photo_path, "--box", 1, 2, 90, 95)[1]
    assert json.loads(out)[0]["faces"][0]["box"] == [1, 2, 90, 95]


def test_a_folder_is_finished_despite_a_bad_file(capsys, photo_path, tmp_path):
    for name in ("a/x.jpg", "b/x.jpg", "b/x.JPEG"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(photo_path, tmp_path / name)
    (tmp_path / "a" / "broken.jpg").write_text("not a picture")
    (tmp_path / "notes.txt").write_text("not a picture either")
    Image.new("RGB", (99, 99)).save(tmp_path / "blank.png")
    for _ in range(2):  # The second run must not take the overlays for inputs.
        options = ("--draw", tmp_path / "drawn", "--output", tmp_path / "out.json")
        status, out, errors = run(capsys, "predict", tmp_path, *options)
        assert (status, out) == (1, "")
        assert "broken.jpg: cannot be read" in errors
        assert "1 of 5" in errors
    records = json.loads((tmp_path / "out.json").read_text())
    assert [len(r["faces"]) if "faces" in r else None for r in records] == [0, None, 1, 1, 1]
    assert len(list((tmp_path / "drawn").rglob("*.jpg"))) == 4
    drawn = np.asarray(Image.open(tmp_path / "drawn" / "a" / "x.jpg.landmarks.jpg"), int)
    assert (abs(drawn - np.asarray(Image.open(photo_path))).max(2) > 60).sum() > 500


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "face86"], "shipped model"),
        (["--device", "abacus"], "cannot use the device"),
        (["--output", "photo.jpg"], "must be a .json, .jsonl, .csv or .xml file"),
        (["--draw", "other.jpg"], "takes a folder"),
        (["--box", 900, 0, 990, 90], "off the 512 x 600 picture"),
    ],
)
def test_predict_refuses_bad_options(capsys, photo_path, options, message):
    status, _, errors = run(capsys, "predict", photo_path, *options)
    assert status == 1
    assert message in errors


def test_evaluate_gives_the_figures_of_known_offsets(capsys, aligner, photo, photo_face, tmp_path):
    points, rows = photo_face.points[0], ["image,x0,y0,x1,y1"]
    span = (points[36] - points[45]).norm()
    for name, error in (("a", 2), ("b", 6), ("c", 10)):
        Image.fromarray(photo).save(tmp_path / f"{name}.png")
        (tmp_path / f"{name}.pts").write_text(
            pts_text(points + torch.tensor([span * error / 100, 0]))
        )
        rows.append(",".join([f"{name}.png", *map(str, photo_face.boxes[0].tolist())]))
    (tmp_path / "boxes.csv").write_text("\n".join(rows))

    def figures(*options):
        return json.loads(run(capsys, "evaluate", "face68", tmp_path, *options)[1])

    expected = {"faces": 3, "missed": 0, "nme": 6, "std": 4, "auc": 1 / 3, "failure_rate": 100 / 3}
    assert {name: figures()[name] for name in expected} == pytest.approx(expected, abs=0.01)
    assert figures("--normaliser", "inter-pupil")["nme"] > 7.5
    Image.new("RGB", (512, 600)).save(tmp_path / "a.png")
    found = figures("--boxes", "detector")
    assert (found["missed"], found["nme"], found["failure_rate"]) == pytest.approx(
        (1, 8, 66.67), abs=0.01
    )
    assert (
        "inter-ocular, inter-pupil, box"
        in run(capsys, "evaluate", "face68", tmp_path, "--normaliser", "x")[2]
    )


def test_fit_saves_a_model_only_once_it_is_whole(capsys, cartoons, tmp_path, monkeypatch):
    model = tmp_path / "mine.safetensors"
    arguments = ["fit", "--config", REPOSITORY / "configs" / "five_points.yaml", "--output", model]
    arguments += ["--data.root", cartoons, "--trainer.default_root_dir", tmp_path, "--test", "true"]
    status, _, errors = run(capsys, *arguments, "--trainer.max_epochs", 2)
    assert (status, model.exists()) == (1, False)
    assert "only 2 of" in errors

    resume = [*arguments, "--ckpt_path", next(tmp_path.rglob("*.ckpt"))]
    assert "other data settings" in run(capsys, *resume, "--data.copies", 3)[2]
    monkeypatch.setattr(sys, "argv", ["train.py", *map(str, resume)])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(str(REPOSITORY / "train.py"), run_name="__main__")
    aligner = torch_align.load(model)
    nme = torch_align.evaluate(aligner, cartoons)["nme"]
    assert nme < 2.5
    assert aligner.card.figures["test/nme"] == pytest.approx(nme, abs=0.1)
    assert aligner.card.recipe["data"]["init_args"]["root"] == cartoons.name


def test_fit_trains_a_model_further_under_its_licence(capsys, cartoons, tmp_path):
    start, output = WEIGHTS / "face5.safetensors", tmp_path / "mine.safetensors"
    config = yaml.safe_load((REPOSITORY / "configs" / "face5.yaml").read_text("utf-8"))
    config["model"]["init_args"]["phases"] = [{"epochs": 1, "stages": [0]}]
    data = {"root": str(cartoons), "copies": 1}
    config["data"] = {"class_path": "torch_align.LandmarkDataModule", "init_args": data}
    del config["licence"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    arguments = ["fit", "--config", tmp_path / "config.yaml", "--output", output]
    arguments += ["--trainer.default_root_dir", tmp_path, "--start"]
    assert "holds no landmarker" in run(capsys, *arguments, WEIGHTS / "face68.safetensors")[2]
    assert run(capsys, *arguments, start)[0] == 0
    before, after = torch_align.load(start), torch_align.load(output)
    pairs = zip(before.landmarker.stages, after.landmarker.stages, strict=True)
    assert [weights(one).equal(weights(other)) for one, other in pairs][:2] == [False, True]
    assert weights(after.landmarker).half().float().equal(weights(after.landmarker))
    assert after.card.licence == before.card.licence


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("configs/*.yaml")), ids=lambda p: p.stem)
def test_every_config_parses(capsys, path):
    rounds = [path, *path.parent.glob(f"second_round/{path.name}")]
    with pytest.raises(SystemExit, match="0"):
        main(["fit", *(f"--config={each}" for each in rounds), "--print_config"])
    assert yaml.safe_load(capsys.readouterr().out)["model"]["class_path"].endswith("Fit")


def test_a_mistyped_input_leaves_earlier_results(capsys, tmp_path):
    (tmp_path / "out.json").write_text("[]")
    assert run(capsys, "predict", tmp_path / "typo", "--output", tmp_path / "out.json")[0] == 1
    assert (tmp_path / "out.json").read_text() == "[]"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--test", "true"], "has no test faces"),
        (["--output", "model.pt"], "must be a .safetensors file"),
        (["--ckpt_path", REPOSITORY / "README.md"], "takes a .ckpt file"),
        (["--trainer.limit_val_batches", "1.5"], "limit_val_batches"),
    ],
)
def test_fit_refuses_bad_options_before_training(capsys, cartoons, tmp_path, options, message):
    arguments = [
        "--config",
        REPOSITORY / "configs" / "five_points.yaml",
        "--data.root",
        cartoons / "trainset",
    ]
    status, _, errors = run(
        capsys, "fit", *arguments, "--trainer.default_root_dir", tmp_path, *options
    )
    assert (status, list(tmp_path.rglob("*.ckpt"))) == (1, [])
    assert message in errors
