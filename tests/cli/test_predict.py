import json
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from PIL import Image

from torch_align.cli import main, prediction
from torch_align.images.video import Video
from torch_align.models import registry


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])


@pytest.fixture(scope="module")
def frames(photo):
    head = cv2.resize(photo[40:440, 90:430], (160, 176), interpolation=cv2.INTER_AREA)
    return [head[:, shift : shift + 144].copy() for shift in range(12)]


def write_clip(name, frames, codec="mp4v"):
    writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*codec), 25, (144, 176))
    for frame in frames:
        writer.write(frame[..., ::-1])
    writer.release()


def predict(capsys, *arguments):
    status = main(["predict", *arguments])
    out, errors = capsys.readouterr()
    return status, json.loads(out or "null"), errors


def numbers(records):
    return [record["frame"] for record in records if record.get("faces")]


def test_a_damaged_video_gives_its_other_frames_and_fails(capsys, aligner, frames):
    write_clip("a.mov", frames, "jpeg")
    content = bytearray(Path("a.mov").read_bytes())
    starts = [i for i in range(len(content)) if content[i : i + 3] == b"\xff\xd8\xff"]
    content[starts[4] : starts[6]] = bytes(starts[6] - starts[4])
    Path("a.mov").write_bytes(content)
    status, records, errors = predict(capsys, "a.mov", "--draw", ".")
    assert (status, numbers(records)) == (1, [0, 1, 2, 3, *range(6, 12)])
    assert "a.mov: is damaged: 10 of about 12 frames" in records[-1]["error"] in errors
    assert len(list(Video("a.mov.landmarks.webm"))) == 12

    ids = []
    with pytest.raises(OSError, match="the first that is lost is frame 4"):
        ids.extend(faces.ids.tolist() for faces in aligner.track("a.mov"))
    assert ids == [[0]] * 4 + [[]] * 2 + [[0]] * 6


def test_animations_and_transport_streams_are_videos(capsys, frames):
    write_clip("a.TS", frames)
    first, *rest = map(Image.fromarray, frames[:3])
    first.save("a.gif", save_all=True, append_images=rest)
    first.save("still.gif")
    status, records, _ = predict(capsys, "a.TS")
    assert (status, numbers(records)) == (0, [*range(12)])
    status, (failure, still), _ = predict(capsys, ".")
    assert (status, still["image"], len(still["faces"])) == (1, "still.gif", 1)
    assert "a.gif: is an animation" in failure["error"]
    status, (_, *records), _ = predict(capsys, ".", "a.gif")
    assert (status, numbers(records)) == (0, [0, 1, 2])


@pytest.mark.parametrize("missing", [3000, 20])
def test_a_full_disk_keeps_the_old_overlay_and_the_landmarks(capsys, frames, missing):
    resource = pytest.importorskip("resource")
    write_clip("a.mp4", frames)
    _, expected, _ = predict(capsys, "a.mp4", "--draw", "drawn")
    [overlay] = Path("drawn").iterdir()
    good, limits = overlay.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) - missing, limits[1]))
    try:
        status, records, errors = predict(capsys, "a.mp4", "--draw", "drawn")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, records) == (1, expected)
    assert "a.mp4: no overlay was written" in errors
    assert [path.read_bytes() for path in Path("drawn").iterdir()] == [good]


@pytest.mark.parametrize("option", ["--draw", "--crops"])
def test_a_failed_overlay_or_crop_costs_no_landmarks(capsys, frames, option):
    write_clip("a.mp4", frames)
    Image.fromarray(frames[0]).save("a.png")
    _, expected, _ = predict(capsys, "a.png", "a.mp4")
    status, records, errors = predict(capsys, "a.png", "a.mp4", option, "a.png/under_a_file")
    assert (status, records) == (1, expected)
    assert (errors.count("was written"), "2 of 2 inputs failed" in errors) == (2, True)


def test_sigterm_closes_the_results_and_the_overlay(capsys, frames, monkeypatch):
    write_clip("a.mp4", frames)
    calls, draw, handler = [], prediction.draw, signal.getsignal(signal.SIGTERM)

    def draw_five(*arguments):
        calls.append(1)
        if len(calls) > 5:
            signal.raise_signal(signal.SIGTERM)
        return draw(*arguments)

    monkeypatch.setattr(prediction, "draw", draw_five)
    assert predict(capsys, "a.mp4", "--draw", ".", "--output", "a.json")[0] == 143
    [results], [overlay] = (Path().glob(f"*.partial.{suffix}") for suffix in ("json", "webm"))
    assert numbers(json.loads(results.read_text())) == [0, 1, 2, 3, 4]
    assert len(list(Video(overlay))) == 5
    assert signal.getsignal(signal.SIGTERM) == handler


@pytest.mark.parametrize("command", ["predict a", "evaluate a b", "update a b --out c", "fit"])
def test_import_runs_modules_and_files_first(command, monkeypatch):
    Path("parts").mkdir()
    for path in ("first_part.py", "parts/second_part.py"):
        Path(path).write_text(f"open('log', 'a').write('{Path(path).stem} ')")
    imports = ["--import", "first_part", "--import=parts/second_part.py"]
    assert main([*command.split(), *imports]) == 1
    assert Path("log").read_text() == "first_part second_part "
    del sys.modules["first_part"], sys.modules["second_part"]


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("absent.parts", "'absent.parts' was not found"),
        ("absent.py", "'absent.py' was not found"),
        ("needy", "No module named 'absent'"),
        ("json.py", "'json' names another module"),
    ],
)
def test_a_bad_import_is_named(capsys, module, message):
    for name in ("needy.py", "json.py"):
        Path(name).write_text("import absent")
    assert main(["export", "face68", "--out", "a.onnx", "--import", module]) == 1
    assert message in capsys.readouterr().err


def test_help_imports_no_pytorch(monkeypatch):
    monkeypatch.undo()
    command = [sys.executable, "-X", "importtime", "-m", "torch_align", "update", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--import MODULE" in result.stdout
    assert not {"torch", "numpy"} & set(result.stderr.split())


def test_a_model_of_own_parts_runs_once_they_are_imported(capsys, photo_path, monkeypatch):
    Path("corner_parts.py").write_text(
        "import torch_align\n"
        "@torch_align.register\n"
        "class BoxCorners(torch_align.Landmarker):\n"
        "    def __init__(self):\n"
        "        super().__init__(torch_align.Scheme('corners', ['first', 'last']))\n"
        "    def forward(self, images, boxes):\n"
        "        return boxes.unflatten(1, (2, 2))\n"
        "if __name__ == '__main__':\n"
        "    torch_align.Aligner(BoxCorners()).save('mine.safetensors')\n"
    )
    with monkeypatch.context() as patch:  # As if in another process: the class is then forgotten.
        patch.setattr(registry, "_classes", dict(registry._classes))
        runpy.run_path("corner_parts.py", run_name="__main__")
    arguments = [photo_path, "--model", "mine.safetensors", "--box", "1", "2", "90", "95"]
    status, _, errors = predict(capsys, *arguments)
    assert (status, "--import" in errors) == (1, True)
    _, [record], _ = predict(capsys, *arguments, "--import", "corner_parts")
    assert record["faces"][0]["points"] == [[1, 2], [90, 95]]
