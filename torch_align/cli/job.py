"""A command's run over pictures: in parallel, into a writer, past any that fail, and resumable."""

import argparse
import json
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast

import torch
from tqdm import tqdm

from torch_align.cli.inputs import (
    NAME_IT,
    OVERLAY_SUFFIX,
    VIDEO_OVERLAY_SUFFIX,
    Inputs,
    has_picture_suffix,
)
from torch_align.cli.journal import Entry, stamp_of
from torch_align.cli.options import load_aligner
from torch_align.cli.resuming import journal_for
from torch_align.cli.summary import Summary
from torch_align.cli.workers import map_forked
from torch_align.formats.labels.layouts import WRITERS
from torch_align.formats.labels.results import EncodedRecord, Record, Writer, records_of_each
from torch_align.geometry.faces import Faces
from torch_align.images.decoding import IMAGE_SUFFIXES
from torch_align.images.drawing import draw, save_picture
from torch_align.images.kinds import VIDEO_SUFFIXES, kind_of
from torch_align.images.picture import Picture
from torch_align.images.video import is_animation
from torch_align.inference.aligner import check_limits
from torch_align.threads import map_ahead, threads_for

# Each worker holds a decoded picture and the detector's maps of it.
_MAX_WORKERS = 16
# With fewer pictures than this for each, processes cost more to start than they gain.
_MIN_FOR_A_PROCESS = 50
# A worker describes the faces of up to this many pictures at once, which costs far less for each.
_MAX_BATCH = 16
# These are done before the fork, so that the kernels are loaded once, and not by every worker.
_WARM_UP = 4


def check_folder(option: str, folder: Path | None) -> None:
    if folder and (folder.is_file() or folder.suffix.lower() in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)):
        raise ValueError(f"{option} takes a folder, not {folder}; name the pictures before it")


class _Outcome(NamedTuple):
    """What a worker made of a file. One that is skipped has no record."""

    entry: Entry
    record: Record | None


class _InHand(threading.local):
    entry: Entry | None = None


class _Relay(Writer):
    """Hands each record to a function."""

    def __init__(self, writer: Writer, take: Callable[[Record], None]) -> None:
        super().__init__(writer.output, writer.scheme, writer.names, writer.tracking)
        self._take = take

    def write(self, record: Record) -> None:
        self._take(record)


class PictureJob:
    """Does each input that no earlier run has finished. One that fails is reported.

    Making one refuses, before any work, what would replace an input or labels.

    Attributes:
        may_fork: Whether `faces_in` changes nothing in memory, apart from calling `note`.
    """

    may_fork = True

    def __init__(self, options: argparse.Namespace, inputs: Inputs, kind: str) -> None:
        check_limits(options.min_face, None)
        check_folder("--draw", options.draw)
        WRITERS[kind].check_output(options.output)
        self.options, self.kind = options, kind
        self.inputs = inputs.shard(options.shard) if options.shard else inputs
        self._has_videos = bool(inputs.videos)  # All shards get the same columns.
        outputs = [options.output] if options.output else []
        for suffix in (OVERLAY_SUFFIX, VIDEO_OVERLAY_SUFFIX) if options.draw else ():
            outputs += [self._overlay(path, suffix) for path in inputs.named]
        for path in outputs:
            self.inputs.check_not_replaced(path)
        self.aligner = load_aligner(options)
        self.summary, self._in_hand = Summary(), _InHand()

    def faces_in(self, path: Path, picture: Picture) -> tuple[Faces, Record]:
        """A picture's faces and its record. One without "faces" gets their plain records later."""
        raise NotImplementedError

    def note(self, **notes: object) -> None:
        """Keep something in the journal with the input that this thread is doing."""
        if self._in_hand.entry:
            self._in_hand.entry.notes.update(notes)

    def take_notes(self, notes: Record) -> None:
        """Called with each picture's notes, whichever worker or run made them."""

    def wanted_again(self, finished: Iterable[tuple[str, Record]]) -> Iterable[str]:
        """Of the pictures that an earlier run finished, with their notes, those to do again."""
        return ()

    def run(self) -> int:
        """Returns the exit status."""
        tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a kill would leave behind.
        summary, resume = self.summary, "run the same command again to go on"
        with journal_for(self.options, self.inputs, self.kind, self.aligner) as self.journal:
            try:
                self.work()
            except BaseException as error:
                if (
                    self.journal.path
                    and self.journal.is_needed
                    and not isinstance(error, FileExistsError)
                ):
                    error.add_note(resume)
                raise
            self.journal.is_needed = bool(summary.failed) and self.journal.has_entries
        if len(self.options.inputs) > 1 or not (self.inputs.named or self._has_videos):
            _say(str(summary))
        if self.journal.is_needed:
            kept = f"{self.journal.path} is kept, so that the same command does only what failed"
            labels = [self.options.output] * (self.kind == "xml")
            labels += filter(None, [getattr(self.options, "review", None)])
            _say(kept + "".join(f"; first move {path} away" for path in labels))
        return 1 if summary.failed else 0

    def work(self) -> None:
        """All that is done while the journal is held."""
        output, names, scheme = self.options.output, self.inputs.names, self.aligner.scheme
        with WRITERS[self.kind](output, scheme, names, self._has_videos) as writer:
            if writer.done and self.journal.has_other_settings:
                cause = "is half done with another model or other options; name another folder"
                raise FileExistsError(f"{output}: {cause}")
            self.journal.is_needed = True
            self.write_to(writer)
            # A shard may have got no picture, or only bad ones.
            if self.options.shard and not (self.summary.failed and output and output.exists()):
                writer.keep()

    def write_to(self, writer: Writer) -> None:
        for folder, error in self.inputs.failures:
            with self._doing(folder) as entry:
                writer.write(self._failure("image", folder, error))
            self._report(entry)
        paths, journal = self.inputs.pictures, self.journal
        kept = {str(path) for path in writer.done if not journal.entry(path)}
        if kept:
            paths = [path for path in paths if path not in kept]
            _say(f"{len(kept)} pictures already have labels in {writer.output}, which are kept")
        done = set() if journal.is_new else set(filter(self._is_finished, paths))
        notes = ((path, old.notes) for path in done if (old := journal.entry(path)))
        done -= set(self.wanted_again(notes))
        if done:
            _say(f"resuming: {len(done):,} of {len(paths):,} files are done")
        is_quiet = len(paths) < 2 or None
        with closing(self._outcomes([p for p in paths if p not in done], writer)) as outcomes:
            for path in tqdm(paths, unit="file", leave=False, disable=is_quiet):
                if path in done:
                    self._replay(path, writer)
                else:
                    self._take(path, next(outcomes), writer)

    def write_video(
        self,
        source: Path | int,
        writer: Writer,
        track: Callable[[Path | int, Writer], None],
        again: bool = False,
    ) -> None:
        """Write the records that `track` gives; unless `again`, those of a run that finished it."""
        self.summary.videos += 1
        if not again and isinstance(source, Path) and self._is_finished(source):
            _say(f"resuming: {source} is done")
            return self._replay(source, writer)

        def take(record: Record) -> None:
            if self.journal.path:
                entry.written.update(_crops_of(record))
                self.journal.add(json.dumps(record))
            self._write(record, writer)

        with self._doing(source) as entry:
            track(source, _Relay(writer, take))
        if entry.errors or isinstance(source, int):
            self.journal.abandon()
        else:
            self._note_overlay(entry, source, VIDEO_OVERLAY_SUFFIX)
            self.journal.finish(source, entry)
        self._report(entry)

    def _is_finished(self, path: str | Path) -> bool:
        return self.journal.is_finished(path, self.inputs.name_of(path))

    def _outcomes(self, paths: list[str], writer: Writer) -> Generator[_Outcome, None, None]:
        def outcomes(batch: list[str]) -> list[_Outcome]:
            done, waiting = [], []
            for path in batch:
                with self._doing(path) as entry:
                    faces, record = self._picture(path, writer)
                done.append((path, entry, record))
                if faces is not None and record and "faces" not in record:
                    waiting.append((faces, record))
            described = records_of_each([faces for faces, _ in waiting]) if waiting else []
            for (_, record), records in zip(waiting, described, strict=True):
                record["faces"] = records
            return [outcome(*each) for each in done]

        def outcome(path: str, entry: Entry, record: Record | None) -> _Outcome:
            if not (record and "faces" in record):
                return _Outcome(entry, record)
            entry.written.update(_crops_of(record))
            self._note_overlay(entry, path, OVERLAY_SUFFIX)
            return _Outcome(entry, EncodedRecord(record))

        device = torch.device(self.options.device)
        workers = min(threads_for(device), len(paths) or 1, _MAX_WORKERS)
        # Neither macOS's libraries nor a GPU's survive a fork.
        may_fork = self.may_fork and sys.platform == "linux" and device.type == "cpu"
        size = min(len(paths) // (workers * _MIN_FOR_A_PROCESS), _MAX_BATCH)
        first = _WARM_UP if may_fork and size and workers > 1 else len(paths)
        size = max(size, 1)
        for share, some in ((map_ahead, paths[:first]), (map_forked, paths[first:])):
            batches = [some[start : start + size] for start in range(0, len(some), size)]
            with closing(share(outcomes, batches, workers)) as results:
                yield from chain.from_iterable(results if some else ())

    def _picture(self, name: str, writer: Writer) -> tuple[Faces | None, Record | None]:
        """There is no record if a folder's file turns out not to be a picture."""
        path = Path(name)
        is_found = path not in self.inputs.named
        if is_found and not has_picture_suffix(name) and (kind := kind_of(path)) != "picture":
            self.note(kind=kind)
            return None, None
        try:
            writer.check_name(path)
            picture = Picture(path, lazy=True)
            # Frames among a folder's results would change their columns, and unfit them as labels.
            if is_found and not picture.is_jpeg and is_animation(path):
                raise ValueError(f"is an animation, which like a video {NAME_IT}")
            faces, record = self.faces_in(path, picture)
        except (OSError, ValueError) as error:
            if is_found and kind_of(path) == "video":
                self.note(kind="video")
                return None, None
            return None, self._failure("image", path, error)
        if self.options.draw:
            with self._writing("overlay", path):
                self.inputs.check_not_replaced(overlay := self._overlay(path, OVERLAY_SUFFIX))
                save_picture(overlay, draw(picture, faces))
        return faces, {"image": str(path), **record}

    def _take(self, path: str, outcome: _Outcome, writer: Writer) -> None:
        entry, record = outcome
        is_kept = isinstance(record, EncodedRecord) and self.journal.path
        record_json = cast(EncodedRecord, record).json if is_kept else ""
        if record is None:
            self.summary.skipped += 1
            self.summary.skipped_videos += entry.notes["kind"] == "video"
            return
        if record_json and writer.done and Path(path) in writer.done:
            before = [*self.journal.records(path)]
            if before and _points_of(before[0]) != _points_of(record):
                cause = f"has changed since it got its labels in {writer.output}, which are kept"
                entry.errors.append(f"{path}: {cause}; delete them and their rows in the index")
                record_json = ""
        if record_json:  # Before the writer: a .pts file without an entry is an earlier job's.
            self.journal.add(record_json)
            self.journal.finish(path, entry)
        self._write(record, writer)
        self.take_notes(entry.notes)
        self._report(entry)

    def _replay(self, source: str | Path, writer: Writer) -> None:
        for record in self.journal.records(source):
            self._write(record, writer)
        if entry := self.journal.entry(source):
            self.take_notes(entry.notes)
            self._report(entry)

    def _write(self, record: Record, writer: Writer) -> None:
        writer.write(record)
        self.summary.add(record)

    def _report(self, entry: Entry) -> None:
        self.summary.inputs += 1
        self.summary.failed += bool(entry.errors)
        for message in entry.errors:
            _say(message)

    def _overlay(self, source: str | Path, suffix: str) -> Path:
        return self.options.draw / f"{self.inputs.name_of(source)}{suffix}"

    def _note_overlay(self, entry: Entry, source: str | Path, suffix: str) -> None:
        if self.options.draw:
            overlay = str(self._overlay(source, suffix))
            entry.written[overlay] = stamp_of(overlay)

    @contextmanager
    def _doing(self, source: str | Path | int) -> Iterator[Entry]:
        """A block whose failures and notes, in this thread, go into a new entry."""
        path = str(source)
        self._in_hand.entry = entry = Entry(self.inputs.name_of(path), stamp_of(path), {}, {}, [])
        try:
            yield entry
        finally:
            self._in_hand.entry = None

    @contextmanager
    def _writing(self, what: str, source: Path | int) -> Iterator[None]:
        """An overlay or a crop that fails costs no landmarks, and is reported once an input."""
        try:
            yield
        except (OSError, ValueError) as error:
            cause, entry = f"no {what} was written", self._in_hand.entry
            if not (entry and any(cause in message for message in entry.errors)):
                self._failure(what, source, f"{cause}: {error}")

    def _failure(self, key: str, source: Path | int, error: Exception | str) -> Record:
        is_named = str(error).startswith((f"{source}:", f"camera {source}:"))
        message = str(error) if is_named else f"{source}: {error}"
        if self._in_hand.entry:
            self._in_hand.entry.errors.append(message)
        return {key: str(source), "error": message}


def _say(message: str) -> None:
    tqdm.write(f"torch-align: {message}", file=sys.stderr)


def _crops_of(record: Record) -> dict[str, str | None]:
    paths = (face["crop"] for face in record.get("faces", ()) if "crop" in face)
    return {path: stamp_of(path) for path in paths}


def _points_of(record: Record) -> list[object]:
    return [face["points"] for face in record["faces"]]
