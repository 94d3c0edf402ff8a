"""Finding files, and writing them so that a failure leaves the old one as it was."""

import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path


def _raise(error: OSError) -> None:
    raise error


def find_files(root: Path, on_error: Callable[[OSError], None] = _raise) -> Iterator[Path]:
    """The files under a folder, in order and through links, apart from hidden ones."""
    seen = set()
    for folder, subfolders, names in os.walk(root, onerror=on_error, followlinks=True):
        seen.add(Path(folder).resolve())
        visible = (name for name in subfolders if not name.startswith("."))
        subfolders[:] = sorted(n for n in visible if Path(folder, n).resolve() not in seen)
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace `path` with `content` in one step, making its folder if need be."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_dir():
        raise IsADirectoryError(f"{path}: is a folder, not a file")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
