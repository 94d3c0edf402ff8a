"""`torch-align evaluate`."""

import argparse
import json
from pathlib import Path

from torch_align.cli.options import add_model_and_data, load_aligner

_WORST_POINTS = 5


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
    points = f"print every point's error (default: the worst {_WORST_POINTS})"
    add("--points", action="store_true", help=points)
    add("--sheet", type=Path, metavar="FILE", help="draw the worst faces in this .jpg or .png file")


def run(options: argparse.Namespace) -> int:
    from torch_align.evaluation.evaluate import evaluate

    names = ("split", "subset", "boxes", "normaliser", "failure", "layout", "sheet")
    report = evaluate(
        load_aligner(options), options.data, **{n: getattr(options, n) for n in names}
    )
    report.pop("worst_faces", None)  # The sheet names them.
    if not options.points:
        worst = sorted(report.pop("points").items(), key=lambda pair: -pair[1])
        report["worst_points"] = dict(worst[:_WORST_POINTS])
    # Read back to round the figures, and because JSON has no NaN for the mean of no faces.
    rounded = json.loads(
        json.dumps(report),
        parse_float=lambda text: round(float(text), 4),
        parse_constant=lambda _: None,
    )
    print(json.dumps(rounded, indent=2))
    return 0
