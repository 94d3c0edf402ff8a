"""What `torch-align predict` was given: pictures, folders of them, videos and cameras."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from torch_align.files import find_files
from torch_align.images.picture import IMAGE_SUFFIXES
from torch_align.images.video import VIDEO_SUFFIXES

OVERLAY_SUFFIX, VIDEO_OVERLAY_SUFFIX, CROP_SUFFIX = (
    ".landmarks.jpg",
    ".landmarks.mp4",
    ".aligned.png",
)
# Formats that we cannot decode are listed too, so that they fail rather than vanish.
_SEARCHED = (*IMAGE_SUFFIXES, ".heic", ".heif")


@dataclass
class Inputs:
    pictures: list[Path] = field(default_factory=list)
    videos: list[Path | int] = field(default_factory=list)
    failures: list[tuple[Path, Exception | str]] = field(default_factory=list)

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.pictures) + len(self.videos) + len(self.failures)

    @cached_property
    def names(self) -> dict[Path, Path]:
        """Each file's path from the folder that holds them all, so that no outputs share one."""
        files = [*self.pictures, *(video for video in self.videos if isinstance(video, Path))]
        absolute = {path: Path(os.path.abspath(path)) for path in files}  # noqa: PTH100 (keeps links)
        common = os.path.commonpath([path.parent for path in absolute.values()] or [Path()])
        return {path: whole.relative_to(common) for path, whole in absolute.items()}

    @cached_property
    def _real_paths(self) -> set[str]:
        return set(map(os.path.realpath, self.names))

    def check_not_replaced(self, output: Path) -> None:
        if output.exists() and os.path.realpath(output) in self._real_paths:
            raise ValueError(f"{output}: is an input, and an output would replace it")


def find_inputs(paths: list[Path]) -> Inputs:
    """Each input once, and a failure for each folder that gave no picture."""
    inputs = Inputs()
    for path in paths:
        if str(path).isdecimal() and not path.exists():
            inputs.videos.append(int(str(path)))
        elif path.is_dir():
            files = find_files(
                path, lambda error: inputs.failures.append((Path(error.filename), error))
            )
            found = [f for f in files if f.suffix.lower() in _SEARCHED]
            found = [f for f in found if not f.name.endswith((OVERLAY_SUFFIX, CROP_SUFFIX))]
            inputs.pictures += found
            if not found:
                inputs.failures.append(
                    (path, "has no pictures in it; a video must be named itself")
                )
        else:
            (inputs.videos if path.suffix.lower() in VIDEO_SUFFIXES else inputs.pictures).append(
                path
            )
    once: dict[str, Path] = {}
    for path in inputs.pictures:
        once.setdefault(os.path.abspath(path), path)  # noqa: PTH100 (keeps links)
    inputs.pictures = list(once.values())
    inputs.videos = list(dict.fromkeys(inputs.videos))
    return inputs
