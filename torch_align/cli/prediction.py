"""The work of `torch-align predict`: from its inputs to results, overlays and crops."""

import argparse
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from torch_align.cli.crops import CropWriter, check_crop_options
from torch_align.cli.inputs import VIDEO_OVERLAY_SUFFIX, Inputs, find_inputs
from torch_align.cli.job import PictureJob, check_folder
from torch_align.cli.review import Review, check_review
from torch_align.formats.labels.layouts import WRITERS
from torch_align.formats.labels.results import Record, Writer, face_records
from torch_align.geometry.faces import Faces
from torch_align.images.decoding import UnreadableImageError
from torch_align.images.drawing import draw
from torch_align.images.picture import Picture
from torch_align.images.video import Video
from torch_align.images.webm import VideoWriter
from torch_align.inference.aligner import check_limits

_SUFFIXES = {".json": "json", ".jsonl": "jsonl", ".csv": "csv", ".xml": "xml"}


def run(options: argparse.Namespace) -> int:
    check_limits(options.min_face, options.max_faces, options.min_score)
    kind, inputs = _format(options), find_inputs(options.inputs)
    if inputs.videos and options.box:
        raise ValueError(f"{inputs.videos[0]}: a video or an animation takes no --box")
    if inputs.videos and not WRITERS[kind].takes_videos:
        raise ValueError(f"{inputs.videos[0]}: a video's results go in JSON, JSON Lines or CSV")
    check_folder("--crops", options.crops)
    check_crop_options(options)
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


class _Prediction(PictureJob):
    def __init__(self, options: argparse.Namespace, inputs: Inputs, kind: str) -> None:
        super().__init__(options, inputs, kind)
        self.limits = {"min_face": options.min_face, "max_faces": options.max_faces}
        self.crops = options.crops and CropWriter(options, self.aligner, inputs.check_not_replaced)
        self.review = Review(options, self.aligner) if options.review else None

    def work(self) -> None:
        if self.review is None:
            return super().work()
        self.may_fork = False
        with self.review:
            super().work()
            self.review.finish()

    def wanted_again(self, finished: Iterable[tuple[str, Record]]) -> Iterable[str]:
        return self.review.best_of(finished) if self.review else ()

    def write_to(self, writer: Writer) -> None:
        super().write_to(writer)
        for source in self.inputs.videos:
            self.write_video(source, writer, self._track, again=self.review is not None)

    def faces_in(self, path: Path, picture: Picture) -> tuple[Faces, Record]:
        name = str(self.inputs.names[path])
        found = self.aligner.predict(picture, self.options.box, **self.limits)
        self._offer(path, name, picture, found)
        faces = self._trusted(found)
        if not self.options.crops:
            return faces, {"width": picture.width, "height": picture.height}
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
                self.note(review=self.review.offer(source, name, picture, faces, frame))

    def _trusted(self, faces: Faces) -> Faces:
        return faces[faces.scores >= self.options.min_score] if self.options.min_score else faces

    def _described(self, source: Path | int, picture: Picture, faces: Faces, name: str) -> Record:
        records = face_records(faces)
        for number, record in enumerate(records if self.options.crops else ()):
            with self._writing("crop", source):
                stem = f"{name}.{record.get('id', number)}"
                record |= self.crops.write(picture, faces[number], stem)
        return {"width": picture.width, "height": picture.height, "faces": records}
