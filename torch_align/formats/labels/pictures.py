"""Finding the pictures that a tool names by another machine's paths, or without their suffix."""

import re
from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path

from torch_align.files import find_files, fold_name
from torch_align.formats.labels.labels import picture_name
from torch_align.formats.labels.tables import LabelError
from torch_align.images.decoding import IMAGE_SUFFIXES


class PictureFinder:
    """The pictures in a label file's folder, at any depth."""

    def __init__(self, labels: Path) -> None:
        self.folder = labels.parent
        self._claims: dict[str, str] = {}

    def find(self, where: str, *spellings: str) -> str:
        """The name from the folder of the first spelling that fits a picture, or else the last."""
        names = [picture_name(spelling) for spelling in spellings]
        if names[0] == ".":
            raise LabelError(f"{where}: names no picture")
        found = next(filter(None, (self._match(name, where) for name in names)), names[-1])
        other = self._claims.setdefault(found, names[0])
        if fold_name(other) != fold_name(names[0]):
            raise LabelError(f"{where}: {other} and {names[0]} would both be the picture {found}")
        return found

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in find_files(self.folder, on_error=lambda _: None):
            if path.suffix.lower() in IMAGE_SUFFIXES:
                name = fold_name(path.name)
                uploaded = re.sub(r"[^-\w.]", "", name.replace(" ", "_"))  # As Django stores it.
                for key in {name, fold_name(path.stem), uploaded}:
                    index[key].append(path.relative_to(self.folder))
        return index

    def _match(self, name: str, where: str) -> str | None:
        """The picture whose folders end most like the name's."""
        if (self.folder / name).is_file():
            return name
        *folders, last = fold_name(name).split("/")
        is_foreign = re.match("/|[a-zA-Z]:", name)
        ranks = {}
        for path in self._by_name.get(last, ()):
            own = fold_name(path.as_posix()).removeprefix("images/").split("/")[:-1]
            shared = sum(takewhile(bool, map(eq, reversed(own), reversed(folders))))
            if is_foreign or shared in (len(own), len(folders)):
                ranks[path.as_posix()] = shared, own == folders
        top = max(ranks.values(), default=None)
        best = [path for path, rank in ranks.items() if rank == top]
        if len(best) > 1:
            raise LabelError(f"{where}: {name} may be {best[0]} or {best[1]}; move one away")
        return best[0] if best else None
