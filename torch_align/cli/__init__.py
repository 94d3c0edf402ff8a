"""The `torch-align` command.

Each subcommand is a module with `add_arguments(parser)` and `run(options)`. So that `--help` is
instant, it imports PyTorch only in `run`. The exception is `fit`, whose parser is Lightning's.
"""

import argparse
import gc
import importlib
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

_COMMANDS = {
    "predict": "find the landmarks in pictures and videos",
    "label": "label pictures with a teacher, to train a faster model on",
    "learn": "learn the points of things that are not faces, with no config",
    "fit": "train a model from a config",
    "update": "teach a model more faces, in seconds",
    "adapt": "make a model of your own points on a face, in seconds",
    "evaluate": "score a model on labelled faces",
    "export": "write a model for another library",
}


class Terminated(KeyboardInterrupt):
    """SIGTERM, raised as Ctrl-C is, so that open files are finished."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand.

    Args:
        arguments: The words after `torch-align`. Default: those of the process.

    Returns:
        The status: 0, 1 if any input was refused, 130 after Ctrl-C, or 143 after SIGTERM.
        Bad usage exits with 2.
    """
    try:
        with _sigterm_as_interrupt():
            return _run(list(sys.argv[1:] if arguments is None else arguments))
    except (OSError, ValueError) as error:
        _report(str(error), error)
        return 1
    except KeyboardInterrupt as error:
        _report("interrupted; no file was left half written", error)
        return 128 + (signal.SIGTERM if isinstance(error, Terminated) else signal.SIGINT)


def _run(arguments: list[str]) -> int:
    shared = argparse.ArgumentParser("torch-align", add_help=False, allow_abbrev=False)
    shared.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="first run this module or .py file, which registers your own parts; may be repeated",
    )
    if arguments[:1] == ["fit"]:
        options, others = shared.parse_known_args(arguments)
        fit = _import_quickly("torch_align.cli.fit")
        _import_users_modules(options.imports)
        return fit.run(others)

    parser = argparse.ArgumentParser("torch-align", description="Find facial landmarks.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, parents=[shared])
        if name != "fit":
            command = importlib.import_module(f"torch_align.cli.{name}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    options = parser.parse_args(arguments)
    _import_quickly("torch_align.inference.loader")
    _import_users_modules(options.imports)
    return options.run(options)


def _import_quickly(name: str) -> ModuleType:
    if name in sys.modules:
        return sys.modules[name]
    # Imports make objects that last, and searching them for garbage takes half a second in all.
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _import_users_modules(names: list[str]) -> None:
    """A file is imported by its name too, so that configs and spawned workers can find it."""
    for given in names:
        file = Path(given).expanduser().absolute() if given.endswith(".py") else None
        folder, name = (file.parent, file.stem) if file else (Path.cwd(), given)
        missing = f"--import takes a module's name or a .py file, and {given!r} was not found"
        if not (file.is_file() if file else all(name.split("."))):
            raise ValueError(missing)
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
        try:
            module = None if file and "." in name else importlib.import_module(name)
        except ModuleNotFoundError as error:
            is_itself = f"{name}.".startswith(f"{error.name}.")
            raise ValueError(missing if is_itself else f"--import {given}: {error}") from None
        if file and Path(getattr(module, "__file__", None) or "").resolve() != file.resolve():
            raise ValueError(f"--import {given}: {name!r} names another module; rename the file")


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    last = -float("inf")

    def interrupt(*_: object) -> None:
        nonlocal last
        # `timeout` sends the signal twice, and the second must not cut the closing short.
        if time.monotonic() > last + 1:
            last = time.monotonic()
            raise Terminated

    if threading.current_thread() is not threading.main_thread():  # Only that one has signals.
        yield
        return
    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _report(message: str, error: BaseException) -> None:
    for line in (message, *getattr(error, "__notes__", ())):
        print(f"torch-align: {line}", file=sys.stderr)
