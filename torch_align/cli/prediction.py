"""The work of `torch-align predict`: from its inputs to results, overlays and crops."""

import argparse
from contextlib import ExitStack
from pathlib import Path

import torch
from tqdm import tqdm

from torch_align.cli.inputs import (
    CROP_SUFFIX,
    VIDEO_OVERLAY_SUFFIX,
    Inputs,
    find_inputs,
)
from torch_align.cli.job import PictureJob, check_folder
from torch_align.cli.review import Review, check_review
from torch_align.formats.labels.layouts import WRITERS
from torch_align.formats.labels.pts import read_pts
from torch_align.formats.labels.results import Record, Writer, face_records
from torch_align.geometry.faces import Faces
from torch_align.images.crops import TEMPLATES, Template, crop_faces
from torch_align.images.decoding import UnreadableImageError
from torch_align.images.drawing import draw, save_picture
from torch_align.images.picture import Picture
from torch_align.images.video import Video, VideoWriter
from torch_align.inference.aligner import check_limits

_SUFFIXES = {".json": "json", ".jsonl": "jsonl", ".csv": "csv", ".xml": "xml"}


def run(options: argparse.Namespace) -> int:
    check_limits(options.min_face, options.max_faces)
    if not 0 <= options.min_score <= 1:
        raise ValueError(f"--min-score is from 0 to 1, not {options.min_score}")
    kind, inputs = _format(options), find_inputs(options.inputs)
    if inputs.videos and options.box:
        raise ValueError(f"{inputs.videos[0]}: a video or an animation takes no --box")
    if inputs.videos and not WRITERS[kind].takes_videos:
        raise ValueError(f"{inputs.videos[0]}: a video's results go in JSON, JSON Lines or CSV")
    check_folder("--crops", options.crops)
    check_review(options)
    return _Prediction(options, inputs, kind).run()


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


def _template(name: str, size: int | None) -> tuple[str | Template, int | None]:
    if name in TEMPLATES:
        return name, size
    if not Path(name).is_file() or size is None:
        raise ValueError(
            f"--template is {' or '.join(TEMPLATES)}, or a .pts file with --crop-size, not {name}"
        )
    return Template(read_pts(Path(name)), size), None


class _Prediction(PictureJob):
    def __init__(self, options: argparse.Namespace, inputs: Inputs, kind: str) -> None:
        super().__init__(options, inputs, kind)
        self.limits = {"min_face": options.min_face, "max_faces": options.max_faces}
        self.template = _template(options.template, options.crop_size)
        if options.crops:  # Refuses a template that does not suit the model, before any work.
            pixel = torch.zeros(3, 1, 1)
            crop_faces(pixel, self.aligner.predict(pixel, []), *self.template)
        self.review = Review(options, self.aligner) if options.review else None

    def run(self) -> int:
        if self.review is None:
            return super().run()
        with self.review:
            status = super().run()
            self.review.finish()
        return status

    def write_to(self, writer: Writer) -> None:
        super().write_to(writer)
        for source in self.inputs.videos:
            self._track(source, writer)

    def faces_in(self, path: Path, picture: Picture) -> tuple[Faces, Record]:
        name = str(self.inputs.names[path])
        found = self.aligner.predict(picture, self.options.box, **self.limits)
        self._offer(path, name, picture, found)
        faces = self._trusted(found)
        return faces, self._described(path, picture, faces, name)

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
            frames = tqdm(
                video.frames(), total=video.length, unit="frame", leave=False, disable=None
            )
            try:
                for number, (picture, time, duration) in enumerate(frames):
                    faces = self._trusted(tracked := tracker(picture, time=time))
                    if overlay:
                        overlay.write(draw(picture, faces), time, duration)
                    if number not in video.lost:
                        stem = f"{name}.{number:06}"
                        self._offer(source, stem, picture, tracked, (number, video.rate))
                        found = self._described(source, picture, faces, stem)
                        place = {"video": str(source), "frame": number, "time": round(time, 6)}
                        writer.write(place | found)
            except (UnreadableImageError, ValueError) as error:
                writer.write(self._failure("video", source, error))
            except KeyboardInterrupt:
                if not isinstance(source, int):  # A camera has no other end.
                    raise
            with self._writing("overlay", source):
                stack.close()

    def _offer(
        self,
        source: Path | int,
        name: str,
        picture: Picture,
        faces: Faces,
        frame: tuple[int, float] | None = None,
    ) -> None:
        if self.review is not None:
            with self._writing("picture to review", source):
                self.review.offer(source, name, picture, faces, frame)

    def _trusted(self, faces: Faces) -> Faces:
        return faces[faces.scores >= self.options.min_score] if self.options.min_score else faces

    def _described(self, source: Path | int, picture: Picture, faces: Faces, name: str) -> Record:
        records = face_records(faces)
        for number, record in enumerate(records if self.options.crops else ()):
            with self._writing("crop", source):
                crop = crop_faces(picture, faces[number], *self.template)
                path = self.options.crops / f"{name}.{record.get('id', number)}{CROP_SUFFIX}"
                self.inputs.check_not_replaced(path)
                save_picture(
                    path, crop.images[0].permute(1, 2, 0).mul(255).round().byte().numpy(force=True)
                )
                record |= {"crop": str(path), "to_crop": crop.matrices[0].tolist()}
        return {"width": picture.width, "height": picture.height, "faces": records}
