"""The base of every LightningModule here: checkpoints that hold a model, and weight averaging."""

import copy
import inspect
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import islice
from typing import IO, Any, ClassVar, Self

import torch
from lightning import LightningModule
from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor, nn

from torch_align.formats.checkpoint import put_model, put_refusal, read_checkpoint, take_model
from torch_align.formats.model_card import LICENCES, ModelCard
from torch_align.formats.model_file import build_model, describe_model, opening
from torch_align.models.registry import is_built_in
from torch_align.training.averaging import (
    averaging_callback,
    is_running_statistic,
    is_stochastic,
    put_average,
    resume_from_current,
)
from torch_align.training.settings import decode_setting, encode_settings

_KEY = "torch_align_module"
# At the usual momentum, running statistics keep under 1% of what they were before so many.
_BATCHES_FOR_STATISTICS = 50


class Fit(LightningModule):
    """Trains the `parts` of a model. Its checkpoints open as that model, and as this module.

    Attributes:
        run_card: What checkpoints say of the run, such as its licence.
    """

    # The constructor's argument that takes the model, and the dataclasses among its `settings`.
    model_argument: ClassVar[str]
    setting_classes: ClassVar[tuple[type, ...]] = ()

    def __init__(self) -> None:
        super().__init__()
        self.run_card, self._is_training = ModelCard(), False

    @property
    def is_fitting(self) -> bool:
        """Whether a Trainer is running `fit` on it."""
        trainer = self._trainer
        return trainer is not None and trainer.state.fn == "fit" and not trainer.state.stopped

    def parts(self) -> dict[str, nn.Module]:
        """The modules that go into the model's file."""
        raise NotImplementedError

    def learning_part(self) -> tuple[str, nn.Module]:
        """The one of `parts` that is trained, with its name."""
        return next(iter(self.parts().items()))

    def card(self, run: ModelCard) -> tuple[ModelCard, dict[str, Any]]:
        """The model's card, given this run's own, and the place in it for this run's figures."""
        return run, run.figures

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, but for the model and those that name files."""
        return {}

    @classmethod
    def model_arguments(cls, parts: dict[str, Any], card: ModelCard) -> dict[str, Any]:
        """The constructor's arguments that hold these `parts`."""
        return {cls.model_argument: next(iter(parts.values()))}

    def training_batches(self) -> Iterator[Any]:
        """A pass over the training data."""
        return iter(self.trainer.train_dataloader or ())

    def rehearse(self, batch: Any, seed: int) -> None:
        """Run the layers that learn, in training mode, for their running statistics."""

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str] | IO[bytes],
        map_location: Any = None,
        *,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **arguments: Any,
    ) -> Self:
        """The module that wrote a checkpoint, with its model and its settings.

        Args:
            checkpoint_path: The file. Nothing in it is run, and only registered classes are built.
            map_location: The device to move the module to; by default it is on the CPU.
            strict: As for `load_state_dict`.
            weights_only: Accepted as Lightning's own method does, but it is always so.
            arguments: The constructor's, in place of the checkpoint's.

        Returns:
            The module, in training mode.
        """
        with _opened(checkpoint_path) as file, opening(checkpoint_path):
            checkpoint = read_checkpoint(file)
            arguments = cls._saved_arguments(checkpoint, arguments) | arguments
        module = cls(**arguments)
        module.on_load_checkpoint(checkpoint)
        strict = module.strict_loading if strict is None else strict
        module.load_state_dict(checkpoint["state_dict"], strict)
        return module.to(map_location or "cpu").train()

    @classmethod
    def _saved_arguments(cls, checkpoint: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        entry, saved = checkpoint.get(_KEY, {}), dict[str, Any]()
        if entry and entry["class"] != _library_class(cls):
            raise ValueError(f"it is from {entry['class']}, not from {_library_class(cls)}")
        parameters = inspect.signature(cls.__init__).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())

        def is_wanted(name: str) -> bool:
            return name not in given and (name in parameters or takes_any) and name[0] != "_"

        if is_wanted(cls.model_argument):
            saved |= cls.model_arguments(*build_model(*take_model(checkpoint)))
        for name, text in entry.get("settings", {}).items():
            if is_wanted(name):
                saved[name] = decode_setting(name, text, cls.setting_classes)
        # A subclass may have called `save_hyperparameters`.
        saved = {**checkpoint.get(cls.CHECKPOINT_HYPER_PARAMS_KEY, {}), **saved}
        return {name: value for name, value in saved.items() if is_wanted(name)}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if averaging_callback(self.trainer):
            put_average(checkpoint, self, self._is_training)
        settings = encode_settings(self.settings())
        checkpoint[_KEY] = {"class": _library_class(type(self)), "settings": settings}
        parts, paths = self.parts(), {module: path for path, module in self.named_modules()}
        places = {name: paths[part] for name, part in parts.items() if part in paths}
        try:
            card = self.card(copy.deepcopy(self.run_card))[0]
            card = replace(card, licence=card.licence or LICENCES.get(self.learning_part()[1], ""))
            put_model(checkpoint, *describe_model(parts, card), places)
        except Exception as error:  # Users' constructors run again, and must not cost the run.
            put_refusal(checkpoint, str(error))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.is_fitting:
            resume_from_current(checkpoint)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Only running statistics, since weight averaging mixes all that this gives.

        The others are indices, counts and the reference face; `named_buffers` has them.
        """
        named = self.named_buffers(recurse=recurse)
        return (buffer for name, buffer in named if is_running_statistic(name))

    def setup(self, stage: str) -> None:
        trainer: Any = self.trainer
        if stage != "fit":
            return
        if not self.automatic_optimization and (callback := averaging_callback(trainer)):
            names = type(callback).__name__, type(self).__name__
            rank_zero_warn("{} is left out: {} solves each weight only once".format(*names))
            trainer.callbacks = [each for each in trainer.callbacks if each is not callback]
        self._max_epochs = trainer.max_epochs

    def on_fit_start(self) -> None:
        # SWA adds an epoch for the running statistics, but wipes those of layers that do not learn.
        if is_stochastic(self.trainer):
            self.trainer.fit_loop.max_epochs = self._max_epochs

    def on_train_start(self) -> None:
        self._is_training = True

    def on_train_end(self) -> None:
        self._is_training = False
        if is_stochastic(self.trainer) and list(self.buffers()):
            batches = islice(self.training_batches(), _BATCHES_FOR_STATISTICS)
            with torch.no_grad():
                for seed, batch in enumerate(batches):
                    self.rehearse(batch, seed)


def _library_class(cls: type) -> str:
    """The name of the class, or of the one of ours that it is a subclass of."""
    return next(filter(is_built_in, cls.__mro__)).__name__


def _opened(source: str | os.PathLike[str] | IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    if not isinstance(source, str | os.PathLike):
        return nullcontext(source)
    return get_filesystem(os.fspath(source)).open(os.fspath(source), "rb")
