"""Put a model's error on a data set into its card.

python scripts/record_figures.py runs/face98.safetensors data/wflw
"""

import argparse

import torch_align

FIGURES = ("nme", "std", "auc", "failure_rate")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the file, which is replaced")
    parser.add_argument("root", help="the data set")
    parser.add_argument("--splits", nargs="+", default=["test"], help="default: test")
    arguments = parser.parse_args()
    model = torch_align.load(arguments.model)
    for split in arguments.splits:
        report = torch_align.evaluate(model, arguments.root, split=split)
        model.card.figures |= {f"{split}/{name}": report[name] for name in FIGURES}
    model.save(arguments.model)


if __name__ == "__main__":
    main()
