"""`torch-align evaluate`."""

import argparse
import json

from torch_align.cli.options import add_model_and_data, load_aligner


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    add = parser.add_argument
    split = "default: test, or all if the data has no test part"
    add("--split", choices=("test", "validation", "train", "all"), help=split)
    add("--subset", nargs="+", metavar="FOLDER", help="only the faces in these folders of the data")
    normaliser = "inter-ocular, inter-pupil or box (default: the first that the labels have)"
    add("--normaliser", metavar="NAME", help=normaliser)
    failure = "a face over this fails (default: 8, or 10 for inter-pupil)"
    add("--failure", type=float, metavar="NME", help=failure)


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
