"""Fine-tune face68 with Lightning, on a few hundred faces or more that have its 68 points.

python examples/fine_tune.py my_faces/ tuned.safetensors
"""

import argparse
import sys
from pathlib import Path

import lightning

import torch_align
from torch_align import GradientFit, LandmarkDataModule, Phase


def fine_tune(faces: Path, target: Path, epochs: int, learning_rate: float) -> None:
    if target.exists() or target.suffix != ".safetensors":
        raise ValueError(f"{target}: name a new .safetensors file")
    lightning.seed_everything(0)
    aligner = torch_align.load("face68")
    data = LandmarkDataModule(faces, validation=0.2, copies=1, batch_size=32)
    if not data.val_dataloader():
        raise ValueError(f"{faces}: has too few faces to set any aside; try `torch-align update`")
    # It trains the landmarker in place. The detector and the judge stay as they are.
    module = GradientFit(aligner.landmarker, [Phase(epochs, learning_rate=learning_rate)])
    trainer = lightning.Trainer(devices=1, max_epochs=epochs, log_every_n_steps=1)

    before = trainer.validate(module, data, verbose=False)[0]["validation/nme"]
    trainer.fit(module.train(), data)
    after = trainer.callback_metrics["validation/nme"].item()

    print(f"Error on the faces set aside: {before:.2f}% before, {after:.2f}% after")
    if not after < before:
        raise ValueError("it is no better, so it was not saved: try a lower --learning-rate")
    aligner.save(target)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faces", type=Path, help="a folder of labelled faces, or a label file")
    parser.add_argument("target", type=Path, help="a new .safetensors file")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--learning-rate", type=float, default=3e-4)
    try:
        fine_tune(**vars(parser.parse_args(arguments)))
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
