"""`torch-align evaluate`."""

import argparse
import json
from pathlib import Path

from torch_align.cli.options import (
    BOXES_HELP,
    DATA_HELP,
    LAYOUT_HELP,
    MODEL_HELP,
    add_model_options,
    load_aligner,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help=MODEL_HELP)
    add("data", type=Path, help=DATA_HELP)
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
    add("--boxes", metavar="SOURCE", help=BOXES_HELP)
    add("--layout", metavar="NAME", help=LAYOUT_HELP)
    add_model_options(parser)


def run(options: argparse.Namespace) -> int:
    from torch_align.evaluation.evaluate import evaluate

    names = ("split", "subset", "boxes", "normaliser", "failure", "layout")
    report = evaluate(
        load_aligner(options), options.data, **{n: getattr(options, n) for n in names}
    )
    # Read back to round the figures, and because JSON has no NaN for the mean of no faces.
    rounded = json.loads(
        json.dumps(report),
        parse_float=lambda text: round(float(text), 4),
        parse_constant=lambda _: None,
    )
    print(json.dumps(rounded, indent=2))
    return 0
