"""The `torch-align` command. Each subcommand's module is imported only when it runs."""

import argparse
import gc
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from torch_align.names import DEFAULT_INERTIA, DEFAULT_MODEL, MODEL_NAMES

_MODEL_HELP = f"a model file, dlib's .dat file, or one of: {', '.join(MODEL_NAMES)}"
_DATA_HELP = "a folder of labelled faces, or an XML, JSON, JSON Lines, CSV or COCO label file"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand. The status is 0, 1 if any input was refused, or 2 for bad usage."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        if arguments[:1] == ["fit"]:
            return _command("fit").run(arguments)
        options = _parser().parse_args(arguments)
        return _command(options.command).run(options)
    except (OSError, ValueError) as error:
        _report(str(error), error)
        return 1
    except KeyboardInterrupt as error:
        _report("interrupted; no file was left half written", error)
        return 130


def _command(name: str) -> ModuleType:
    if (module := f"torch_align.cli.{name}") in sys.modules:
        return sys.modules[module]
    # Imports make objects that last, and searching them for garbage takes half a second in all.
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def _report(message: str, error: BaseException) -> None:
    for line in (message, *getattr(error, "__notes__", ())):
        print(f"torch-align: {line}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("torch-align", description="Find facial landmarks.")
    commands = parser.add_subparsers(dest="command", required=True)

    predict = commands.add_parser("predict", help="find the landmarks in pictures and videos")
    add = predict.add_argument
    add(
        "inputs",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="pictures, folders of them, videos, or a camera's index",
    )
    add("--model", default=DEFAULT_MODEL, help=f"{_MODEL_HELP} (default: %(default)s)")
    add(
        "--draw",
        nargs="?",
        type=Path,
        const=Path("overlays"),
        metavar="FOLDER",
        help="write overlays here (default: %(const)s)",
    )
    add(
        "--output",
        "--out",
        type=Path,
        metavar="FILE",
        help="a .json, .jsonl, .csv, .coco.json or .xml file (default: print JSON)",
    )
    add(
        "--format",
        choices=("json", "jsonl", "csv", "coco", "pts", "xml"),
        help="default: by --output's name; for pts that is a folder",
    )
    add("--crops", type=Path, metavar="FOLDER", help="write each face here, aligned")
    add(
        "--template",
        default="arcface",
        metavar="NAME",
        help="for --crops: arcface (the default), ffhq or a .pts file",
    )
    add("--crop-size", type=int, metavar="PIXELS", help="default: 112 for arcface, 512 for ffhq")
    add(
        "--no-smoothing",
        action="store_true",
        help="leave a video's points as each frame gives them",
    )
    add(
        "--box",
        nargs=4,
        type=float,
        action="append",
        metavar=("X0", "Y0", "X1", "Y1"),
        help="a face's box, in place of the detector; may be repeated",
    )
    add(
        "--min-face",
        type=float,
        default=40,
        metavar="PIXELS",
        help="the smallest face to find (default: %(default)s)",
    )
    add(
        "--min-score",
        type=float,
        default=0.0,
        metavar="SCORE",
        help="leave out faces that score less",
    )
    add("--max-faces", type=int, metavar="N", help="keep the N best faces of each picture")

    commands.add_parser("fit", help="train a model from a config")

    update = commands.add_parser("update", help="teach a model more faces, in seconds")
    add = update.add_argument
    add("model", help=_MODEL_HELP)
    add("data", type=Path, help=_DATA_HELP)
    add(
        "--out",
        "--output",
        type=Path,
        required=True,
        metavar="FILE",
        help="the new .safetensors file",
    )
    add(
        "--set-aside",
        type=float,
        default=0.15,
        metavar="SHARE",
        help="the share of the faces that is scored and not learned from (default: %(default)s)",
    )
    add("--lr", type=float, default=1.0, help="the learning rate, under 2 (default: 1)")
    add("--passes", type=int, default=1, help="times through the stages (default: 1)")
    add(
        "--inertia",
        type=float,
        default=DEFAULT_INERTIA,
        metavar="FACES",
        help="the most that the training faces count as (default: %(default)g)",
    )
    add("--forget", action="store_true", help="fit the new faces alone: the paper's rule")

    evaluate = commands.add_parser("evaluate", help="score a model on labelled faces")
    add = evaluate.add_argument
    add("model", help=_MODEL_HELP)
    add("data", type=Path, help=_DATA_HELP)
    add(
        "--split",
        choices=("test", "validation", "train", "all"),
        help="default: test, or all if the data has no test part",
    )
    add("--subset", nargs="+", metavar="FOLDER", help="only the faces in these folders of the data")
    add(
        "--normaliser",
        metavar="NAME",
        help="inter-ocular, inter-pupil or box (default: the first that the labels have)",
    )
    add(
        "--failure",
        type=float,
        metavar="NME",
        help="a face over this fails (default: 8, or 10 for inter-pupil)",
    )

    export = commands.add_parser("export", help="write a model for another library")
    add = export.add_argument
    add("model", help=f"{_MODEL_HELP}, detector")
    add(
        "--format",
        choices=("onnx", "torch", "dlib"),
        help="default: by --out's suffix, .onnx, .pt2 or .dat; dlib takes tree models",
    )
    add("--detector", action="store_true", help="export the file's detector, and not its cascade")
    add("--out", "--output", type=Path, required=True, metavar="FILE", help="the new file")

    for command in (update, evaluate):
        command.add_argument(
            "--boxes",
            metavar="SOURCE",
            help="'points', 'detector' or a CSV file (default: the data's boxes.csv, or points)",
        )
    for command in (predict, update, evaluate):
        command.add_argument(
            "--detector", metavar="FILE", help="your trained detector, YuNet's .onnx file, or mtcnn"
        )
        command.add_argument("--device", default="cpu", help="such as cuda (default: %(default)s)")
    return parser
