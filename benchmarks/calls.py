"""The time of every public call on small and large inputs; and whole commands beside dlib's."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from common import DLIB_MODEL, parser, print_header, print_row
from speed import median_times, set_threads

import torch_align
from torch_align.data import FaceSet, Source
from torch_align.geometry.errors import normalised_errors
from torch_align.images.picture import Picture

# The same job as `torch-align predict FOLDER`, in as many processes as there are cores.
DLIB_JOB = """
import json, multiprocessing, pathlib, sys, dlib
detector, predictor = dlib.get_frontal_face_detector(), dlib.shape_predictor(sys.argv[2])
def job(path):
    image = dlib.load_rgb_image(str(path))
    return [[(p.x, p.y) for p in predictor(image, box).parts()] for box in detector(image, 0)]
with multiprocessing.get_context("fork").Pool() as pool:
    with open(sys.argv[3], "w") as output:
        for faces in pool.imap(job, sorted(pathlib.Path(sys.argv[1]).glob("*.jpg"))):
            print(json.dumps({"faces": faces}), file=output)
"""


def seconds(*arguments: object, rounds: int = 1, **environment: str) -> float:
    times = []
    for _ in range(rounds):
        start, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def calls(
    model: str, device: str, image: np.ndarray, box: np.ndarray, folder: Path
) -> dict[str, tuple]:
    """Each call, and how often to time it."""
    aligner, loss = (
        torch_align.load(model, device=device),
        torch_align.LandmarkLoss(model).to(device),
    )
    small = cv2.copyMakeBorder(image, 0, 480, 0, 640, cv2.BORDER_REPLICATE)[:480, :640].copy()
    large = cv2.copyMakeBorder(small, 0, 3520, 0, 5360, cv2.BORDER_REPLICATE)
    crowd, tensor = (
        box + np.linspace(-9, 9, 1000)[:, None],
        torch.tensor(small, device=device).permute(2, 0, 1) / 255,
    )
    table = {}
    for size, pixels, rounds in (("0.3 MP", small, 20), ("24 MP", large, 3)):
        cv2.imwrite(str(path := folder / f"{size}.jpg"), pixels[..., ::-1])
        faces = aligner.predict(pixels, box)
        table |= {
            f"`predict`, one box, {size}": (lambda p=pixels: aligner.predict(p, box), 200),
            f"`predict`, 1,000 boxes, {size}": (lambda p=pixels: aligner.predict(p, crowd), 3),
            f"`detect`, {size}": (lambda p=pixels: aligner.detect(p), rounds),
            f"`predict`, {size}": (lambda p=pixels: aligner.predict(p), rounds),
            f"`predict`, a JPEG file, {size}": (lambda p=path: aligner.predict(p), rounds),
            f"`predict`, a list of 4 such files, {size}": (
                lambda p=path: aligner.predict([p] * 4),
                rounds // 3,
            ),
            f"`track`, 30 frames, {size}": (lambda p=pixels: list(aligner.track([p] * 30)), rounds),
            f"`crop_faces`, one, {size}": (
                lambda p=pixels, f=faces: torch_align.crop_faces(p, f.points),
                20,
            ),
            f"`draw`, one, {size}": (lambda p=pixels, f=faces: torch_align.draw(p, f), rounds),
        }
    for count, boxes, rounds in (("one face", box[None], 20), ("1,000 faces", crowd, 1)):
        faces, images = aligner.predict(small, boxes), [tensor] * len(boxes)

        def backward(boxes: np.ndarray = boxes, faces: torch_align.Faces = faces) -> None:
            for first in range(0, len(boxes), 50):
                part = slice(first, first + 50)
                loss(
                    [tensor.detach().requires_grad_()] * len(boxes[part]),
                    faces.points[part],
                    boxes[part],
                ).backward()

        table |= {
            f"`forward` without gradients, {count}": (
                lambda i=images, b=boxes: torch.no_grad()(aligner)(i, b),
                rounds,
            ),
            f"`LandmarkLoss` and `backward`, {count}": (backward, rounds),
            f"`faces.pose` and `.visible`, {count}": (lambda f=faces: f[:].visible, rounds),
        }
    table["`crop_faces`, 1,000 faces"] = lambda: torch_align.crop_faces(small, faces.points), 1
    table["`draw`, 1,000 faces"] = lambda: torch_align.draw(small, faces), 1
    table["`save`"] = lambda: aligner.save(folder / "model.safetensors"), 3
    table["`load`"] = lambda: torch_align.load(model, device=device), 3
    for count, rows in (("one face", slice(1)), ("1,000 faces", slice(None))):
        some = faces[rows]
        table[f"`update`, {count}"] = (
            lambda f=some: torch_align.load(model, device=device).update(
                [small] * len(f), f.points
            ),
            0,
        )
    return table


def time_calls(model: str, data: Path, folder: Path) -> None:
    face, columns = FaceSet(data / "300w").split("test")[0], []
    for threads, device in ((1, "cpu"), (2, "cpu"), (2, "cuda"))[: 2 + torch.cuda.is_available()]:
        set_threads(threads)
        table, column = calls(model, device, Picture(face.path).rgb(), face.box, folder), []
        for call, rounds in table.values():
            finished = lambda c=call, d=device: (c(), d == "cuda" and torch.cuda.synchronize())  # noqa: E731
            start = time.perf_counter()
            ms = (
                median_times([()] * rounds, finished)[0]
                if rounds
                else finished() and 1000 * (time.perf_counter() - start)
            )
            column.append(f"{float(f'{ms:.3g}'):,g}")
        columns.append(column)
    print_header("ms", "one thread", "two threads", "GPU")
    for row in zip(
        table, *columns, *[["not measured"] * len(table)] * (3 - len(columns)), strict=True
    ):
        print_row(*row)


def time_commands(data: Path, folder: Path) -> None:
    scenes = [
        Picture(scene.path).rgb()[..., ::-1] for scene in Source(str(data / "wider")).scenes("test")
    ]
    print_header("a folder, whole command", "ours, s", "dlib, s", "times as fast", "faces found")
    for name, count, size in (
        ("2,000 web photos", 2000, None),
        ("80 phone photos of 12 MP", 80, (4000, 3000)),
    ):
        (photos := folder / str(count)).mkdir()
        for index, scene in enumerate(scenes[:count]):
            cv2.imwrite(str(photos / f"{index}.jpg"), cv2.resize(scene, size) if size else scene)
        for index in range(len(scenes), count):
            (photos / f"{index}.jpg").symlink_to(f"{index % len(scenes)}.jpg")
        outputs = folder / "ours.jsonl", folder / "theirs.jsonl"
        ours = seconds("-m", "torch_align", "predict", photos, "--output", outputs[0], rounds=3)
        theirs = seconds("-c", DLIB_JOB, photos, DLIB_MODEL, outputs[1])
        lines = (output.read_text().splitlines() for output in outputs)
        counts = (sum(len(json.loads(line)["faces"]) for line in each) for each in lines)
        print_row(name, ours, theirs, theirs / ours, "{:,} and {:,}".format(*counts))

    predict = "-m", "torch_align", "predict", folder / "2000" / "0.jpg"
    print_header("command", "seconds")
    print_row('`python -c "import torch"`', seconds("-c", "import torch", rounds=5))
    print_row("`torch-align predict photo.jpg`", seconds(*predict, rounds=5))
    print_row("the same, the first time", seconds(*predict, NUMBA_CACHE_DIR=str(folder / "cache")))
    print_row("`torch-align --help`", seconds("-m", "torch_align", "--help", rounds=5))


def time_reduced_jpegs(model: str, data: Path) -> None:
    """Test faces, enlarged and set on a noisy 12-megapixel picture, against the decoded picture."""
    aligner, random = torch_align.load(model), np.random.default_rng(0)
    sheet, rows = random.integers(120, 126, (3000, 4000, 3), np.uint8), {}
    set_threads(1)
    for face in FaceSet(data / "300w").split("test")[::14]:
        zoom = np.exp(random.uniform(np.log(200), np.log(1000))) / (face.box[2] - face.box[0])
        pixels = cv2.resize(Picture(face.path).rgb(), None, fx=zoom, fy=zoom)[:3000, :4000]
        picture = sheet.copy()
        picture[: len(pixels), : pixels.shape[1]] = cv2.add(
            pixels, sheet[: len(pixels), : pixels.shape[1]] - 120
        )
        content = cv2.imencode(".jpg", picture[..., ::-1])[1].tobytes()
        cases = {"a box": {"boxes": zoom * face.box}, "`min_face=160`": {"min_face": 160}}
        for name, options in cases.items():
            start = time.perf_counter()
            reduced, middle = aligner.predict(content, **options), time.perf_counter()
            whole, end = aligner.predict(Picture(content), **options), time.perf_counter()
            if len(whole) and len(reduced):
                gap = normalised_errors(
                    reduced.points, whole.points[0], scheme=aligner.scheme
                ).min()
                rows.setdefault(name, []).append((middle - start, end - middle, gap.item()))
    print_header("a JPEG of 12 MP", "ms", "decoded whole", "mean gap, % of the eye span", "largest")
    for name, row in rows.items():
        *times, gaps = np.array(row).T
        print_row(name, *1000 * np.median(times, 1), gaps.mean(), gaps.max())


def main() -> None:
    options, parts = parser(__doc__), ("commands", "jpegs", "calls")
    options.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if "commands" in arguments.parts:
            time_commands(arguments.data, Path(name))
        if "jpegs" in arguments.parts:
            time_reduced_jpegs(arguments.model, arguments.data)
        if "calls" in arguments.parts:
            time_calls(arguments.model, arguments.data, Path(name))


if __name__ == "__main__":
    main()
