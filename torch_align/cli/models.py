"""The model that a subcommand's options name."""

import argparse

import torch

from torch_align.aligner import Aligner, load


def load_aligner(options: argparse.Namespace) -> Aligner:
    try:
        torch.empty(0, device=options.device)
    except (RuntimeError, AssertionError) as error:
        cause = str(error).split(". ")[0]
        raise ValueError(f"cannot use the device {options.device!r}: {cause}") from None
    return load(options.model, device=options.device, detector=options.detector)
