"""Count the times that each person closes their eyes, and say for how long.

python examples/blink_counter.py clip.mp4  # or a camera's index, until Ctrl-C
"""

import argparse
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator

import numpy as np

import torch_align

# Eyes are shut under this share of the person's own open level, and open again over this share.
# The gap keeps one closure from counting twice.
SHUT, OPEN = 0.5, 0.65
# The open level is high among so many recent frames. Its floor is for eyes that start shut.
HISTORY, QUANTILE, LOWEST_LEVEL = 600, 0.9, 0.15
# A closure ends once its face has been out of sight for this many seconds.
GONE = 0.3


def closures(frames: Iterable[torch_align.Faces]) -> Iterator[tuple[int, float, float]]:
    """The person's id, and the times of the first and the last shut frame, as each closure ends."""
    history: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=HISTORY))
    shut: dict[int, tuple[float, float]] = {}
    for faces in frames:
        for id in [id for id in shut if id not in faces.ids]:
            if faces.time - shut[id][1] > GONE:
                yield id, *shut.pop(id)
        # The mean of the two eyes hardly changes as the head turns.
        for id, eyes in zip(faces.ids.tolist(), faces.eye_openness.mean(1).tolist(), strict=True):
            level = max(np.quantile(history[id] or [eyes], QUANTILE), LOWEST_LEVEL)
            if eyes < SHUT * level:
                shut[id] = shut.get(id, [faces.time])[0], faces.time
            elif eyes > OPEN * level and id in shut:
                yield id, *shut.pop(id)
            if id not in shut:
                history[id].append(eyes)
    yield from ((id, *times) for id, times in shut.items())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", help="a file, or a camera's index")
    video, counts = parser.parse_args(arguments).video, Counter[int]()
    aligner = torch_align.load("face68")
    try:
        frames = aligner.track(int(video) if video.isdecimal() else video, min_score=0.5)
        for id, start, end in closures(frames):
            counts[id] += 1
            print(f"person {id}: closure {counts[id]}, from {start:.2f} to {end:.2f} s")
    except OSError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass
    print(f"Closures: {counts.total()}")


if __name__ == "__main__":
    main()
