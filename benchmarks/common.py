"""What the benchmarks share: their arguments, the two libraries, and tables."""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dlib
import numpy as np
import torch

import torch_align
from torch_align.names import DEFAULT_MODEL

CONFIGS = Path(__file__).parent.parent / "configs"
DLIB_MODEL = "/usr/share/dlib/shape_predictor_68_face_landmarks.dat"


def parser(description: str | None, model: bool = True) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("data", type=Path, help="the folder that holds 300w, mtfl and the others")
    if model:
        options.add_argument("--model", default=DEFAULT_MODEL)
    return options


def set_up(
    description: str | None, *flags: str
) -> tuple[argparse.Namespace, torch_align.Aligner, Any, Any]:
    """The arguments, our model, and dlib's shape predictor and face detector."""
    options = parser(description)
    for flag in flags:
        options.add_argument(flag, action="store_true")
    options.add_argument("--detector", help="a detector's file, in place of the one that ships")
    options.add_argument(
        "--dlib-model",
        default=DLIB_MODEL,
        help="default: where Debian's libdlib-data puts it",
    )
    arguments = options.parse_args()
    aligner = torch_align.load(arguments.model, detector=arguments.detector)
    predictor = dlib.shape_predictor(arguments.dlib_model)
    return arguments, aligner, predictor, dlib.get_frontal_face_detector()


def run(*arguments: str | Path) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a `torch-align` command."""
    command, start = [sys.executable, "-m", "torch_align", *arguments], time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{log.read()[-2000:]}\n{arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def mediapipe_ms(python: str, paths: list[Path]) -> float:
    script = Path(__file__).with_name("mediapipe_times.py")
    return float(subprocess.run([python, script, *paths], check=True, capture_output=True).stdout)


def published_mtcnn() -> Path:
    """facenet-pytorch's folder of weights."""
    if (package := importlib.util.find_spec("facenet_pytorch")) is None:
        sys.exit("the published MTCNN needs `pip install --no-deps facenet-pytorch`")
    return Path(package.origin).parent / "data"


def facenet_mtcnn() -> Any:
    """That package's own MTCNN. PyTorch opens its old files only if it is told to trust them."""
    from facenet_pytorch import MTCNN

    with patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"):
        return MTCNN(min_face_size=40)


def dlib_points(predictor: Any, image: np.ndarray, box: np.ndarray) -> torch.Tensor:
    parts = predictor(image, rectangle(box)).parts()
    return torch.tensor([(point.x, point.y) for point in parts], dtype=torch.float32)


def dlib_boxes(detector: Any, image: np.ndarray) -> torch.Tensor:
    corners = [(b.left(), b.top(), b.right(), b.bottom()) for b in detector(image, 0)]
    return torch.tensor(corners, dtype=torch.float32).reshape(-1, 4)


def rectangle(box: np.ndarray) -> dlib.rectangle:
    return dlib.rectangle(*np.rint(box).astype(int).tolist())


def print_row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))
