"""Sorting the arguments of a call to an op into inputs and settings."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_rnn.engine.details.arrays import DTYPE_CODES, frozen_copy, to_array
from tinygrad_rnn.engine.details.other_spellings import refuse_setting
from tinygrad_rnn.engine.graph import Node, Value

_MISSING = inspect.Parameter.empty
_PYTHON_VALUES = frozenset({int, float, bool, type(None)})


class Signature:
    """An op's arguments. The positional ones are inputs, and the keyword-only ones are settings."""

    def __init__(self, forward: Callable[..., Value], needs_floats: bool = False) -> None:
        parameters = inspect.signature(forward).parameters.values()
        self.name = forward.__name__.lstrip("_")
        self.needs_floats = needs_floats
        self.variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self.inputs = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self.settings = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        self.takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.defaults = {name: x for name, x in self.settings.items() if x is not _MISSING}

    def bind(
        self, args: tuple[Value, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Value, ...], dict[str, Any]]:
        """The inputs and the settings, with their defaults, however the caller spelled them."""
        if len(args) != len(self.inputs) and not self.variadic:
            args, keywords = self._rearranged(args, keywords)
        if self.needs_floats:
            args = (_as_floats(args[0]), *args[1:])
        if not keywords:
            return args, self.defaults  # Nothing writes to an op's options.
        options = self.defaults.copy()
        for name, setting in keywords.items():
            if name not in self.settings and not self._passes_on(name):
                refuse_setting(self.name, name, self.settings)
            options[name] = self._private(name, setting)
        return args, options

    def _rearranged(
        self, args: tuple[Value, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Value, ...], dict[str, Any]]:
        """Move the inputs that were given by name, and the settings that were given by position."""
        count = len(self.inputs)
        named_inputs = [keywords.pop(p.name, p.default) for p in self.inputs[len(args) :]]
        too_many = len(args) > count + len(self.settings)
        if too_many or any(x is _MISSING for x in named_inputs):
            raise TypeError(f"{self.name} takes {count} value(s) but got {len(args)}")
        positional_settings = dict(zip(self.settings, args[count:], strict=False))
        return (*args[:count], *named_inputs), dict(**keywords, **positional_settings)

    def _passes_on(self, name: str) -> bool:
        """Whether the forward function knows what to do with a keyword that is not a setting."""
        return self.takes_any_keyword or any(p.name == name for p in self.inputs)

    def _private(self, name: str, setting: Any) -> Any:
        """A setting that the caller cannot change before the rules read it."""
        if isinstance(setting, Node):
            raise TypeError(
                f"{self.name}: `{name}` is a setting, so a Tensor there would get no gradient. "
                "Pass a plain value, or declare it as a positional argument with a rule."
            )
        if isinstance(setting, np.ndarray) and setting.dtype.char in DTYPE_CODES:
            return frozen_copy(setting)
        if isinstance(setting, np.ndarray | list):
            return setting.copy()
        return setting


def _as_floats(x: Value) -> Value:
    """NumPy would compute with small integers in float16, or let their differences wrap around."""
    dtype = getattr(x, "dtype", None)
    if dtype is None or dtype.kind == "f":
        return x
    return x.astype(np.result_type(dtype, np.float32))


def lists_as_arrays(inputs: tuple[Value, ...]) -> list[Value]:
    return [to_array(x) if type(x) is list else x for x in inputs]


def arrays_as_leaves(inputs: tuple[Value, ...], tensors: list[Node]) -> tuple[Value, ...]:
    """Inputs that are all Tensors or Python numbers. A Python number never widens float32."""
    return tuple([_as_input(x, tensors) for x in inputs])


def _as_input(x: Value, tensors: list[Value]) -> Value:
    if isinstance(x, Node) or type(x) in _PYTHON_VALUES:
        return x
    array = frozen_copy(x)
    # Under `tg.jit`, the Tensors may all stand for arrays, and then NumPy's own rules apply.
    if np.isscalar(x) and not all(tensor.stands_for_array for tensor in tensors):
        return array.item()
    leaf = tensors[0].wrap(array)
    leaf.origin = "array"
    return leaf
