"""How an op is declared, and how calling it adds a node to the graph."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np
from numpy import ndarray

from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.graph import Node, Value, describe, to_array

if TYPE_CHECKING:
    from tinygrad_rnn.engine.tensor import Tensor

Rule: TypeAlias = Callable[..., Value]
Options: TypeAlias = dict[str, Any]


def primitive(
    *rules: Rule | None, hint: str = "", pure: bool = True
) -> Callable[[Callable[..., Value]], Primitive]:
    """Declare an op: a function of arrays, with one backward rule for each input.

        @primitive(lambda g, y, x: g * (1 - y * y))
        def tanh(x):
            return np.tanh(x)

    A rule gets the upstream gradient, the output and the inputs, and returns its own input's
    gradient. It is `None` for an input that has none, such as an index. An op on `*inputs` has
    one rule, which returns a gradient for each. Keyword-only arguments are settings, and the
    rules get them too. A rule that is written in ops can be differentiated in its turn.

    `hint` ends the error message when shapes do not fit. An op that draws random numbers or
    checks its input is not `pure`: the compiler must run it every time.
    """
    return lambda forward: Primitive(forward, rules, hint, pure)


class Primitive:
    """An op. Given a Tensor it records itself; given only arrays it is plain NumPy."""

    def __init__(
        self, forward: Callable[..., Value], rules: tuple[Rule | None, ...], hint: str, pure: bool
    ) -> None:
        functools.update_wrapper(self, forward)
        self.name = forward.__name__.lstrip("_")
        self.forward, self.rules, self.hint, self.pure = forward, rules, hint, pure
        parameters = inspect.signature(forward).parameters.values()
        self.variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self.values = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self.settings = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        self.defaults = {k: v for k, v in self.settings.items() if v is not inspect.Parameter.empty}
        if len(rules) != (needed := 1 if self.variadic else len(self.values)):
            raise TypeError(
                f"{self.name} needs {needed} backward rule(s) but has {len(rules)}. Give one for "
                "each positional argument (None if it has no gradient); put settings after a `*`."
            )

    @overload
    def __call__(self, x: Node, /, *args: Value, **options: Any) -> Tensor: ...
    @overload
    def __call__(self, x: Value, y: Node, /, *args: Value, **options: Any) -> Tensor: ...
    @overload
    def __call__(self, *args: Value, **options: Any) -> Value: ...
    def __call__(self, *args: Value, **options: Any) -> Value:
        if options or self.settings or len(args) != len(self.rules):
            args, options = self._bind(args, options)
        # Take the arrays out of the Tensors, compute, and record what was done.
        arrays: list[Value] = []
        tensor = None
        needs_grad = has_arrays = False
        for arg in args:
            if isinstance(arg, Node):
                tensor = arg
                if not needs_grad and arg.requires_grad:
                    needs_grad = self.rules[0 if self.variadic else len(arrays)] is not None
                arg = arg._value
            elif type(arg) not in _PLAIN:
                has_arrays = True
            arrays.append(arg)
        if tensor is None:  # nothing to record
            return self.forward(*[to_array(a) if type(a) is list else a for a in args], **options)
        if has_arrays:  # make them Tensors, and start again
            return self(*[_constant(arg, tensor) for arg in args], **options)

        try:
            value = self.forward(*arrays, **options)
            if type(value) is not ndarray or (value.base is not None and _can_change(value.base)):
                value = to_array(value)
        except (ValueError, IndexError, TypeError) as error:
            raise self._explain(error, args) from error
        result, mode = tensor.wrap(value), modes.current.get()
        result.options = options
        if mode.building_graph:
            result.op, result.inputs, result.arrays = self, args, tuple(arrays)
            result.requires_grad = needs_grad and value.dtype.kind == "f"
        if mode.recorder:
            mode.recorder.op(self, args, options, result)
        return result

    def _bind(self, args: tuple[Value, ...], given: Options) -> tuple[tuple[Value, ...], Options]:
        """Sort a call into values and settings, however the caller spelled it."""
        count = len(self.values)
        if len(args) != count and not self.variadic:
            missing = [given.pop(p.name, p.default) for p in self.values[len(args) :]]
            extra = dict(zip(self.settings, args[count:], strict=False))
            if len(args) - len(extra) > count or any(a is inspect.Parameter.empty for a in missing):
                raise TypeError(f"{self.name} takes {count} value(s) but got {len(args)}")
            args, given = (*args[:count], *missing), dict(**given, **extra)
        for key, setting in given.items():
            if isinstance(setting, Node):
                raise TypeError(
                    f"{self.name}: `{key}` is a setting, so a Tensor there would get no gradient. "
                    "Pass a plain value, or declare it as a positional argument with a rule."
                )
            if isinstance(setting, (ndarray, list)):
                given[key] = setting.copy()
        return args, self.defaults | given

    def _explain(self, error: Exception, inputs: tuple[Value, ...]) -> Exception:
        """NumPy's complaint again, with the op, the user's names and the likely fix."""
        kind = next(k for k in (ValueError, IndexError, TypeError) if isinstance(error, k))
        shown = ", ".join(describe(x) for x in inputs[:6]) + ", ..." * (len(inputs) > 6)
        subject = f"{self.name} of {shown}: " if self.pure else ""
        hint = self.hint if kind is ValueError else ""
        return kind(f"{subject}{str(error).rstrip('. ')}. {hint}".strip())

    def __reduce__(self) -> str:
        return self.forward.__name__  # copied and pickled by name, as a function is

    def __repr__(self) -> str:
        return f"<op {self.name}>"


_PLAIN = frozenset({int, float, bool, type(None)})


def _can_change(memory: Any) -> bool:
    """Whether an op's result is a view into something that it might write to again."""
    return not isinstance(memory, ndarray) or memory.flags.writeable


def _constant(arg: Value, beside: Node) -> Value:
    """Numbers become Python numbers, which never widen float32. Arrays become leaves."""
    if isinstance(arg, Node) or type(arg) in _PLAIN:
        return arg
    array = to_array(arg)
    return array.item() if np.isscalar(arg) else beside.wrap(array)
