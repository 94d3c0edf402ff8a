"""`torch-align export`."""

import argparse
import logging
import warnings
from pathlib import Path

from torch_align.cli.options import MODEL_HELP
from torch_align.names import MODEL_NAMES

_SUFFIXES = {"onnx": ".onnx", "torch": ".pt2", "dlib": ".dat"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help=f"{MODEL_HELP}, detector")
    add(
        "--format",
        choices=("onnx", "torch", "dlib"),
        help="default: by --out's suffix, .onnx, .pt2 or .dat; dlib takes tree models",
    )
    add("--detector", action="store_true", help="export the file's detector, not its landmarker")
    add("--whole", action="store_true", help="one ONNX graph from a photo to its faces")
    add("--min-face", type=float, metavar="PIXELS", help="with --whole: as for predict")
    add("--out", "--output", type=Path, required=True, metavar="FILE", help="the new file")


def run(options: argparse.Namespace) -> int:
    from torch_align.formats.dlib_file import write_dlib
    from torch_align.inference.detectors import load_detector
    from torch_align.inference.exporting import export
    from torch_align.inference.loader import load
    from torch_align.models.detectors.base import DEFAULT_MIN_FACE

    suffix = options.out.suffix.lower()
    kind = options.format or next((k for k, s in _SUFFIXES.items() if s == suffix), None)
    if kind is None or suffix != _SUFFIXES[kind]:
        wanted = _SUFFIXES[kind] if kind else " or ".join(_SUFFIXES.values())
        raise ValueError(f"--out must be a {wanted} file, not {options.out}")
    if options.out.resolve() == Path(options.model).expanduser().resolve():
        raise ValueError(f"{options.out}: is the input, and the output would replace it")
    is_detector = options.model == "detector" or options.detector
    if options.whole and (is_detector or kind == "dlib"):
        raise ValueError("--whole writes a landmarker with its detector, to an .onnx file")
    if kind == "dlib":
        write_dlib(options.out, load(options.model).landmarker)
    else:
        # The exporter's remarks on its own internals.
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            file = None if options.model in ("detector", *MODEL_NAMES) else options.model
            model = load_detector(file) if is_detector else load(options.model)
            export(
                model,
                options.out,
                "onnx" if kind == "onnx" else "torch",
                whole=options.whole,
                min_face=DEFAULT_MIN_FACE if options.min_face is None else options.min_face,
            )
    print(f"Saved {options.out}")
    return 0
