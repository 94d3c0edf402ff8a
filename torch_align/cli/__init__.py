"""The `torch-align` command. Each subcommand's module is imported only when it runs."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from torch_align.names import DEFAULT_INERTIA, DEFAULT_MODEL, MODEL_NAMES

_MODEL_HELP = f"a model file, dlib's .dat file, or one of: {', '.join(MODEL_NAMES)}"
_DATA_HELP = "a folder in the 300-W, MTFL, CelebA or CFP layout, or an imglab XML file"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand. The status is 0, 1 if any input was refused, or 2 for bad usage."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        if arguments[:1] == ["fit"]:
            return importlib.import_module("torch_align.cli.fit").run(arguments)
        options = _parser().parse_args(arguments)
        return importlib.import_module(f"torch_align.cli.{options.command}").run(options)
    except (OSError, ValueError) as error:
        print(f"torch-align: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("torch-align: interrupted; no file was left half written", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("torch-align", description="Find facial landmarks.")
    commands = parser.add_subparsers(dest="command", required=True)

    predict = commands.add_parser("predict", help="print the landmarks of pictures as JSON")
    add = predict.add_argument
    add("inputs", nargs="+", type=Path, metavar="PATH", help="pictures, or folders to search")
    add("--model", default=DEFAULT_MODEL, help=f"{_MODEL_HELP} (default: %(default)s)")
    add(
        "--draw",
        nargs="?",
        type=Path,
        const=Path("overlays"),
        metavar="FOLDER",
        help="write overlays here (default: %(const)s)",
    )
    add("--output", type=Path, metavar="FILE", help="write a .json file, or imglab's .xml")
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
    add("model", help=_MODEL_HELP)
    add("--format", choices=("dlib",), required=True, help="dlib takes tree models")
    add("--out", "--output", type=Path, required=True, metavar="FILE", help="the new file")

    for command in (update, evaluate):
        command.add_argument(
            "--boxes",
            metavar="SOURCE",
            help="'points', 'detector' or a CSV file (default: the data's boxes.csv, or points)",
        )
    for command in (predict, update, evaluate):
        command.add_argument(
            "--detector", metavar="FILE", help="your trained detector, or YuNet's .onnx file"
        )
        command.add_argument("--device", default="cpu", help="such as cuda (default: %(default)s)")
    return parser
