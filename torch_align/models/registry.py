"""The classes that a model file may hold, and the arguments that their objects were made with."""

import functools
import inspect
import numbers
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
from torch import nn

from torch_align.geometry.schemes import Scheme

# The library's own classes are all in this "module", wherever their files move to.
_LIBRARY = "torch_align"
_SCRIPT = "__main__"
_TORCH_LAYERS = (
    *(nn.Linear, nn.LayerNorm, nn.BatchNorm1d, nn.Dropout, nn.Identity, nn.Flatten),
    *(nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid),
)
_classes: dict[tuple[str, str], type] = {("torch.nn", c.__name__): c for c in _TORCH_LAYERS}
_classes |= {(_LIBRARY, "Scheme"): Scheme}


def register[ModuleClass: type[nn.Module]](cls: ModuleClass) -> ModuleClass:
    """Let a class's objects be saved in model files, and loaded wherever the class is imported.

    The constructor's arguments are recorded, and loading calls it with them. They may be numbers,
    text, None, schemes, other registered modules, and lists, tuples and dictionaries of those.
    An argument that is kept as an attribute of the same name follows later changes to it.

    Args:
        cls: A subclass of `nn.Module`, such as of `Features`, `Regressor`, `Landmarker` or
            `Detector`. Its own subclasses are registered separately.

    Returns:
        The class.

    Examples:
        >>> import torch_align
        >>> @torch_align.register
        ... class Damped(torch_align.Linear):
        ...     def __init__(self, share=0.5):
        ...         super().__init__()
        ...         self.share = share
        ...
        ...     def forward(self, features):
        ...         return self.share * super().forward(features)
    """
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise TypeError(f"register takes a subclass of nn.Module, not {cls!r}")
    initialise = cls.__init__
    signature = inspect.signature(initialise)

    @functools.wraps(initialise)
    def recording(self: nn.Module, *args: object, **kwargs: object) -> None:
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        arguments: dict[str, object] = {}
        for name, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                arguments |= _copied(value)
            elif kind is not inspect.Parameter.VAR_POSITIONAL:
                arguments[name] = _copied(value)
            elif value:
                raise TypeError(
                    f"{cls.__name__} records arguments by name, so name each of {value}"
                )
        initialise(self, *args, **kwargs)
        _record(self, arguments)

    for name, value in {"__init__": recording, "_is_registered": True}.items():
        setattr(cls, name, value)
    _classes[_module_of(cls), cls.__name__] = cls
    return cls


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith(f"{_LIBRARY}.")


def arguments_of(module: nn.Module) -> dict[str, Any]:
    """What a registered class's constructor needs to make this module as it is now."""
    recorded, followed = vars(module).get("_recorded", ({}, ()))
    return {name: getattr(module, name) if name in followed else v for name, v in recorded.items()}


@contextmanager
def keeping_arguments(module: nn.Module) -> Iterator[None]:
    """For `build`, which runs again after loading: what it does to attributes is not recorded."""
    arguments = _copied(arguments_of(module))
    yield
    _record(module, arguments)


def describe(value: object) -> Any:
    """A registered module, or one of its arguments, as JSON data that `construct` takes."""
    if isinstance(value, list) or type(value) is nn.ModuleList:
        return [describe(item) for item in value]
    if isinstance(value, tuple) or type(value) is nn.Sequential:
        kind = "tuple" if isinstance(value, tuple) else "Sequential"
        return {"class": kind, "items": [describe(item) for item in value]}
    if isinstance(value, dict):
        return {"class": "dict", "items": [describe(list(item)) for item in value.items()]}
    if isinstance(value, np.generic | os.PathLike):
        return value.item() if isinstance(value, np.generic) else os.fspath(value)
    if value is None or isinstance(value, int | float | str):
        return value
    name, module = type(value).__name__, _module_of(type(value))
    if isinstance(value, Scheme):
        return {"class": "Scheme", "arguments": asdict(value)}
    if not isinstance(value, nn.Module):
        kinds = "numbers, text, schemes, registered modules, and lists and dictionaries of those"
        raise TypeError(f"a model file cannot hold the argument {value!r:.60}: it holds {kinds}")
    if type(value) in _TORCH_LAYERS:
        names = inspect.signature(type(value)).parameters.keys() - {"device", "dtype"}
        arguments = {key: getattr(value, key) for key in sorted(names) if hasattr(value, key)}
        module = "torch.nn"
        if "bias" in arguments:
            arguments["bias"] = arguments["bias"] is not None
    elif vars(type(value)).get("_is_registered"):
        arguments = arguments_of(value)
    else:
        advice = "put @torch_align.register above that class, or above one that makes it"
        raise TypeError(f"a model file cannot hold a {name}: {advice}")
    described = {key: describe(item) for key, item in arguments.items()}
    return {"class": name, "module": module, "arguments": described}


def construct(value: Any) -> Any:
    """What `describe` was given, without its weights. Only registered classes are called."""
    if isinstance(value, list):
        return [construct(item) for item in value]
    if not (isinstance(value, dict) and isinstance(value.get("class"), str)):
        return value
    if "items" in value:
        kinds: dict[str, Any] = {"tuple": tuple, "dict": dict}
        kinds["Sequential"] = lambda layers: nn.Sequential(*layers)
        return kinds[value["class"]](construct(value["items"]))
    cls = _find(value.get("module", _LIBRARY), value["class"])
    return cls(**{name: construct(item) for name, item in value["arguments"].items()})


def _find(module: str, name: str) -> type:
    if (module, name) in _classes:
        return _classes[module, name]
    if module == _LIBRARY:
        raise ValueError(f"this version has no {name!r}")
    # The same file may be a script one day and a module, or a package's, the next.
    file = module.rpartition(".")[2]
    own = [
        (m, c) for (m, n), c in _classes.items() if n == name and m not in (_LIBRARY, "torch.nn")
    ]
    moved = [c for m, c in own if _SCRIPT in (m, module) or m.rpartition(".")[2] == file]
    if len(moved) == 1:
        return moved[0]
    if module == _SCRIPT or not module.replace(".", "_").isidentifier():
        advice = "move that class to a module that does nothing else, and import or --import that"
        raise ValueError(f"it holds a {name!r}, which a script registered: {advice}")
    advice = f"`import {module}` first, or pass --import {module} on the command line"
    raise ValueError(f"it holds a {name!r}, which is not registered: {advice}")


def _module_of(cls: type) -> str:
    if is_built_in(cls):
        return _LIBRARY
    return _SCRIPT if cls.__module__ == "__mp_main__" else cls.__module__


def _record(module: nn.Module, arguments: dict[str, Any]) -> None:
    followed = {n for n, value in arguments.items() if _is_kept(value, getattr(module, n, ...))}
    recorded = {name: None if name in followed else value for name, value in arguments.items()}
    vars(module)["_recorded"] = recorded, followed


def _is_kept(argument: object, attribute: object) -> bool:
    if isinstance(attribute, Scheme):
        return isinstance(argument, Scheme | str)
    if isinstance(argument, list | tuple) and isinstance(attribute, list | tuple | nn.ModuleList):
        return len(argument) == len(attribute) and all(map(_is_kept, argument, attribute))
    is_plain = all(isinstance(each, numbers.Number | str) for each in (argument, attribute))
    return argument is attribute or (is_plain and argument == attribute)


def _copied(value: Any) -> Any:
    """Containers that the caller or the constructor may go on to change, but the same modules."""
    if isinstance(value, list | nn.ModuleList):
        return [_copied(item) for item in value]
    return {k: _copied(item) for k, item in value.items()} if isinstance(value, dict) else value
