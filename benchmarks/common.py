"""What the benchmarks share: their arguments, the test faces, and dlib."""

import argparse
from pathlib import Path

import dlib
import numpy as np

from torch_align.names import DEFAULT_MODEL


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds 300w, wider and cfp")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--detector", help="a detector's file, in place of the one that ships")
    parser.add_argument(
        "--dlib-model",
        default="/usr/share/dlib/shape_predictor_68_face_landmarks.dat",
        help="default: where Debian's libdlib-data puts it",
    )
    return parser.parse_args()


def rectangle(box: np.ndarray) -> dlib.rectangle:
    return dlib.rectangle(*np.rint(box).astype(int).tolist())


def print_row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))
