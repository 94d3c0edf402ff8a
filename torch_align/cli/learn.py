"""`torch-align learn`."""

import argparse
import json
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="a folder of labelled pictures, or a label file")
    out = "the new .safetensors file"
    add("--out", "--output", type=Path, required=True, metavar="FILE", help=out)
    boxes = "one object fills each picture, or a detector is trained (default: as the labels show)"
    add("--boxes", choices=("picture", "detector"), help=boxes)
    direction = "whether objects may lie in any direction (default: as the labels show)"
    add("--any-direction", action=argparse.BooleanOptionalAction, help=direction)
    aside = "the share of the pictures that a first model is scored on (default: %(default)s)"
    add("--set-aside", type=float, default=0.2, metavar="SHARE", help=aside)
    add("--layout", metavar="NAME", help="the labels' format (default: the one that the data has)")


def run(options: argparse.Namespace) -> int:
    from torch_align.formats.model_file import check_destination
    from torch_align.training.things.learn import learn_set, read_things

    check_destination(options.out, "--out")
    data, scheme = read_things(options.data, options.set_aside, options.layout)
    aligner = learn_set(data, scheme, options.boxes, options.any_direction)
    aligner.save(options.out)
    card = aligner.card
    if options.set_aside and not card.figures:
        print("torch-align: too few pictures to set any aside, so none are scored", file=sys.stderr)
    chosen = {name: value for name, value in card.recipe.items() if name != "augmentation"}
    print(json.dumps({**chosen, **card.figures, "saved": str(options.out)}, indent=2))
    return 0
