"""`--shard`: one of the parts of a job, and the names of its outputs."""

import argparse
import re
from pathlib import Path
from typing import NamedTuple


class Shard(NamedTuple):
    """One part, counted from 1."""

    number: int
    total: int

    @property
    def label(self) -> str:
        """Such as 03-of-16, so that the outputs sort in order."""
        return f"{self.number:0{len(str(self.total))}}-of-{self.total}"


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"takes I/N with I from 1 to N, such as 1/8, not {text}")
    return Shard(int(match[1]), int(match[2]))


def name_outputs(options: argparse.Namespace) -> None:
    """Give a shard results of its own. Crops and overlays need none: no picture is in two."""
    if options.shard is None:
        return
    label = options.shard.label
    if getattr(options, "review", None):
        options.review /= label
    if options.output and getattr(options, "format", None) == "pts":
        options.output /= label
    elif options.output:
        name = re.sub(r"(?i)(\.coco)?\.\w+$", rf".{label}\g<0>", options.output.name)
        options.output = Path(options.output.parent, name)
