"""Tracking: its time beside MediaPipe's, its ids, how soon it finds a face, and its jitter."""

import itertools
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from clips import HIDINGS, Studio, arrival, composed_clips, hiding, id_of
from common import parser, print_header, print_row
from speed import set_threads

import torch_align
from torch_align import Aligner, Faces
from torch_align.images.video import Video

ROUNDS, FRAMES = 3, 90
RATES = (24, 30, 60, 120)


def clip_files(data: Path, seed: int) -> Iterator[tuple[str, Path]]:
    yield from ((path.name, path) for path in sorted((data / "video").glob("*.mp4")))
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, frames) in enumerate(composed_clips(data, seed, FRAMES)):
            path, first = Path(folder, f"{number}.mp4"), next(frames)
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            writer = cv2.VideoWriter(str(path), codec, 30, first.shape[1::-1])
            for frame in itertools.chain([first], frames):
                writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
            writer.release()
            yield name, path


def report_times(aligner: Aligner, clips: Iterator, python: str, clock_name: str) -> None:
    clock, script = getattr(time, clock_name), Path(__file__).with_name("mediapipe_times.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}

    def ours(frames: list[np.ndarray], **settings: int) -> float:
        tracker, start = aligner.tracker(**settings), clock()
        for number, frame in enumerate(frames):
            tracker(frame, time=number / 30)
        return 1000 * (clock() - start) / len(frames)

    def theirs(path: Path) -> float:
        print(path, file=peer.stdin, flush=True)
        return float(peer.stdout.readline())

    shares = "our share", "with `max_faces=1`"
    print_header("clip", "faces a frame", "ours, ms a frame", shares[1], "MediaPipe", *shares)
    with subprocess.Popen([python, script, "--videos", clock_name], text=True, **pipes) as peer:
        for name, path in clips:
            frames = [picture.rgb() for picture in Video(path)]
            count = float(np.mean([len(faces) for faces in aligner.track(frames)]))
            rounds = [
                (ours(frames), ours(frames, max_faces=1), theirs(path)) for _ in range(ROUNDS)
            ]
            default, alone, peers = np.median(rounds, 0).tolist()
            name = f"{name}, {frames[0].shape[1]} x {frames[0].shape[0]}"
            print_row(name, count, default, alone, peers, default / peers, alone / peers)
            frames.clear()


def report_ids(aligner: Aligner, studio: Studio) -> None:
    print_header("hidden for a second by", "clips with all ids kept", "with `max_faces=1`")
    for kind in HIDINGS:
        kept = np.zeros(2, int)
        for rate in RATES:
            actors, film = hiding(studio, kind, rate)
            frames, box = list(film), aligner.scheme.boxes(torch.tensor(actors[0].labels(0)))
            trackers = aligner.tracker(), aligner.tracker(max_faces=1, boxes=box[None])
            for column, tracker in enumerate(trackers):
                first, *_, last = (tracker(f, time=i / rate) for i, f in enumerate(frames))
                ids = [(id_of(first, a, 0), id_of(last, a, len(frames) - 1)) for a in actors]
                kept[column] += ids[0][0] is not None and all(a == b for a, b in ids)
        print_row(kind, *(f"{count} of {len(RATES)}" for count in kept))


def report_arrivals(aligner: Aligner, studio: Studio) -> None:
    print_header("a face appears, at 1280 x 720", "most frames until found: 45 px", "150 px")
    for company, pan in itertools.product((False, True), (0, 3)):
        worst = []
        for size in (45, 150):
            delays = []
            for _ in range(3):
                actor, first, frames = arrival(studio, size, company, pan)
                results = itertools.islice(enumerate(aligner.track(frames)), first, None)
                found = (i - first for i, faces in results if id_of(faces, actor, i) is not None)
                delays.append(next(found, np.inf))
            worst.append(max(delays))
        print_row(("alone", "beside another")[company] + ", panning" * bool(pan), *worst)


def openness(faces: Faces) -> torch.Tensor:
    return torch.column_stack((faces.eye_openness, faces.mouth_openness))


def report_steadiness(aligner: Aligner, paths: list[Path]) -> None:
    first = next(iter(Video(paths[-1]))).rgb()
    still, random = (
        cv2.resize(first, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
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
    for path in paths:
        smooth, raw = (
            torch.cat([openness(faces) for faces in aligner.track(path, max_faces=1, smooth=on)])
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


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "--mediapipe", metavar="PYTHON", required=True, help="its environment's Python"
    )
    options.add_argument("--seed", type=int, default=20, help="of the composed clips")
    options.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    arguments = options.parse_args()
    aligner, data, seed = torch_align.load(arguments.model), arguments.data, arguments.seed
    set_threads(1)
    clock = "process_time" if arguments.cpu_time else "perf_counter"
    report_times(aligner, clip_files(data, seed), arguments.mediapipe, clock)
    report_ids(aligner, Studio(data, seed))
    report_arrivals(aligner, Studio(data, seed))
    report_steadiness(aligner, sorted((data / "video").glob("*.mp4")))


if __name__ == "__main__":
    main()
