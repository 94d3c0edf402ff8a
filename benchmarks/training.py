"""An update against a retrain; and the time and memory of training as the data grows."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import parser, print_header, print_row

import torch_align
from torch_align.data import FaceSet

CONFIGS = Path(__file__).parent.parent / "configs"
SAMPLES, COPIES = (20_000, 200_000), 4


def fit(config: str, output: Path, *options: str) -> tuple[float, float]:
    """The seconds and the peak gigabytes of `torch-align fit`."""
    command = [sys.executable, "-m", "torch_align", "fit", "--config", CONFIGS / config, *options]
    command += ["--output", output, "--trainer.default_root_dir", output.parent]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def add_afw(root: Path, folder: Path) -> None:
    print_header("the paper's four linear stages", "300-W NME", "seconds")
    for name, parts in (("LFPW and HELEN", "[lfpw, helen]"), ("all three", "[lfpw, helen, afw]")):
        path = folder / f"{name}.safetensors"
        seconds, _ = fit("paper_lfpw.yaml", path, f"--data.root={root}", f"--data.train={parts}")
        nme = torch_align.evaluate(torch_align.load(path), root)["nme"]
        print_row(f"trained on {name}", f"{nme:.3f}", f"{seconds:.0f}")
    aligner = torch_align.load(folder / "LFPW and HELEN.safetensors")
    faces = FaceSet(root, train=["afw"], validation=0).split("train")
    start = time.perf_counter()
    aligner.update([f.path for f in faces], [f.points for f in faces], [f.box for f in faces])
    seconds = time.perf_counter() - start
    nme = torch_align.evaluate(aligner, root)["nme"]
    print_row("the first, updated with AFW", f"{nme:.3f}", f"{seconds:.0f}")


def grow(root: Path, folder: Path) -> None:
    print_header("five linear points on MTFL", "samples a stage", "seconds", "peak GB")
    trained, updated = folder / "five.safetensors", folder / "updated.safetensors"
    runs = {
        "training": ("five_points.yaml", trained),
        "updating": ("update.yaml", updated, f"--model.model={trained}"),
    }
    for name, run in runs.items():
        for samples in SAMPLES:
            data = [f"--data.root={root}", f"--data.epoch_size={samples // COPIES}"]
            seconds, memory = fit(*run, *data, f"--data.copies={COPIES}")
            print_row(name, f"{samples:,}", f"{seconds:.0f}", memory)


def main() -> None:
    data = parser(__doc__, model=False).parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        add_afw(data / "300w", Path(folder))
        grow(data / "mtfl", Path(folder))


if __name__ == "__main__":
    main()
