"""Writing results as they come, so that a run that is cut short leaves a valid file.

A record is a dictionary for one picture or frame, as the JSON formats hold it.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from torch_align.files import PartialFile, replace_tail
from torch_align.geometry.faces import Faces
from torch_align.geometry.schemes import Scheme

type Record = dict[str, Any]

# A long ending is not written again after every record: that would take quadratic time.
_MAX_ENDING_RATIO = 8


class EncodedRecord(dict[str, Any]):
    """A finished record with its JSON, which a worker makes once for the journal and the output."""

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.json = json.dumps(record)


def face_records(faces: Faces) -> list[Record]:
    """A dictionary of rounded numbers for each face."""
    if not len(faces):
        return []
    columns = {"id": (faces.ids, 0), "box": (faces.boxes, 2), "score": (faces.scores, 4)}
    columns |= {"confidence": (faces.confidence, 4)}
    columns |= {"pose": (faces.pose, 1), "view": (faces.view, 0), "fitness": (faces.fitness, 4)}
    columns |= {name: (getattr(faces, name), 3) for name in ("eye_openness", "mouth_openness")}
    columns |= {"points": (faces.points, 2)}
    columns |= {"occlusion": (faces.occlusion, 2), "uncertainty": (faces.uncertainty, 2)}
    lists = {
        name: (values.cpu().double().round(decimals=digits) if digits else values).tolist()
        for name, (values, digits) in columns.items()
        if values is not None
    }
    lists["hidden"] = [np.flatnonzero(~row).tolist() for row in faces.visible.cpu().numpy()]
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def records_of_each(pictures: Sequence[Faces]) -> list[list[Record]]:
    """`face_records` of one model's results for several pictures, in little more time than one."""
    fields = {name: getattr(pictures[0], name) for name in Faces.__dataclass_fields__}
    for name in (name for name, value in fields.items() if isinstance(value, torch.Tensor)):
        fields[name] = torch.cat([getattr(faces, name) for faces in pictures])
    fields["size"] = [[faces.size] for faces in pictures for _ in range(len(faces))]
    records = iter(face_records(Faces(**fields)))
    return [list(islice(records, len(faces))) for faces in pictures]


class Writer(ExitStack):
    """The base of the formats' writers, which are used in a `with` block.

    Args:
        output: The file or folder, or None for standard output.
        scheme: What the points mean.
        names: Each input's path, and its name under an output folder.
        tracking: Whether any record is a video's frame.

    Attributes:
        done: The inputs that already have results, which are kept.
    """

    takes_videos = True

    def __init__(
        self,
        output: Path | None,
        scheme: Scheme,
        names: Mapping[Path, Path],
        tracking: bool = False,
    ) -> None:
        super().__init__()
        self.output, self.scheme, self.names, self.tracking = output, scheme, names, tracking
        self.done: set[Path] = set()

    @classmethod
    def check_output(cls, output: Path | None) -> None:
        """Refuse, before any work, an output that would replace labels."""

    @classmethod
    def check_name(cls, picture: Path) -> None:
        """Raise ValueError if the format cannot hold this picture's name."""

    def write(self, record: Record) -> None:
        """Add the results of one picture or frame, or its error."""
        raise NotImplementedError

    def keep(self) -> None:
        """Make the output even if it gets no results."""


class TextWriter(Writer):
    """A format of one file: an opening, entries with `separator` between them, and an ending.

    New entries go over the last ending, and bring their own. So the partial file is valid even if
    the process is killed. A different file that it replaces is kept as NAME.bak.
    """

    separator = ""

    def opening(self) -> str:
        """The text before the first entry."""
        return ""

    def entries(self, record: Record) -> list[str]:
        """The text of a record, in any number of pieces."""
        raise NotImplementedError

    def ending(self) -> str:
        """The text that would end the file now."""
        return ""

    def __enter__(self) -> Self:
        self.folder = self.output.parent if self.output else Path()
        file = PartialFile(self.output, backup=True) if self.output else None
        self._file = self.enter_context(file) if file else None
        self._pending, self._separator = self.opening(), ""
        self._length = self._ending_length = 0
        self._flush()
        self.callback(self._flush, is_last=True)
        return self

    def write(self, record: Record) -> None:
        if entries := self.entries(record):
            text = self._separator + self.separator.join(entries)
            self._pending, self._separator = self._pending + text, self.separator
        if _MAX_ENDING_RATIO * len(self._pending) >= self._ending_length:
            self._flush()
        if "error" not in record:  # A mistyped input must not wipe earlier results.
            self.keep()

    def keep(self) -> None:
        if self._file:
            self._file.is_worth_keeping = True

    def _flush(self, is_last: bool = False) -> None:
        if self._file is None:
            text, self._pending = self._pending, ""
            print(text, self.ending() if is_last else "", sep="", end="", flush=True)
            return
        body, ending = (t.encode(errors="surrogateescape") for t in (self._pending, self.ending()))
        length = self._length + len(body)
        replace_tail(self._file.partial, body + ending, self._length)
        self._pending, self._length, self._ending_length = "", length, len(ending)
