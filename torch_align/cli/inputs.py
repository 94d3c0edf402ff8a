"""What `torch-align predict` was given: pictures, folders of them, videos and cameras.

A folder may hold a million files. So they are kept as text, and none is opened before its turn.
"""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from torch_align.cli.shards import Shard
from torch_align.files import PARTIAL_NAME, list_files
from torch_align.images.decoding import IMAGE_SUFFIXES
from torch_align.images.kinds import VIDEO_SUFFIXES, kind_of
from torch_align.images.video import is_animation

OVERLAY_SUFFIX = ".landmarks.jpg"
VIDEO_OVERLAY_SUFFIX = ".landmarks.webm"
NAME_IT = "must be named itself"
_OUTPUT_NAME = re.compile(
    rf"\.(landmarks\.(jpg|mp4|webm)|aligned\.png|\d+\.(aligned|box)\.\w+)$|{PARTIAL_NAME}"
)


def has_picture_suffix(path: str | Path) -> bool:
    """If such a file is neither a picture nor a video, it is damaged, and is not just skipped."""
    return os.fspath(path).lower().endswith(IMAGE_SUFFIXES)


@dataclass
class Inputs:
    """The files of a job.

    Attributes:
        pictures: The pictures that were named, and every file of the folders, whatever it holds.
        named: The files that were named themselves.
        links: The files of the folders that are symbolic links.
        root: The absolute path of the folder that holds all that was given.
    """

    pictures: list[str] = field(default_factory=list)
    videos: list[Path | int] = field(default_factory=list)
    failures: list[tuple[Path, Exception | str]] = field(default_factory=list)
    named: set[Path] = field(default_factory=set)
    links: list[str] = field(default_factory=list)
    root: str = ""

    @property
    def names(self) -> Mapping[Path, Path]:
        """Each file's path from `root`, so that no outputs share one."""
        return _Names(self)

    def name_of(self, path: str | Path) -> str:
        return _absolute(path).removeprefix(self.root).lstrip(os.sep)

    def shard(self, shard: Shard) -> "Inputs":
        """One share of the files. A file's name from `root` alone decides which it is in."""

        def is_ours(path: str | Path | int) -> bool:
            if isinstance(path, int):
                raise ValueError(f"camera {path}: --shard shares out files, not cameras")
            name = unicodedata.normalize("NFC", self.name_of(path).replace(os.sep, "/"))
            digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
            return int.from_bytes(digest) % shard.total == shard.number - 1

        pictures, videos = filter(is_ours, self.pictures), filter(is_ours, self.videos)
        return replace(self, pictures=list(pictures), videos=list(videos))

    def check_not_replaced(self, output: Path) -> None:
        if not (identity := _identity(output)):
            return
        is_input = identity in self._named_files
        if not is_input and kind_of(output) == "picture":
            # Searches pass over what is named as our outputs are, unless a link leads to it.
            is_input = not _OUTPUT_NAME.search(output.resolve().name) or identity in self._linked
        if is_input:
            raise ValueError(f"{output}: is an input, and an output would replace it")

    @cached_property
    def _named_files(self) -> set[int | None]:
        return set(map(_identity, self.named))

    @cached_property
    def _linked(self) -> set[int | None]:
        return set(map(_identity, self.links))


class _Names(Mapping[Path, Path]):
    """Makes each path when it is asked for: a million pairs would take most of a gigabyte."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs

    def __getitem__(self, path: Path) -> Path:
        return Path(self._inputs.name_of(path))

    def __iter__(self) -> Iterator[Path]:
        yield from map(Path, self._inputs.pictures)
        yield from (video for video in self._inputs.videos if isinstance(video, Path))

    def __len__(self) -> int:
        return len(self._inputs.pictures) + sum(isinstance(v, Path) for v in self._inputs.videos)


def find_inputs(paths: list[Path]) -> Inputs:
    """Each input once, and a failure for each folder that has no picture."""
    inputs, folders = Inputs(), set()
    for path in paths:
        if str(path).isdecimal() and not path.exists():
            inputs.videos.append(int(str(path)))
        elif path.is_dir():
            folders.add(_absolute(path))
            _search(path, inputs)
        else:
            folders.add(_absolute(path.parent))
            inputs.named.add(path)
            if _is_video(path):
                inputs.videos.append(path)
            else:
                inputs.pictures.append(str(path))
    inputs.root = os.path.commonpath(folders) if folders else ""
    if len(paths) > 1:
        inputs.videos = list(dict.fromkeys(inputs.videos))
        videos = {_absolute(str(video)) for video in inputs.videos}
        pictures: dict[str, str] = {}
        for picture in inputs.pictures:
            pictures.setdefault(_absolute(picture), picture)
        inputs.pictures = [picture for whole, picture in pictures.items() if whole not in videos]
    return inputs


def _search(folder: Path, inputs: Inputs) -> None:
    found = []
    for entry in list_files(folder, lambda e: inputs.failures.append((Path(e.filename), e))):
        if not _OUTPUT_NAME.search(entry.name):
            found.append(path := entry.path.removeprefix(os.curdir + os.sep))
            if entry.is_symlink():
                inputs.links.append(path)
    inputs.pictures += found
    has_picture = any(has_picture_suffix(f) and kind_of(Path(f)) != "video" for f in found)
    if not (has_picture or any(kind_of(Path(file)) == "picture" for file in found)):
        inputs.failures.append((folder, f"has no pictures in it; a video {NAME_IT}"))


def _is_video(path: Path) -> bool:
    if kind := kind_of(path):
        return kind == "video" or is_animation(path)
    return path.suffix.lower() in VIDEO_SUFFIXES


def _absolute(path: str | Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (keeps links)


def _identity(path: str | Path) -> int | None:
    """The same for all of a file's names, and None if there is no such file."""
    with suppress(OSError):
        status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
        return status.st_ino << 64 | status.st_dev
    return None
