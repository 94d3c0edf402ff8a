"""Tracking: its time beside MediaPipe's, its jitter, and how it follows blinks and pans."""

import time

import cv2
import numpy as np
import torch
from common import mediapipe_ms, parser, print_header, print_row
from speed import set_threads

import torch_align
from torch_align.images.video import Video

ROUNDS = 5


def openings(points: torch.Tensor) -> torch.Tensor:
    """(T, 3) the aspect ratios of the eyes and the inner lips, from (T, 68, 2) points."""
    parts = ((36, 39, 37, 41, 38, 40), (42, 45, 43, 47, 44, 46), (60, 64, 61, 67, 63, 65))
    ends = points[:, torch.tensor(parts)]
    lengths = (ends[:, :, ::2] - ends[:, :, 1::2]).norm(dim=3)
    return lengths[..., 1:].mean(2) / lengths[..., 0]


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "--mediapipe", metavar="PYTHON", required=True, help="its environment's Python"
    )
    arguments = options.parse_args()
    aligner = torch_align.load(arguments.model)
    set_threads(1)

    def tracking_ms(frames: list[np.ndarray], **settings: int) -> float:
        start = time.perf_counter()
        for _ in aligner.track(frames, **settings):
            pass
        return 1000 * (time.perf_counter() - start) / len(frames)

    print_header(
        "clip", "frames held", "ours, ms a frame", "with `max_faces=1`", "MediaPipe", "our share"
    )
    for path in sorted((arguments.data / "video").glob("*.mp4")):
        frames = [picture.rgb() for picture in Video(path)]
        held = sum(faces.ids.tolist() == [0] for faces in aligner.track(frames))
        rounds = [
            (
                tracking_ms(frames),
                tracking_ms(frames, max_faces=1),
                mediapipe_ms(arguments.mediapipe, [path]),
            )
            for _ in range(ROUNDS)
        ]
        ours, alone, theirs = np.median(rounds, 0).tolist()
        name = f"{path.name}, {frames[0].shape[1]} x {frames[0].shape[0]}"
        print_row(name, f"{held} of {len(frames)}", ours, alone, theirs, ours / theirs)

    still, random = (
        cv2.resize(frames[0], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
        np.random.default_rng(0),
    )
    print_header("sensor noise, grey levels", "change a frame, px: `predict`", "`track`", "share")
    for level in (2, 8):
        noisy = [
            (still + random.normal(0, level, still.shape)).clip(0, 255).astype(np.uint8)
            for _ in range(100)
        ]
        results = aligner.predict(noisy), aligner.track(noisy)
        apart, tracked = (
            torch.stack([f.points[0] for f in r]).diff(dim=0).norm(dim=2).mean().item()
            for r in results
        )
        print_row(level, f"{apart:.3f}", f"{tracked:.3f}", tracked / apart)

    print_header("clip", "most that smoothing changes an eye's aspect ratio", "the mouth's")
    for path in sorted((arguments.data / "video").glob("*.mp4")):
        smooth, raw = (
            openings(torch.cat([f.points for f in aligner.track(path, max_faces=1, smooth=on)]))
            for on in (True, False)
        )
        *eyes, mouth = (smooth - raw).abs().amax(0).tolist()
        print_row(path.name, f"{max(eyes):.3f}", f"{mouth:.3f}")

    print_header("pan, px a frame", "worst lag, frames")
    for speed in (2, 10, 30):
        panned = [
            cv2.copyMakeBorder(still, 0, 0, speed * i, speed * (20 - i), cv2.BORDER_REPLICATE)
            for i in range(20)
        ]
        places = torch.stack([faces.points[0, :, 0].mean() for faces in aligner.track(panned)])
        print_row(speed, (torch.arange(20) - (places - places[0]) / speed).abs().max().item())


if __name__ == "__main__":
    main()
