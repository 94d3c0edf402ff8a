"""`torch-align predict`."""

import argparse
from pathlib import Path

from torch_align.cli.crops import add_crop_options
from torch_align.cli.options import MODEL_HELP, add_model_options, add_picture_options
from torch_align.cli.shards import name_outputs
from torch_align.names import DEFAULT_MODEL


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    inputs = "pictures, folders of them, videos, or a camera's index"
    add("inputs", nargs="+", type=Path, metavar="PATH", help=inputs)
    add("--model", default=DEFAULT_MODEL, help=f"{MODEL_HELP} (default: %(default)s)")
    files = "a .json, .jsonl, .csv, .coco.json or .xml file (default: print JSON)"
    add("--output", "--out", type=Path, metavar="FILE", help=files)
    formats = ("json", "jsonl", "csv", "coco", "pts", "xml")
    add("--format", choices=formats, help="default: by --output's name; for pts that is a folder")
    add("--no-smoothing", action="store_true", help="leave points as each frame gives them")
    box = "a face's box, in place of the detector; may be repeated"
    add("--box", nargs=4, type=float, action="append", metavar=("X0", "Y0", "X1", "Y1"), help=box)
    add("--min-score", type=float, default=0, metavar="SCORE", help="drop faces that score less")
    add("--max-faces", type=int, metavar="N", help="keep the N best faces of each picture")
    review = "write the least certain pictures and frames to this new folder, ready to correct"
    add("--review", type=Path, metavar="FOLDER", help=review)
    add("--review-count", type=int, metavar="N", help="how many of them (default: 50)")
    add_crop_options(parser)
    add_picture_options(parser)
    add_model_options(parser)


def run(options: argparse.Namespace) -> int:
    from torch_align.cli import prediction

    name_outputs(options)
    return prediction.run(options)
