"""Where a command's journal is, and what must be the same for a run to go on from it."""

import argparse
import os
import sys
import zlib
from pathlib import Path

from torch_align import __version__
from torch_align.cli.inputs import Inputs
from torch_align.cli.journal import Journal
from torch_align.formats.model_card import fingerprint
from torch_align.inference.aligner import Aligner

# Options that change no record.
_NOT_SETTINGS = ("inputs", "output", "review_count", "run")


def journal_for(
    options: argparse.Namespace, inputs: Inputs, kind: str, aligner: Aligner
) -> Journal:
    output = options.output
    # A camera's frames cannot be had again, so its partial file must never be cleared away.
    if output is None or any(isinstance(video, int) for video in inputs.videos):
        return Journal(None, 0, ())
    folders = [getattr(options, name, None) for name in ("draw", "crops", "review")]
    output = output.resolve()
    name = os.fsencode(output.name)
    path = output.parent / f".{output.name if len(name) < 200 else zlib.crc32(name)}.journal"
    if kind == "pts":
        path, folders = output / ".journal", [*folders, output]
    return Journal(path, _settings(options, aligner), filter(None, folders))


def _settings(options: argparse.Namespace, aligner: Aligner) -> int:
    """A checksum of the library's version, the options, the model, and other files that count."""
    values = sorted((key, each) for key, each in vars(options).items() if key not in _NOT_SETTINGS)
    # YuNet's weights are not in a module, and neither is the code of a user's parts.
    names = [options.detector, getattr(options, "template", None)]
    for name in options.imports:
        module = sys.modules.get(Path(name).stem if name.endswith(".py") else name)
        names.append(getattr(module, "__file__", None))
    files = [zlib.crc32(Path(name).read_bytes()) for name in names if name and Path(name).is_file()]
    parts = [fingerprint(part) for part in aligner.children()]
    return zlib.crc32(ascii((__version__, values, files, parts)).encode())
