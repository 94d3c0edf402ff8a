"""The line that ends a run over several files."""

from dataclasses import dataclass

from torch_align.cli.inputs import NAME_IT
from torch_align.formats.labels.results import Record


@dataclass
class Summary:
    """Counts of the whole job, with what an earlier run had finished."""

    faces: int = 0
    pictures: int = 0
    empty: int = 0
    frames: int = 0
    videos: int = 0
    inputs: int = 0
    failed: int = 0
    skipped: int = 0
    skipped_videos: int = 0

    def add(self, record: Record) -> None:
        if "faces" in record:
            self.faces += len(record["faces"])
            self.frames += "frame" in record
            self.pictures += "image" in record
            self.empty += "image" in record and not record["faces"]

    def __str__(self) -> str:
        frames = f" and {_count(self.frames, 'frame')} of {_count(self.videos, 'video')}"
        videos = f" ({_count(self.skipped_videos, 'video')}: a video {NAME_IT})"
        parts = (
            f"{_count(self.faces, 'face')} in {_count(self.pictures, 'picture')}"
            + frames * bool(self.videos),
            f"{_count(self.empty, 'picture')} without a face",
            f"{self.failed:,} of {_count(self.inputs, 'input')} failed",
            f"{_count(self.skipped, 'other file')} skipped" + videos * bool(self.skipped_videos),
        )
        return "; ".join(parts)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
