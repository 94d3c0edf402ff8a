"""The model that a subcommand's options name."""

import argparse
import warnings

import torch
from PIL import Image

from torch_align.images.picture import MOST_PIXELS
from torch_align.inference.aligner import Aligner
from torch_align.inference.loader import load


def load_aligner(options: argparse.Namespace) -> Aligner:
    # The process is ours, so our own limit on pixels stands in for Pillow's lower one.
    Image.MAX_IMAGE_PIXELS = MOST_PIXELS
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    try:
        torch.empty(0, device=options.device)
    except (RuntimeError, AssertionError) as error:
        cause = str(error).split(". ")[0]
        raise ValueError(f"cannot use the device {options.device!r}: {cause}") from None
    return load(options.model, device=options.device, detector=options.detector)
