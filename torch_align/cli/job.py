"""A command's run over pictures: in parallel, into a writer, past any that fail."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from torch_align.cli.inputs import OVERLAY_SUFFIX, VIDEO_OVERLAY_SUFFIX, Inputs
from torch_align.cli.options import load_aligner
from torch_align.formats.labels.layouts import WRITERS
from torch_align.formats.labels.results import Record, Writer
from torch_align.geometry.faces import Faces
from torch_align.images.decoding import IMAGE_SUFFIXES
from torch_align.images.drawing import draw, save_picture
from torch_align.images.picture import Picture
from torch_align.images.video import VIDEO_SUFFIXES
from torch_align.inference.aligner import check_limits
from torch_align.threads import map_ahead, threads_for

# Each thread holds a decoded picture and the detector's maps of it.
_MAX_THREADS = 16


def check_folder(option: str, folder: Path | None) -> None:
    if folder and (folder.is_file() or folder.suffix.lower() in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)):
        raise ValueError(f"{option} takes a folder, not {folder}; name the pictures before it")


class PictureJob:
    """Does each input in turn. One that fails is reported, and joins `failed`.

    Making one refuses, before any work, what would replace an input or labels.
    """

    def __init__(self, options: argparse.Namespace, inputs: Inputs, kind: str) -> None:
        check_limits(options.min_face, None)
        check_folder("--draw", options.draw)
        WRITERS[kind].check_output(options.output)
        outputs = [options.output] if options.output else []
        for suffix in (OVERLAY_SUFFIX, VIDEO_OVERLAY_SUFFIX) if options.draw else ():
            outputs += [options.draw / f"{name}{suffix}" for name in inputs.names.values()]
        for path in outputs:
            inputs.check_not_replaced(path)
        self.options, self.inputs, self.kind = options, inputs, kind
        self.aligner = load_aligner(options)
        self.failed: set[Path | int] = set()
        self._unwritten: set[tuple[Path | int, str]] = set()

    def faces_in(self, path: Path, picture: Picture) -> tuple[Faces, Record]:
        """A picture's faces, and what its record says of them."""
        raise NotImplementedError

    def run(self) -> int:
        """Returns the exit status."""
        output, inputs, scheme = self.options.output, self.inputs, self.aligner.scheme
        with WRITERS[self.kind](output, scheme, inputs.names, bool(inputs.videos)) as writer:
            if writer.done:
                kept = f"{len(writer.done)} pictures already have labels in {output}"
                print(f"torch-align: {kept}, which are kept", file=sys.stderr)
                inputs.pictures[:] = [path for path in inputs.pictures if path not in writer.done]
            self.write_to(writer)
        if self.failed and inputs.count > 1:
            counts = f"{len(self.failed)} of {inputs.count}"
            print(f"torch-align: {counts} inputs failed", file=sys.stderr)
        return 1 if self.failed else 0

    def write_to(self, writer: Writer) -> None:
        for path, error in self.inputs.failures:
            writer.write(self._failure("image", path, error))
        paths = self.inputs.pictures
        threads = min(threads_for(self.options.device), len(paths) or 1, _MAX_THREADS)
        records = map_ahead(lambda path: self._picture(path, writer), paths, threads)
        is_quiet = len(paths) < 2 or None
        for record in tqdm(
            records, total=len(paths), unit="picture", leave=False, disable=is_quiet
        ):
            writer.write(record)

    def _picture(self, path: Path, writer: Writer) -> Record:
        try:
            writer.check_name(path)
            faces, record = self.faces_in(path, picture := Picture(path))
        except (OSError, ValueError) as error:
            return self._failure("image", path, error)
        if self.options.draw:
            with self._writing("overlay", path):
                name = f"{self.inputs.names[path]}{OVERLAY_SUFFIX}"
                save_picture(self.options.draw / name, draw(picture, faces))
        return {"image": str(path), **record}

    @contextmanager
    def _writing(self, what: str, source: Path | int) -> Iterator[None]:
        """An overlay or a crop that fails costs no landmarks, and is reported once an input."""
        try:
            yield
        except (OSError, ValueError) as error:
            if (source, what) not in self._unwritten:
                self._unwritten.add((source, what))
                self._failure(what, source, f"no {what} was written: {error}")

    def _failure(self, key: str, source: Path | int, error: Exception | str) -> Record:
        is_named = str(error).startswith((f"{source}:", f"camera {source}:"))
        message = str(error) if is_named else f"{source}: {error}"
        tqdm.write(f"torch-align: {message}", file=sys.stderr)
        self.failed.add(source)
        return {key: str(source), "error": message}
