"""`torch-align fit`: LightningCLI, and a model file at the end."""

import copy
import os
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any

import yaml
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.cli import (
    ArgsType,
    LightningArgumentParser,
    LightningCLI,
    SaveConfigCallback,
)
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from torch_align.cli import Terminated
from torch_align.formats.model_card import ModelCard
from torch_align.formats.model_file import (
    check_destination,
    check_saveable,
    read_model,
    write_model,
)
from torch_align.training.fit import Fit
from torch_align.training.landmark_fit import LandmarkFit

_TRAINER_DEFAULTS = {"devices": 1, "num_sanity_val_steps": 0, "log_every_n_steps": 1}


_EXAMPLE = """Train a model from a config, such as:
torch-align fit --config configs/my_faces.yaml --data.root FOLDER --output mine.safetensors.
`--data.help LandmarkDataModule` and `--model.help ClosedFormFit` list their options.
A `class_path` may name a module in the current folder; `--import MODULE` runs any other first."""


class _SameRecipe(Callback):
    """Refuses to resume with other data or settings: the result would match neither."""

    def __init__(self, recipe: dict[str, Any]) -> None:
        self.recipe = copy.deepcopy(
            {key: recipe[key] for key in ("seed_everything", "model", "data")}
        )
        self.recipe["data"].get("init_args", {}).pop("num_workers", None)

    def state_dict(self) -> dict[str, Any]:
        return self.recipe

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if changed := [key for key, value in self.recipe.items() if state_dict[key] != value]:
            raise ValueError(
                f"the checkpoint was made with other {' and '.join(changed)} settings; "
                "--ckpt_path resumes a run, and does not fine-tune"
            )


class _ConfigInLog(SaveConfigCallback):
    """Without a logger there is no folder for it, and the model's card has the recipe."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if trainer.loggers:
            super().setup(trainer, pl_module, stage)


class FitCLI(LightningCLI):
    """Trains what a config names, then saves it with its recipe and figures."""

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        return {"fit": LightningCLI.subcommands()["fit"]}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        self.fit_parser, add = parser, parser.add_argument
        add(
            "--output",
            type=str | None,
            help="The model file. Default: model.safetensors in the log.",
        )
        add(
            "--start",
            type=str | None,
            help="A model file or checkpoint of the same layers, to train further.",
        )
        add("--half", type=bool, default=False, help="Round the weights to 16 bits: half the file.")
        add("--description", type=str, default="", help="For the model's card.")
        add("--licence", type=str, default="", help="For the model's card.")
        add(
            "--test", type=bool, default=False, help="At the end, score the test part for the card."
        )

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        super().parse_arguments(parser, args)
        path = self.config["fit"]["ckpt_path"]
        if path and Path(path).is_file() and not zipfile.is_zipfile(path):
            raise ValueError(f"--ckpt_path takes a .ckpt file from a run's log folder, not {path}")

    def instantiate_classes(self) -> None:
        self.trainer_defaults = {
            **self.trainer_defaults,
            "callbacks": [_SameRecipe(self._recipe())],
        }
        try:
            super().instantiate_classes()
        except TypeError as error:  # Parts that do not suit each other or their trainer.
            raise ValueError(str(error)) from error

    def before_fit(self) -> None:
        """Refuse now what would otherwise fail after the training, and waste it."""
        settings, data = self.config["fit"], self.datamodule
        if settings["output"]:
            check_destination(settings["output"], "--output")
        if settings["start"]:
            if getattr(self.model, "pretrained", None):
                raise ValueError(
                    "`pretrained` would overwrite the weights of --start: set it to null"
                )
            start = _start_from(settings["start"], self.model)
            settings["licence"] = settings["licence"] or start.licence
        try:
            check_saveable(self.model.parts())
        except TypeError as error:
            raise ValueError(str(error)) from error
        if settings["test"]:
            data.test_dataloader()
        if not data.val_dataloader():
            print("No faces are set aside for validation.", file=sys.stderr)
        self.model.run_card = ModelCard(
            settings["description"], settings["licence"], self._recipe()
        )
        if isinstance(self.model, LandmarkFit) and self.trainer.max_epochs is None:
            self.trainer.fit_loop.max_epochs = self.model.epochs

    def after_fit(self) -> None:
        settings, module, trainer = self.config["fit"], self.model, self.trainer
        path = settings["output"] or Path(trainer.log_dir or ".", "model.safetensors")
        card = module.run_card
        figures = card.figures
        if settings["half"]:
            for parameter in module.parameters():
                parameter.data = parameter.data.half().to(parameter)
        if isinstance(module, LandmarkFit):
            if not (module.finished or (trainer.should_stop and trainer.early_stopping_callbacks)):
                raise ValueError(
                    f"no model was saved: only {int(module.epochs_done)} of {module.epochs} epochs "
                    "are done; resume with --ckpt_path"
                )
            card, figures = module.card(card)
        parts = module.parts()
        # Saved first, so that a bad test picture cannot cost the model.
        if self.trainer.is_global_zero:
            write_model(path, parts, card)
            print(f"Saved {path}")
        for score in (self.trainer.validate, self.trainer.test)[: 1 + settings["test"]]:
            for scores in score(module, datamodule=self.datamodule, verbose=False):
                figures.update(scores)
        if self.trainer.is_global_zero:
            write_model(path, parts, card)
            for name, value in figures.items():
                print(f"{name}: {value:.3f}")

    def _recipe(self) -> dict[str, Any]:
        dumped = yaml.safe_load(self.fit_parser.dump(self.config["fit"], skip_unset=False))
        recipe = {key: dumped[key] for key in ("seed_everything", "start", "model", "data")}
        recipe["trainer"] = {key: dumped["trainer"][key] for key in ("max_epochs", "precision")}
        return _without_folders(recipe)


def _start_from(path: str, module: Fit) -> ModelCard:
    name, part = module.learning_part()
    parts, card = read_model(path)
    try:
        part.load_state_dict(parts[name].state_dict())
    except (KeyError, RuntimeError, ValueError):
        raise ValueError(f"{path}: holds no {name} with the layers that the config has") from None
    return card


def _without_folders(value: Any) -> Any:
    """Model files are passed around: they should not tell where their maker keeps things."""
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_folders(item) for item in value]
    return Path(value).name if isinstance(value, str) and os.path.isabs(value) else value  # noqa: PTH117


def run(arguments: list[str]) -> int:
    if not any(
        word.startswith(("-c", "--config", "--model", "-h", "--help", "--data.help"))
        for word in arguments
    ):
        raise ValueError(f"fit needs --config. {_EXAMPLE}")
    # Lightning's remarks on our choices: no validation part, and threads in place of workers.
    warnings.filterwarnings("ignore", "Total length of `list`|.*many workers|.*LeafSpec")
    # The process keeps its own arguments, which further processes are launched with.
    warnings.filterwarnings("ignore", "LightningCLI's args parameter")
    if str(Path.cwd()) not in sys.path:  # Last, so that no file there hides an installed module.
        sys.path.append(str(Path.cwd()))
    try:
        FitCLI(
            args=arguments,
            subclass_mode_model=True,
            subclass_mode_data=True,
            seed_everything_default=0,
            trainer_defaults=_TRAINER_DEFAULTS,
            save_config_callback=_ConfigInLog,
            auto_configure_optimizers=False,
            parser_kwargs={"prog": "torch-align", "fit": {"description": _EXAMPLE}},
        )
    except MisconfigurationException as error:
        raise ValueError(str(error)) from error
    except SIGTERMException:  # Its status is 0.
        raise Terminated from None
    except SystemExit as error:  # Lightning turns any interruption into the status 1.
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise
    return 0
