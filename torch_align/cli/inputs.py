"""What `torch-align predict` was given: pictures, folders of them, videos and cameras."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from torch_align.files import find_files
from torch_align.images.decoding import IMAGE_SUFFIXES
from torch_align.images.video import VIDEO_SUFFIXES, is_animation

OVERLAY_SUFFIX, CROP_SUFFIX = ".landmarks.jpg", ".aligned.png"
VIDEO_OVERLAY_SUFFIX = ".landmarks.mp4"
# Formats that we cannot decode are listed too, so that they fail rather than vanish.
_SEARCHED = (*IMAGE_SUFFIXES, ".heic", ".heif")
_NAME_IT = "must be named itself"


@dataclass
class Inputs:
    pictures: list[Path] = field(default_factory=list)
    videos: list[Path | int] = field(default_factory=list)
    failures: list[tuple[Path, Exception | str]] = field(default_factory=list)

    @property
    def count(self) -> int:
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
    inputs, found = Inputs(), []
    for path in paths:
        if str(path).isdecimal() and not path.exists():
            inputs.videos.append(int(str(path)))
        elif path.is_dir():
            files = find_files(path, lambda e: inputs.failures.append((Path(e.filename), e)))
            pictures = [f for f in files if f.suffix.lower() in _SEARCHED]
            pictures = [f for f in pictures if not f.name.endswith((OVERLAY_SUFFIX, CROP_SUFFIX))]
            found += pictures
            if not pictures:
                inputs.failures.append((path, f"has no pictures in it; a video {_NAME_IT}"))
        elif path.suffix.lower() in VIDEO_SUFFIXES or is_animation(path):
            inputs.videos.append(path)
        else:
            found.append(path)
    inputs.videos = list(dict.fromkeys(inputs.videos))
    seen = {os.path.abspath(str(video)) for video in inputs.videos}  # noqa: PTH100 (keeps links)
    for path in found:
        if (whole := os.path.abspath(path)) not in seen:  # noqa: PTH100
            seen.add(whole)
            # Frames among a folder's results would change their columns, and unfit them as labels.
            if is_animation(path):
                inputs.failures.append((path, f"is an animation, which like a video {_NAME_IT}"))
            else:
                inputs.pictures.append(path)
    return inputs
