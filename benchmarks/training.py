"""An update against a retrain; and the time and memory of training as the data grows."""

import tempfile
from pathlib import Path

from common import CONFIGS, parser, print_header, print_row, run

import torch_align

SAMPLES, COPIES = (20_000, 200_000), 4


def fit(config: str, output: Path, *options: str) -> tuple[float, float]:
    places = "--output", output, "--trainer.default_root_dir", output.parent
    return run("fit", "--config", CONFIGS / config, *options, *places)


def add_afw(root: Path, folder: Path) -> None:
    def report(name: str, path: Path, cost: tuple[float, float]) -> None:
        nme = torch_align.evaluate(torch_align.load(path), root)["nme"]
        print_row(name, f"{nme:.3f}", f"{cost[0]:.0f}", cost[1])

    print_header("face68_linear's recipe", "300-W NME", "seconds", "peak GB")
    two, three, updated = (folder / f"{name}.safetensors" for name in ("two", "three", "updated"))
    data = f"--data.root={root}"
    cost = fit("face68_linear.yaml", two, data, "--data.train=[lfpw, helen]", "--test=true")
    report("trained on LFPW and HELEN", two, cost)
    cost = run("update", two, root / "afw", "--set-aside=0", "--out", updated)
    report("then updated with AFW", updated, cost)
    report("trained on all three", three, fit("face68_linear.yaml", three, data, "--test=true"))


def grow(root: Path, folder: Path) -> None:
    print_header("five linear points on MTFL: samples a stage", "seconds", "peak GB")
    for samples in SAMPLES:
        data = f"--data.root={root}", f"--data.epoch_size={samples // COPIES}"
        model = folder / "five.safetensors"
        seconds, memory = fit("five_points.yaml", model, *data, f"--data.copies={COPIES}")
        print_row(f"{samples:,}", f"{seconds:.0f}", memory)


def main() -> None:
    data = parser(__doc__, model=False).parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        add_afw(data / "300w", Path(folder))
        grow(data / "mtfl", Path(folder))


if __name__ == "__main__":
    main()
