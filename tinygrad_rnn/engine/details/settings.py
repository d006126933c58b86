"""Settings that NumPy lets a caller write in many ways, as plain numbers and nested tuples."""

from typing import Any

import numpy as np

from tinygrad_rnn.engine.graph import Node


def numbers(setting: Any, name: str, op: str) -> Any:
    """A number or nested tuples of numbers, which the caller cannot change afterwards."""
    if isinstance(setting, Node):
        raise TypeError(
            f"{op}: `{name}` is a setting, so it cannot be a Tensor or, under tg.jit, an argument "
            "that changes from call to call. Pass plain numbers."
        )
    if isinstance(setting, np.ndarray | np.generic):
        setting = setting.tolist()
    if isinstance(setting, tuple | list | range):
        return tuple(numbers(part, name, op) for part in setting)
    if not isinstance(setting, int | float):
        raise TypeError(f"{op}: `{name}` must be a number or a list of them, not {setting!r}")
    return setting


def whole_numbers(setting: Any, name: str, op: str) -> Any:
    """The same, for a setting that counts elements."""
    found = numbers(setting, name, op)
    if np.size(found) and np.asarray(found).dtype.kind != "i":
        raise TypeError(f"{op}: `{name}` must hold whole numbers, not {setting!r}")
    return found


def counts(setting: Any, name: str, op: str) -> Any:
    """The same, for a setting that must not be negative either."""
    found = whole_numbers(setting, name, op)
    if np.min(found, initial=0) < 0:
        raise ValueError(f"{op}: `{name}` must be at least 0, not {setting!r}")
    return found
