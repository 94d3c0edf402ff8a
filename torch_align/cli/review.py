"""The work of `torch-align predict --review`: a folder of the least certain pictures."""

import heapq
import os
import re
import sys
import tempfile
import threading
import zlib
from argparse import Namespace
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np

from torch_align.arrays import Array
from torch_align.cli.job import check_folder
from torch_align.files import partial_name, write_atomically
from torch_align.formats.labels.results import Record, face_records
from torch_align.formats.labels.review import PICTURES, write_labels
from torch_align.geometry.faces import Faces
from torch_align.images.decoding import stored_to_upright
from torch_align.images.drawing import save_picture
from torch_align.images.picture import Picture
from torch_align.inference.aligner import Aligner
from torch_align.inference.doubt import judged_doubt, unsteadiness
from torch_align.inference.shortlist import Moment, Shortlist
from torch_align.threads import own_threads

_DEFAULT_COUNT, _MAX_COUNT = 50, 1000
# A picture without a face may be a miss or may be empty, so those get only a share of the places.
_EMPTY_SHARE = 0.25
_NAME_LENGTH = 50


def check_review(options: Namespace) -> None:
    """Refuse, before any work, a folder that may hold corrections."""
    folder, count = options.review, options.review_count
    if folder is None:
        if count is not None:
            raise ValueError("--review-count needs --review")
        return
    check_folder("--review", folder)
    if count is not None and not 1 <= count <= _MAX_COUNT:
        raise ValueError(f"--review-count is from 1 to {_MAX_COUNT:,}, not {count}")
    for name in ("output", "draw", "crops"):
        if (path := getattr(options, name)) and path.resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"--{name} must be outside the folder of --review, {folder}")
    _check_empty(folder)


def _check_empty(folder: Path) -> None:
    if any(folder.glob("[!.]*")):
        cause = "is not empty, and may hold corrected labels; name a new folder"
        raise FileExistsError(f"{folder}: {cause}")


class Review(ExitStack):
    """In a `with` block, takes pictures from any thread, and writes the folder at the end.

    The candidates wait in a hidden folder, so that no pixels are held in memory.
    """

    def __init__(self, options: Namespace, aligner: Aligner) -> None:
        super().__init__()
        self.options, self.aligner, self.folder = options, aligner, options.review
        self.count = options.review_count or _DEFAULT_COUNT
        self._lists = {kind: Shortlist[Record](self.count) for kind in ("found", "empty")}
        self._last_seen: dict[str, float] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        waiting = tempfile.TemporaryDirectory(partial_name(), ".", self.folder)
        self._waiting = Path(self.enter_context(waiting))
        return self

    def offer(
        self,
        source: Path | int,
        name: str,
        picture: Picture,
        faces: Faces,
        frame: tuple[int, float] | None,
    ) -> tuple[str, tuple[float, int]]:
        """Consider a picture, or with its number and the video's rate, a frame. Gives its rank."""
        doubt, worst, moment = 0.0, faces, None
        if len(faces):
            doubts = self._doubts(picture, faces)
            doubt, worst = doubts.max().item(), faces[int(doubts.argmax())]
        record: Record = {"source": os.fsencode(str(source)).decode(errors="replace")}
        if frame:
            moment = Moment.of(str(source), frame[0] / frame[1], picture, worst)
            record["frame"] = frame[0]
            if len(faces):
                self._last_seen[moment.video] = moment.seconds
            else:  # Where a face has just been lost, it is most likely still there.
                doubt = 1 / (moment.seconds - self._last_seen.get(moment.video, -np.inf))
        kind = "found" if len(faces) else "empty"

        def keep(place: int) -> Record:
            still = source if isinstance(source, Path) and not frame else None
            file = _save(self._waiting / f"{kind}{place}", picture, still)
            size = {"width": picture.width, "height": picture.height}
            shown = {"doubt": round(doubt, 2)} if len(faces) else {}
            return {**record, **size, **shown, "file": file, "name": name, "faces": faces}

        # Ties are settled as by lot, so that equals come from all over the input, in any order.
        rank = doubt, zlib.crc32(os.fsencode(name))
        with self._lock:
            self._lists[kind].offer(rank, moment, keep)
        return kind, rank

    def best_of(self, finished: Iterable[tuple[str, Record]]) -> list[str]:
        """Of the pictures whose ranks an earlier run has noted, those that may earn a place."""
        best: dict[str, list[tuple[list[float], str]]] = {kind: [] for kind in self._lists}
        for path, notes in finished:
            kind, rank = notes["review"]
            push = heapq.heappush if len(best[kind]) < self.count else heapq.heappushpop
            push(best[kind], (rank, path))
        return [path for heap in best.values() for _, path in heap]

    def _doubts(self, picture: Picture, faces: Faces) -> Array:
        def predict(turned: Picture, boxes: Array | None) -> Faces:
            return self.aligner.predict(turned, boxes, min_face=self.options.min_face)

        with own_threads():
            if self.aligner.judge is not None:
                return judged_doubt(faces).numpy(force=True)
            return unsteadiness(faces, picture, predict, bool(self.options.box)).numpy()

    def finish(self) -> None:
        """Write the folder."""
        found, empty = ([place.item for place in each.best()] for each in self._lists.values())
        empty = empty[: max(int(_EMPTY_SHARE * self.count), self.count - len(found))]
        records = found[: self.count - len(empty)] + empty
        if not records:
            return
        ready, model = self._waiting / "ready", Path(self.options.model).name
        (ready / PICTURES).mkdir(parents=True)
        shape = self._shape(found)
        for rank, record in enumerate(records, 1):
            # The rank keeps the names apart, and makes a tool show the worst first.
            stem = record["name"] if "frame" in record else Path(record["name"]).with_suffix("")
            stem = re.sub(r"\W+", "-", str(stem))[-_NAME_LENGTH:]
            record["image"] = f"{rank:0{len(str(self.count))}}-{stem}{record['file'].suffix}"
            record["file"].rename(ready / PICTURES / record["image"])
            # With fewer points, labels are refused.
            faces = record["faces"][record["faces"].visible.sum(1) >= 2]
            record |= {"faces": face_records(faces), "model_labelled": model}
        write_labels(ready, self.aligner.scheme, records, shape)
        _check_empty(self.folder)
        for part in sorted(ready.iterdir(), reverse=True):  # The labels come last.
            part.rename(self.folder / part.name)
        summary = f"pictures to correct in {self.folder}: {len(records)}"
        without = f"; nothing was found in the last {len(empty)}" * bool(empty)
        print(f"torch-align: {summary}{without}", file=sys.stderr)

    def _shape(self, found: list[Record]) -> Array:
        """(L, 2) for a tool to start a new face from."""
        if (mean := getattr(self.aligner.landmarker, "mean_shape", None)) is not None:
            return mean.float().numpy(force=True)
        if found:
            return found[-1]["faces"].points[0].numpy(force=True)
        angles = np.linspace(0, 2 * np.pi, len(self.aligner.scheme), endpoint=False)
        return np.column_stack((np.cos(angles), np.sin(angles)))


def _save(stem: Path, picture: Picture, source: Path | None) -> Path:
    """A JPEG or PNG file that is upright as stored, since tools differ over EXIF's rotations."""
    suffix = source.suffix.lower() if source else ".jpg"
    path = stem.with_suffix(".jpg" if suffix in (".jpg", ".jpeg") else ".png")
    is_usual = suffix in (".jpg", ".jpeg", ".png")
    if (
        source
        and is_usual
        and source.is_file()
        and (stored_to_upright(source) == np.eye(2, 3)).all()
    ):
        write_atomically(path, source.read_bytes())
    else:
        save_picture(path, picture.rgb())
    return path
