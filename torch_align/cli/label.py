"""`torch-align label`."""

import argparse
from pathlib import Path

from torch_align.cli.options import MODEL_HELP, add_model_options, add_picture_options
from torch_align.cli.shards import name_outputs

_TEACHER = "face68_accurate"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="PATH", help="pictures, or folders of them")
    file = "the labels: a .json or .jsonl file"
    add("--output", "--out", type=Path, required=True, metavar="FILE", help=file)
    add("--model", default=_TEACHER, help=f"the teacher: {MODEL_HELP} (default: %(default)s)")
    apart = "how far two looks at a face may differ, of its size (default: %(default)s)"
    add("--tolerance", type=float, default=2.0, metavar="PERCENT", help=apart)
    once = "look only once at a picture whose faces all score over this, to save time"
    add("--sure", type=float, default=1.0, metavar="SCORE", help=once)
    add_picture_options(parser)
    add_model_options(parser)


def run(options: argparse.Namespace) -> int:
    from torch_align.cli import labelling

    name_outputs(options)
    return labelling.run(options)
