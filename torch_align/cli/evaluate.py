"""`torch-align evaluate`."""

import argparse
import json

from torch_align.cli.models import load_aligner
from torch_align.evaluation.evaluate import evaluate


def run(options: argparse.Namespace) -> int:
    names = ("split", "subset", "boxes", "normaliser", "failure")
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
