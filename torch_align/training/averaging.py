"""What Lightning's callbacks for weight averaging need of the modules here."""

from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch import callbacks
from lightning.pytorch.callbacks import StochasticWeightAveraging
from torch import Tensor

# Lightning 2.5 has only the first.
_KINDS = StochasticWeightAveraging, getattr(callbacks, "WeightAveraging", StochasticWeightAveraging)
# `WeightAveraging`'s keys: the weights that training goes on from, and its own count.
_CURRENT, _PROGRESS = "current_model_state", "averaging_state"


def averaging_callback(trainer: Any) -> Callback | None:
    """The Trainer's, if it has one."""
    return next((each for each in trainer.callbacks if isinstance(each, _KINDS)), None)


def is_stochastic(trainer: Trainer) -> bool:
    """Whether it has `StochasticWeightAveraging`."""
    return isinstance(averaging_callback(trainer), StochasticWeightAveraging)


def is_running_statistic(name: str) -> bool:
    """Whether a buffer of this name is a normalisation's, which may be averaged."""
    return name.endswith(("running_mean", "running_var"))


def put_average(checkpoint: dict[str, Any], module: LightningModule, is_training: bool) -> None:
    """Make a checkpoint's `state_dict` the averaged weights, with the module's other buffers.

    The callbacks average a copy from before the training, whose reference face and counts are
    stale. Outside a training, the module has the averaged weights itself.
    """
    current = checkpoint.get(_CURRENT, checkpoint["state_dict"])
    average = _average(module, current) if is_training else {}
    checkpoint["state_dict"] = current.copy()
    checkpoint["state_dict"].update(average)
    if average and "optimizer_states" in checkpoint:
        checkpoint[_CURRENT] = current


def resume_from_current(checkpoint: dict[str, Any]) -> None:
    """Undo `put_average`, unless the checkpoint is `WeightAveraging`'s, which does so itself."""
    if _CURRENT in checkpoint and _PROGRESS not in checkpoint:
        checkpoint["state_dict"] = checkpoint[_CURRENT]


def _average(module: LightningModule, current: dict[str, Tensor]) -> dict[str, Tensor]:
    callback = averaging_callback(module.trainer)
    names = {name for name, _ in module.named_parameters(remove_duplicate=False)}
    assert callback is not None
    if isinstance(callback, StochasticWeightAveraging):
        own = callback.state_dict()
        count, state = own["n_averaged"], own["average_model_state"]
    else:
        # Asked anew, since Lightning asks no callback when it saves only weights.
        own = {"state_dict": current}
        callback.on_save_checkpoint(module.trainer, module, own)
        count, state = own[_PROGRESS]["n_averaged"], own["state_dict"]
        names.update(filter(is_running_statistic, current))
    return {name: state[name] for name in names} if count else {}
