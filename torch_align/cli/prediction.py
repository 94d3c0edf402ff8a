"""The work of `torch-align predict`: from its inputs to results, overlays and crops."""

import argparse
import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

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
from torch_align.files import write_atomically
from torch_align.formats.labels.layouts import WRITERS
from torch_align.formats.labels.pts import read_pts
from torch_align.formats.labels.results import Record, Writer, face_records
from torch_align.geometry.faces import Faces
from torch_align.images.crops import TEMPLATES, Template, crop_faces
from torch_align.images.drawing import draw
from torch_align.images.picture import IMAGE_SUFFIXES, Picture, UnreadableImageError
from torch_align.images.video import VIDEO_SUFFIXES, Video, VideoWriter
from torch_align.inference.aligner import Aligner, check_limits
from torch_align.threads import map_ahead, thread_count

_SUFFIXES = {".json": "json", ".jsonl": "jsonl", ".csv": "csv", ".xml": "xml"}
# Each thread holds a decoded picture and the detector's maps of it.
_MAX_THREADS = 16


def run(options: argparse.Namespace) -> int:
    check_limits(options.min_face, options.max_faces)
    if not 0 <= options.min_score <= 1:
        raise ValueError(f"--min-score is from 0 to 1, not {options.min_score}")
    kind, inputs = _format(options), find_inputs(options.inputs)
    _check_places(options, kind, inputs)
    job = _Job(options, load_aligner(options), inputs)
    scheme = job.aligner.scheme
    with WRITERS[kind](options.output, scheme, inputs.names, bool(inputs.videos)) as writer:
        if writer.done:
            kept = f"{len(writer.done)} pictures already have labels in {options.output}"
            print(f"torch-align: {kept}, which are kept", file=sys.stderr)
            inputs.pictures[:] = [path for path in inputs.pictures if path not in writer.done]
        job.write_to(writer)
    if job.failed and inputs.count > 1:
        print(f"torch-align: {len(job.failed)} of {inputs.count} inputs failed", file=sys.stderr)
    return 1 if job.failed else 0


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
        raise ValueError(f"{inputs.videos[0]}: a video or an animation takes no --box")
    if inputs.videos and not WRITERS[kind].takes_videos:
        raise ValueError(f"{inputs.videos[0]}: a video's results go in JSON, JSON Lines or CSV")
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


def _save(path: Path, rgb: Array) -> None:
    encoded, kind = io.BytesIO(), "PNG" if path.suffix == ".png" else "JPEG"
    Image.fromarray(rgb).save(encoded, kind, quality=92, compress_level=1)
    write_atomically(path, encoded.getvalue())


class _Job:
    """Does each input in turn. One that fails is reported, and joins `failed`."""

    def __init__(self, options: argparse.Namespace, aligner: Aligner, inputs: Inputs) -> None:
        self.options, self.aligner, self.inputs = options, aligner, inputs
        self.limits = {"min_face": options.min_face, "max_faces": options.max_faces}
        self.template = _template(options.template, options.crop_size)
        self.failed: set[Path | int] = set()
        self._unwritten: set[tuple[Path | int, str]] = set()
        if options.crops:  # Refuses a template that does not suit the model, before any work.
            nothing = torch.zeros(0, len(aligner.scheme), 2)
            crop_faces(torch.zeros(3, 1, 1), nothing, *self.template, scheme=aligner.scheme)

    def write_to(self, writer: Writer) -> None:
        for path, error in self.inputs.failures:
            writer.write(self._failure("image", path, error))
        paths = self.inputs.pictures
        threads = min(thread_count(), len(paths) or 1, _MAX_THREADS)
        records = map_ahead(lambda path: self._picture(path, writer), paths, threads)
        is_quiet = len(paths) < 2 or None
        for record in tqdm(
            records, total=len(paths), unit="picture", leave=False, disable=is_quiet
        ):
            writer.write(record)
        for source in self.inputs.videos:
            self._track(source, writer)

    def _picture(self, path: Path, writer: Writer) -> Record:
        try:
            writer.check_name(path)
            picture, name = Picture(path), self.inputs.names[path]
            faces = self._trusted(self.aligner.predict(picture, self.options.box, **self.limits))
        except (OSError, ValueError) as error:
            return self._failure("image", path, error)
        if self.options.draw:
            with self._writing("overlay", path):
                _save(self.options.draw / f"{name}{OVERLAY_SUFFIX}", draw(picture, faces))
        return {"image": str(path), **self._described(path, picture, faces, str(name))}

    def _track(self, source: Path | int, writer: Writer) -> None:
        try:
            video = Video(source)
        except (OSError, ValueError) as error:
            return writer.write(self._failure("video", source, error))
        name = f"camera{source}" if isinstance(source, int) else self.inputs.names[source]
        tracker = self.aligner.tracker(**self.limits, smooth=not self.options.no_smoothing)
        with ExitStack() as stack:
            overlay = None
            if self.options.draw:
                with self._writing("overlay", source):
                    path = self.options.draw / f"{name}{VIDEO_OVERLAY_SUFFIX}"
                    overlay = stack.enter_context(VideoWriter(path, video.rate))
            frames = tqdm(video, total=video.length, unit="frame", leave=False, disable=None)
            try:
                for number, picture in enumerate(frames):
                    faces = self._trusted(tracker(picture))
                    if overlay:
                        overlay.write(draw(picture, faces))
                    if number not in video.lost:
                        found = self._described(source, picture, faces, f"{name}.{number:06}")
                        writer.write({"video": str(source), "frame": number, **found})
            except (UnreadableImageError, ValueError) as error:
                writer.write(self._failure("video", source, error))
            except KeyboardInterrupt:
                if not isinstance(source, int):  # A camera has no other end.
                    raise
            with self._writing("overlay", source):
                stack.close()

    def _trusted(self, faces: Faces) -> Faces:
        return faces[faces.scores >= self.options.min_score] if self.options.min_score else faces

    def _described(self, source: Path | int, picture: Picture, faces: Faces, name: str) -> Record:
        records = face_records(faces)
        for number, record in enumerate(records if self.options.crops else ()):
            with self._writing("crop", source):
                points = faces.points[number].cpu()
                crop = crop_faces(picture, points, *self.template, scheme=faces.scheme)
                path = self.options.crops / f"{name}.{record.get('id', number)}{CROP_SUFFIX}"
                self.inputs.check_not_replaced(path)
                _save(path, crop.images[0].permute(1, 2, 0).mul(255).round().byte().numpy())
                record |= {"crop": str(path), "to_crop": crop.matrices[0].tolist()}
        return {"width": picture.width, "height": picture.height, "faces": records}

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
