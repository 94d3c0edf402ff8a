"""What a job has finished, kept beside its output so that the same command can go on from there.

It is an SQLite file. That gives the lock against a second run, entries that are whole or absent
after any kill, and an index that takes no memory.
"""

import json
import os
import sqlite3
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from torch_align.files import mark_partials, remove_partials
from torch_align.formats.labels.results import Record

# With an exclusive lock, the log needs no shared memory, which network file systems lack.
_OPENING = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS run (mark TEXT, folders TEXT);
CREATE TABLE IF NOT EXISTS records (text TEXT);
CREATE TABLE IF NOT EXISTS inputs (
    source BLOB PRIMARY KEY, settings INTEGER, entry TEXT, first INTEGER, last INTEGER
) WITHOUT ROWID;
COMMIT;
"""


def stamp_of(path: str | Path) -> str | None:
    """Text that changes whenever a file does; None unless it is a regular file."""
    with suppress(OSError):
        status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
        if stat.S_ISREG(status.st_mode):
            # Copies and archives keep the first time, so two files may share it.
            return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return None


class Entry(NamedTuple):
    """What is known of an input, apart from its records.

    Attributes:
        name: What its crops and overlay are named after.
        stamp: Its `stamp_of`, from before it was read.
        written: Its crops and overlay, each with its stamp.
        notes: What the command wants to know of it, and the output does not say.
        errors: The messages of what failed.
    """

    name: str
    stamp: str | None
    written: dict[str, str | None]
    notes: Record
    errors: list[str]


class Journal:
    """In a `with` block, holds the output against other runs, and clears up after the last one.

    Args:
        path: The file, or None to keep nothing.
        settings: A checksum of all but the inputs that decides the results.
        folders: Where this run may leave partial files, at any depth, besides the journal's own.

    Attributes:
        is_needed: Whether it is kept at the end of the block.
        is_new: Whether no earlier run left an entry.
    """

    def __init__(self, path: Path | None, settings: int, folders: Iterable[Path]) -> None:
        self.path, self._settings = path, settings
        self._folders = [str(folder.absolute()) for folder in folders]
        self._database: sqlite3.Connection | None = None
        self._added: list[int | None] = []
        self.is_needed, self.is_new = False, True

    def __enter__(self) -> Self:
        if self.path is None:
            return self
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._database = sqlite3.connect(self.path, timeout=0)
            self._database.executescript(_OPENING)
            self._take_over(self._database, self.path.parent)
        except BaseException as error:
            self.is_needed = True
            self.__exit__(None, error, None)
            raise
        return self

    def _take_over(self, database: sqlite3.Connection, folder: Path) -> None:
        """The lock says that the last run is over. Other shards' partial files have other marks."""
        for mark, folders in database.execute("SELECT * FROM run").fetchall():
            remove_partials(mark, folder, deep=False)
            for each in json.loads(folders):
                remove_partials(mark, Path(each), deep=True)
        mark = uuid.uuid4().hex[:8]
        database.execute("DELETE FROM run")
        database.execute("INSERT INTO run VALUES (?, ?)", (mark, json.dumps(self._folders)))
        database.commit()
        mark_partials(mark)
        self.is_new = not self.has_entries
        self.is_needed = not self.is_new

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        mark_partials("")
        if self._database:
            self._database.close()
        if self.path and not self.is_needed:
            for suffix in ("-wal", ""):  # The log stays if the disk had no room to apply it.
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        if isinstance(error, sqlite3.Error):
            code = getattr(error, "sqlite_errorname", "")
            if code.startswith("SQLITE_BUSY"):
                raise OSError(f"{self.path}: another run is writing this output") from None
            is_damaged = code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
            advice = "delete it to start again" if is_damaged else "is the disk full or read-only?"
            failure = OSError(f"{self.path}: {error}; {advice}")
            failure.__notes__ = getattr(error, "__notes__", [])
            raise failure from None

    def _rows(self, query: str, *values: object) -> Iterator[tuple]:
        return self._database.execute(query, values) if self._database else iter(())

    @property
    def has_entries(self) -> bool:
        return any(self._rows("SELECT 1 FROM inputs LIMIT 1"))

    @property
    def has_other_settings(self) -> bool:
        return any(self._rows("SELECT 1 FROM inputs WHERE settings != ? LIMIT 1", self._settings))

    def entry(self, source: str | Path) -> Entry | None:
        """What an earlier run with these settings noted of an input."""
        query = "SELECT entry FROM inputs WHERE source = ? AND settings = ?"
        row = None if self.is_new else [*self._rows(query, os.fsencode(source), self._settings)]
        return Entry(*json.loads(row[0][0])) if row else None

    def is_finished(self, source: str | Path, name: str) -> bool:
        """Whether nothing of an input failed, and its file, crops and overlay are as they were."""
        entry = self.entry(source)
        if entry is None or entry.errors or entry.name != name:
            return False
        files = {os.fspath(source): entry.stamp, **entry.written}
        return all(stamp and stamp == stamp_of(path) for path, stamp in files.items())

    def records(self, source: str | Path) -> Iterator[Record]:
        query = """SELECT text FROM inputs, records WHERE source = ?
                   AND records.rowid BETWEEN first AND last ORDER BY records.rowid"""
        return (json.loads(text) for (text,) in self._rows(query, os.fsencode(source)))

    def add(self, record_json: str) -> None:
        """Take a record of the input in hand. It counts only once that is finished."""
        if self._database:
            row = self._database.execute("INSERT INTO records VALUES (?)", (record_json,)).lastrowid
            self._added[1:] = [row]

    def abandon(self) -> None:
        """Forget the records of the input in hand."""
        if self._database:
            self._database.rollback()
            self._added.clear()

    def finish(self, source: str | Path, entry: Entry) -> None:
        """Keep an input with the records that were added since the last, in place of older ones."""
        if self._database and self._added:
            rows = self._added[0], self._added[-1]
            values = os.fsencode(source), self._settings, json.dumps(entry), *rows
            self._database.execute("REPLACE INTO inputs VALUES (?, ?, ?, ?, ?)", values)
            self._database.commit()
            self._added.clear()
