"""A function with example inputs. It is built from source, so what it prints is what it ran."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import tinygrad_rnn as tg
from tinygrad_rnn import nn
from tinygrad_rnn.engine.graph import value_of


class Case:
    """Call it as `case(*case.inputs)`. `case.f` is the bare function.

    `expression` gives the function once `setup` has run. Both may use np, tg, nn and `names`.
    """

    def __init__(
        self, expression: str, inputs: Sequence[Any], setup: str = "", names: Mapping[str, Any] = {}
    ) -> None:
        self.expression, self.inputs, self.setup = expression, tuple(inputs), setup
        namespace = {"np": np, "tg": tg, "nn": nn, **names}
        exec(setup, namespace)
        self.f = eval(expression, namespace)

    def __call__(self, *inputs: Any) -> Any:
        return self.f(*inputs)

    def code(self, *options: str) -> str:
        """The source of a gradcheck of this case."""
        arguments = ", ".join([self.expression, *map(literal, self.inputs), *options])
        return f"{self.setup}\ngradcheck({arguments})".lstrip()

    __repr__ = code


def literal(x: Any) -> str:
    """Source for a value. An array keeps its layout in memory, on which a fault may depend."""
    x = value_of(x)
    if isinstance(x, tuple):
        return f"({', '.join(map(literal, x))}{',' * (len(x) == 1)})"
    if not isinstance(x, np.ndarray):
        return repr(x)
    if not x.size:
        return f"np.zeros({x.shape}{'' if x.dtype.kind == 'f' else f', np.{x.dtype}'})"
    if x.ndim and x.strides[0] < 0 and len(x) > 1:
        return f"tg.Tensor({literal(x[::-1])})[::-1]"
    transposed = x.flags.f_contiguous and not x.flags.c_contiguous
    return f"np.array({x.T.tolist()}).T" if transposed else f"np.array({x.tolist()})"


def name_of(f: Any, fallback: str) -> str:
    """What source should call a user's function."""
    name = getattr(f, "__name__", "")
    return name if name.isidentifier() else fallback
