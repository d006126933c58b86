"""A function with example inputs. It is built from source, so what it prints is what it ran."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import tinygrad_rnn as tg
from tinygrad_rnn import nn
from tinygrad_rnn.engine.graph import Array, value_of
from tinygrad_rnn.engine.trees import Tree


class Case:
    """A function and inputs for it. Call it as `case(*case.inputs)`; `case.f` is the function.

    `expression` gives the function once `setup` has run. Both may use np, tg, nn and `names`.

    >>> case = Case("lambda x: 2 * x", [np.array([1.0, 2.0])])
    >>> case(*case.inputs)
    array([2., 4.])
    >>> case
    gradcheck(lambda x: 2 * x, np.array([1.0, 2.0]))
    """

    def __init__(
        self,
        expression: str,
        inputs: Sequence[Tree],
        setup: str = "",
        names: Mapping[str, object] | None = None,
    ) -> None:
        self.expression = expression
        self.inputs = tuple(inputs)
        self.setup = setup
        namespace: dict[str, Any] = {"np": np, "tg": tg, "nn": nn}
        namespace.update(names or {})
        exec(setup, namespace)
        self.f = eval(expression, namespace)

    def __call__(self, *inputs: Tree) -> Tree:
        return self.f(*inputs)

    def input_sources(self) -> list[str]:
        return [literal(x) for x in self.inputs]

    def code(self, *options: str) -> str:
        """The source of a gradcheck of this case."""
        arguments = ", ".join([self.expression, *self.input_sources(), *options])
        return f"{self.setup}\ngradcheck({arguments})".lstrip()

    def __repr__(self) -> str:
        return self.code()


def literal(x: Tree) -> str:
    """Python source that gives this value."""
    x = value_of(x)
    if isinstance(x, np.ndarray):
        return _array_literal(x)
    if isinstance(x, dict):
        items = ", ".join(f"{key!r}: {literal(value)}" for key, value in x.items())
        return "{" + items + "}"
    if not isinstance(x, tuple | list):
        return repr(x)
    items = ", ".join(map(literal, x))
    if isinstance(x, list):
        return f"[{items}]"
    if hasattr(x, "_fields"):  # It is a named tuple.
        return f"{type(x).__name__}({items})"
    if len(x) == 1:
        return f"({items},)"
    return f"({items})"


def _array_literal(x: Array) -> str:
    """The source keeps the array's layout in memory, on which a fault may depend."""
    if x.size == 0 and x.dtype.kind == "f":
        return f"np.zeros({x.shape})"
    if x.size == 0:
        return f"np.zeros({x.shape}, np.{x.dtype})"
    if x.ndim and x.strides[0] < 0 and len(x) > 1:
        return f"tg.Tensor({_array_literal(x[::-1])})[::-1]"
    if x.flags.f_contiguous and not x.flags.c_contiguous:
        return f"np.array({x.T.tolist()}).T"
    return f"np.array({x.tolist()})"
