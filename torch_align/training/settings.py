"""A LightningModule's arguments as JSON, for its checkpoints."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

_CLASS = "class"


def encode_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """Each one as text. Of an object that JSON cannot hold, only its class's name is kept."""

    def plain(value: Any) -> Any:
        if hasattr(value, "tolist"):
            return value.tolist()
        names = [field.name for field in fields(value)] if is_dataclass(value) else []
        return {_CLASS: type(value).__name__} | {name: getattr(value, name) for name in names}

    return {name: json.dumps(value, default=plain) for name, value in settings.items()}


def decode_setting(name: str, text: str, classes: Iterable[type]) -> Any:
    """What one was before `encode_settings`. Only these dataclasses are called."""
    known = {cls.__name__: cls for cls in classes}

    def make(values: dict[str, Any]) -> Any:
        if (kind := values.pop(_CLASS)) not in known:
            raise ValueError(f"its {name} holds a {kind}: pass `{name}=` too")
        return known[kind](**values)

    return json.loads(text, object_hook=make)
