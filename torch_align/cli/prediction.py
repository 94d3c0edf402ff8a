"""The work of `torch-align predict`: from its inputs to results, overlays and crops."""

import argparse
import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import cv2
import torch
from PIL import Image
from tqdm import tqdm

from torch_align.arrays import Array
from torch_align.cli.inputs import (
    CROP_SUFFIX,
    OVERLAY_SUFFIX,
    VIDEO_OVERLAY_SUFFIX,
    Inputs,
    find_inputs,
)
from torch_align.cli.options import load_aligner
from torch_align.files import PartialFile, write_atomically
from torch_align.formats.labels.layouts import WRITERS
from torch_align.formats.labels.pts import read_pts
from torch_align.formats.labels.results import Record, face_records
from torch_align.geometry.faces import Faces
from torch_align.images.crops import TEMPLATES, Template, crop_faces
from torch_align.images.drawing import draw
from torch_align.images.picture import IMAGE_SUFFIXES, Picture
from torch_align.images.video import VIDEO_SUFFIXES, Video, VideoWriter
from torch_align.inference.aligner import Aligner, check_limits
from torch_align.threads import map_ahead

_SUFFIXES = {".json": "json", ".jsonl": "jsonl", ".csv": "csv", ".xml": "xml"}
# Each thread holds a decoded picture and the detector's maps of it.
_MOST_THREADS = 16


def run(options: argparse.Namespace) -> int:
    check_limits(options.min_face, options.max_faces)
    if not 0 <= options.min_score <= 1:
        raise ValueError(f"--min-score is from 0 to 1, not {options.min_score}")
    kind, inputs = _format(options), find_inputs(options.inputs)
    _check_places(options, kind, inputs)
    job = _Job(options, load_aligner(options), inputs, kind)
    failed, scheme = 0, job.aligner.scheme
    with WRITERS[kind](options.output, scheme, inputs.names, bool(inputs.videos)) as writer:
        if writer.done:
            kept = f"{len(writer.done)} pictures already have labels in {options.output}"
            print(f"torch-align: {kept}, which are kept", file=sys.stderr)
            inputs.pictures[:] = [path for path in inputs.pictures if path not in writer.done]
        for record in job.records():
            if "error" in record:
                tqdm.write(f"torch-align: {record['error']}", file=sys.stderr)
                failed += 1
            writer.write(record)
    if failed and inputs.count > 1:
        print(f"torch-align: {failed} of {inputs.count} inputs failed", file=sys.stderr)
    return 1 if failed else 0


def _format(options: argparse.Namespace) -> str:
    if options.output is None:
        if options.format in ("pts", "xml"):
            raise ValueError(f"--format {options.format} needs --output")
        return options.format or "json"
    name, suffix = options.output.name.lower(), options.output.suffix.lower()
    kind = options.format or ("coco" if name.endswith(".coco.json") else _SUFFIXES.get(suffix))
    if kind == "pts":
        if options.output.is_file() or suffix in (".pts", *_SUFFIXES):
            raise ValueError(f"with --format pts, --output is a folder, not {options.output}")
    elif _SUFFIXES.get(suffix, "") != ("json" if kind == "coco" else kind):
        files = (
            "a .json, .jsonl, .csv or .xml file that suits --format, or a folder with --format pts"
        )
        raise ValueError(f"--output must be {files}, not {options.output}")
    return str(kind)


def _check_places(options: argparse.Namespace, kind: str, inputs: Inputs) -> None:
    """Refuse, before any work, what would replace an input or labels."""
    if inputs.videos and options.box:
        raise ValueError("a video takes no --box")
    if inputs.videos and not WRITERS[kind].takes_videos:
        raise ValueError("a video's results go in JSON, JSON Lines or CSV")
    for option, folder in (("--draw", options.draw), ("--crops", options.crops)):
        if folder and (
            folder.is_file() or folder.suffix.lower() in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
        ):
            raise ValueError(f"{option} takes a folder, not {folder}; name the pictures before it")
    WRITERS[kind].check_output(options.output)
    outputs = [options.output] if options.output else []
    for suffix in (OVERLAY_SUFFIX, VIDEO_OVERLAY_SUFFIX) if options.draw else ():
        outputs += [options.draw / f"{name}{suffix}" for name in inputs.names.values()]
    for path in outputs:
        inputs.check_not_replaced(path)


def _template(name: str, size: int | None) -> tuple[str | Template, int | None]:
    if name in TEMPLATES:
        return name, size
    if not Path(name).is_file() or size is None:
        raise ValueError(
            f"--template is {' or '.join(TEMPLATES)}, or a .pts file with --crop-size, not {name}"
        )
    return Template(read_pts(Path(name)), size), None


def _save(path: Path, rgb: Array, kind: str, **settings: Any) -> None:
    encoded = io.BytesIO()
    Image.fromarray(rgb).save(encoded, kind, **settings)
    write_atomically(path, encoded.getvalue())


class _Job:
    def __init__(
        self, options: argparse.Namespace, aligner: Aligner, inputs: Inputs, kind: str
    ) -> None:
        self.options, self.aligner, self.inputs, self.kind = options, aligner, inputs, kind
        self.limits = {"min_face": options.min_face, "max_faces": options.max_faces}
        self.template = _template(options.template, options.crop_size)
        if options.crops:  # Refuses a template that does not suit the model, before any work.
            nothing = torch.zeros(0, len(aligner.scheme), 2)
            crop_faces(torch.zeros(3, 1, 1), nothing, *self.template, scheme=aligner.scheme)

    def records(self) -> Iterator[Record]:
        yield from (_failure("image", *each) for each in self.inputs.failures)
        yield from self._pictures()
        for source in self.inputs.videos:
            try:
                yield from self._frames(source)
            except (OSError, ValueError) as error:
                yield _failure("video", source, error)

    def _pictures(self) -> Iterator[Record]:
        """A picture to a thread, which is quicker than all threads on each picture."""
        paths, before = self.inputs.pictures, (torch.get_num_threads(), cv2.getNumThreads())
        threads = min(before[0], len(paths), _MOST_THREADS)
        try:
            if threads > 1:
                torch.set_num_threads(1)
                cv2.setNumThreads(1)
            records = map_ahead(self._picture, paths, max(threads, 1))
            yield from tqdm(
                records,
                total=len(paths),
                unit="picture",
                leave=False,
                disable=len(paths) < 2 or None,
            )
        finally:
            torch.set_num_threads(before[0])
            cv2.setNumThreads(before[1])

    def _picture(self, path: Path) -> Record:
        try:
            WRITERS[self.kind].check_name(path)
            picture, name = Picture(path), self.inputs.names[path]
            faces = self._trusted(self.aligner.predict(picture, self.options.box, **self.limits))
            if self.options.draw:
                _save(
                    self.options.draw / f"{name}{OVERLAY_SUFFIX}",
                    draw(picture, faces),
                    "JPEG",
                    quality=92,
                )
            return {"image": str(path), **self._described(picture, faces, str(name))}
        except (OSError, ValueError) as error:
            return _failure("image", path, error)

    def _frames(self, source: Path | int) -> Iterator[Record]:
        video, name = Video(source), self.inputs.names.get(source, f"camera{source}")  # type: ignore[arg-type]
        tracker = self.aligner.tracker(**self.limits, smooth=not self.options.no_smoothing)
        with ExitStack() as stack:
            overlay = None
            if self.options.draw:
                file = stack.enter_context(
                    PartialFile(self.options.draw / f"{name}{VIDEO_OVERLAY_SUFFIX}")
                )
                stack.callback((overlay := VideoWriter(file.partial, video.rate)).close)
            if isinstance(source, int):  # A camera has no other end.
                stack.enter_context(suppress(KeyboardInterrupt))
            frames = tqdm(video, total=video.length, unit="frame", leave=False, disable=None)
            for number, picture in enumerate(frames):
                faces = self._trusted(tracker(picture))
                if overlay:
                    overlay.write(draw(picture, faces))
                    file.is_worth_keeping = True
                where = {"video": str(source), "frame": number}
                yield {**where, **self._described(picture, faces, f"{name}.{number:06}")}

    def _trusted(self, faces: Faces) -> Faces:
        return faces[faces.scores >= self.options.min_score] if self.options.min_score else faces

    def _described(self, picture: Picture, faces: Faces, name: str) -> Record:
        records = face_records(faces)
        for number, record in enumerate(records if self.options.crops else ()):
            crop = crop_faces(
                picture, faces.points[number].cpu(), *self.template, scheme=faces.scheme
            )
            path = self.options.crops / f"{name}.{record.get('id', number)}{CROP_SUFFIX}"
            self.inputs.check_not_replaced(path)
            pixels = crop.images[0].permute(1, 2, 0).mul(255).round().byte().numpy()
            _save(path, pixels, "PNG", compress_level=1)
            record |= {"crop": str(path), "to_crop": crop.matrices[0].tolist()}
        return {"width": picture.width, "height": picture.height, "faces": records}


def _failure(key: str, source: Path | int, error: Exception | str) -> Record:
    is_named = str(error).startswith((f"{source}:", f"camera {source}:"))
    return {key: str(source), "error": str(error) if is_named else f"{source}: {error}"}
