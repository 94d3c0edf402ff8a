"""`torch-align export`."""

import argparse
from pathlib import Path

from torch_align.aligner import load
from torch_align.dlib_file import write_dlib


def run(options: argparse.Namespace) -> int:
    if options.out.suffix.lower() != ".dat":
        raise ValueError(f"--out must be a .dat file, not {options.out}")
    if options.out.resolve() == Path(options.model).expanduser().resolve():
        raise ValueError(f"{options.out}: is the input, and the output would replace it")
    write_dlib(options.out, load(options.model).landmarker)  # type: ignore[arg-type]
    print(f"Saved {options.out}")
    return 0
