"""Finding files, and writing them so that a failure leaves the old one as it was."""

import filecmp
import itertools
import os
import re
import shutil
import stat
import unicodedata
import uuid
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from pathlib import Path

# How the name of a file that is still being written ends.
PARTIAL_NAME = r"[0-9a-f]{8}\.partial(\.[^.]*)?$"
_mark = ""


def _raise(error: OSError) -> None:
    raise error


def find_files(root: Path, on_error: Callable[[OSError], None] = _raise) -> Iterator[Path]:
    """The files under a folder, in order and through links, apart from hidden ones."""
    return map(Path, list_files(root, on_error))


def list_files(
    root: Path, on_error: Callable[[OSError], None] = _raise
) -> Iterator[os.DirEntry[str]]:
    """As `find_files`, but gives the folders' own entries, which cost a fraction of a `Path`."""
    seen, waiting = set(), [(os.fspath(root), os.path.realpath(root))]
    while waiting:
        folder, real = waiting.pop()
        try:
            with os.scandir(folder) as listing:
                entries = [entry for entry in listing if not entry.name.startswith(".")]
        except OSError as error:
            on_error(error)
            continue
        seen.add(real)
        subfolders = []
        for entry in sorted(entries, key=lambda entry: entry.name):
            if not _is_folder(entry):
                yield entry
            elif (real := os.path.realpath(entry)) not in seen:
                subfolders.append((entry.path, real))
        waiting += reversed(subfolders)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # Such as a link to itself. Whoever opens it will say what is wrong.
        return False


def fold_name(name: str) -> str:
    """The same text for all the spellings that Windows or macOS takes for one name."""
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(maxsize=16)
def _folded_listing(folder: Path, modified: int) -> dict[str, str]:
    return {fold_name(entry.name): entry.name for entry in sorted(folder.iterdir())}


def find_path(root: Path, *names: str) -> Path | None:
    """The first of these paths under `root` that exists, in that or another case or Unicode form.

    Args:
        root: A folder.
        *names: Paths relative to it.

    Returns:
        The path as the disk spells it, or None.

    Examples:
        >>> find_path(Path(__file__).parent, "missing.txt", "FILES.PY").samefile(__file__)
        True
    """
    for name in names:
        path = root
        for part in Path(name).parts:
            if path.is_dir() and not (path / part).exists():
                listing = _folded_listing(path.absolute(), path.stat().st_mtime_ns)
                part = listing.get(fold_name(part), part)
            path /= part
        if path.exists():
            return path
    return None


def relative_name(path: Path, folder: Path) -> str:
    """The way from a folder to a file, with forward slashes."""
    return Path(os.path.relpath(path.parent.resolve(), folder.resolve()), path.name).as_posix()


def relative_names(folder: Path) -> Callable[[Path], str]:
    """`relative_name` for many files. The way to each of their folders is found only once."""
    way = cache(lambda parent: relative_name(parent / "_", folder)[:-1])
    return lambda path: way(path.parent) + path.name


def mark_partials(mark: str) -> None:
    """Put this in the names of the process's partial files, to tell them from others'."""
    global _mark
    _mark = mark


def partial_name(stem: str = "", suffix: str = "") -> str:
    """A new name for something that is not whole yet. Without a stem, it is hidden."""
    return f"{stem}.{_mark}{uuid.uuid4().hex[:8]}.partial{suffix}"


def remove_partials(mark: str, root: Path, deep: bool) -> None:
    """Delete what a process with this mark has left in a folder, and if `deep`, under it."""
    pattern, seen = re.compile(rf"\.{re.escape(mark)}{PARTIAL_NAME}"), set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        for name in filter(pattern.search, names):
            Path(folder, name).unlink(missing_ok=True)
        for name in filter(pattern.search, subfolders):
            shutil.rmtree(Path(folder, name))
        if not deep or (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
        else:
            seen.add(real)


class PartialFile:
    """A file that is written under another name, and takes its own at the end of a `with` block.

    If the block fails, the old file stays. What was written is left beside it if it is marked as
    worth keeping; unless it is, it never replaces the old file.

    Args:
        path: The file.
        hidden: Leave nothing behind after a failure.
        backup: Copy an old file that differs from the new to NAME.bak, or NAME.2.bak and so on.

    Attributes:
        partial: Where to write.
        is_worth_keeping: Set it once there is something in the file.
    """

    def __init__(
        self, path: str | os.PathLike[str], hidden: bool = False, backup: bool = False
    ) -> None:
        self._backup = backup
        self.target, self.is_worth_keeping, self._hidden = Path(path).resolve(), False, hidden
        self.target.parent.mkdir(parents=True, exist_ok=True)
        if self.target.is_dir():
            raise IsADirectoryError(f"{path}: is a folder, not a file")
        stem = "" if hidden else self.target.stem[:40]
        self.partial = self.target.with_name(partial_name(stem, self.target.suffix))

    def __enter__(self) -> "PartialFile":
        self.partial.touch(exist_ok=False)
        if self.target.exists():
            self.partial.chmod(self.target.stat().st_mode | stat.S_IWUSR)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and self.is_worth_keeping and not self._hidden:
            error.add_note(f"what was done is in {self.partial}")
            return
        try:
            if error is None and self.is_worth_keeping:
                with self.partial.open("ab") as file:
                    os.fsync(file.fileno())
                if self._backup:
                    self._back_up()
                self.partial.replace(self.target)
        finally:
            self.partial.unlink(missing_ok=True)

    def _back_up(self) -> None:
        if self.target.is_file() and not filecmp.cmp(self.target, self.partial, shallow=False):
            names = (Path(f"{self.target}{f'.{n}' * (n > 1)}.bak") for n in itertools.count(1))
            shutil.copy2(self.target, next(name for name in names if not name.exists()))


def write_atomically(path: str | os.PathLike[str], content: bytes, backup: bool = False) -> None:
    """Replace `path` with `content` in one step, making its folder if need be.

    With `backup`, an old file that differs is kept, as by `PartialFile`.
    """
    with PartialFile(path, hidden=True, backup=backup) as file:
        file.partial.write_bytes(content)
        file.is_worth_keeping = True


def replace_tail(path: Path, content: bytes, start: int | None = None) -> None:
    """Write over a file from `start` on, or append to it. A failure puts the old bytes back."""
    start = path.stat().st_size if start is None else start

    def write(tail: bytes) -> None:
        with path.open("r+b") as file:
            file.seek(start)
            file.write(tail)
            file.truncate()

    with path.open("rb") as file:
        file.seek(start)
        old = file.read()
    try:
        write(content)
    except BaseException:  # Even on a full disk, they still have room.
        write(old)
        raise
