"""The options that several commands share, and the model that they name."""

import argparse
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from torch_align.cli.shards import parse_shard
from torch_align.names import MODEL_NAMES

if TYPE_CHECKING:
    from torch_align.inference.aligner import Aligner

MODEL_HELP = f"a model file, dlib's .dat file, or one of: {', '.join(MODEL_NAMES)}"
_DATA_HELP = "a folder of labelled faces, or an XML, JSON, JSON Lines, CSV or COCO label file"
_LAYOUT_HELP = "the labels' format, such as pts, coco or csv (default: the one that the data has)"
_BOXES_HELP = "'points', 'detector' or a CSV file (default: the data's boxes.csv, or points)"


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--detector", metavar="FILE", help="your trained detector, YuNet's .onnx file, or mtcnn")
    add("--device", default="cpu", help="such as cuda (default: %(default)s)")


def add_picture_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    overlays = "write overlays here (default: %(const)s)"
    add("--draw", nargs="?", type=Path, const=Path("overlays"), metavar="FOLDER", help=overlays)
    smallest = "the smallest face to find (default: %(default)s)"
    add("--min-face", type=float, default=40, metavar="PIXELS", help=smallest)
    share = "do only the I-th of N shares of the files, into an output of its own"
    add("--shard", type=parse_shard, metavar="I/N", help=share)


def add_model_and_data(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help=MODEL_HELP)
    add("data", type=Path, help=_DATA_HELP)
    add("--boxes", metavar="SOURCE", help=_BOXES_HELP)
    add("--layout", metavar="NAME", help=_LAYOUT_HELP)
    add_model_options(parser)


def add_result_options(parser: argparse.ArgumentParser, share: float, use: str) -> None:
    add = parser.add_argument
    out = "the new .safetensors file"
    add("--out", "--output", type=Path, required=True, metavar="FILE", help=out)
    aside = f"the share of the faces that {use} (default: %(default)s)"
    add("--set-aside", type=float, default=share, metavar="SHARE", help=aside)


def load_aligner(options: argparse.Namespace) -> "Aligner":
    import torch
    from PIL import Image

    from torch_align.images.decoding import MAX_PIXELS
    from torch_align.inference.loader import load

    # The process is ours, so our own limit on pixels stands in for Pillow's lower one.
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    try:
        torch.empty(0, device=options.device)
    except (RuntimeError, AssertionError) as error:
        cause = str(error).split(". ")[0]
        raise ValueError(f"cannot use the device {options.device!r}: {cause}") from None
    return load(options.model, device=options.device, detector=options.detector)
