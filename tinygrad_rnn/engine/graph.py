"""The record that running a model leaves. Everything else only reads it."""

from __future__ import annotations

import itertools
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from tinygrad_rnn.engine.primitive import Primitive
    from tinygrad_rnn.engine.tensor import Tensor

Array: TypeAlias = np.ndarray[tuple[int, ...], np.dtype[Any]]
Value: TypeAlias = Any  # a Tensor, an array or a number: ops and rules take all three

serials = itertools.count()


class Node:
    """A value and how it was made. `Tensor` adds the operators."""

    __slots__ = (
        *("_value", "_grad", "requires_grad", "op", "inputs", "arrays", "options"),
        *("name", "step", "modules", "serial", "updated", "__weakref__"),
    )

    _value: Array  # read-only; a leaf is updated by giving it another array
    _grad: Array | None
    requires_grad: bool
    op: Primitive | None  # None on a leaf
    inputs: tuple[Value, ...]  # the op's arguments: Tensors and Python numbers
    arrays: tuple[Value, ...]  # their values when the op ran
    options: dict[str, Any]  # the op's keyword arguments
    name: str | None
    step: int | None
    modules: tuple[Any, ...]  # the modules it was made in, outermost first
    serial: int  # counts up, so a node always comes after its inputs
    updated: int  # where the count stood when it got its present value

    @staticmethod
    def wrap(value: Array) -> Tensor:
        """A leaf around an array that nobody else holds, without copying it."""
        raise NotImplementedError


def history(output: Tensor, *, needing_grad: bool = False, since: int = 0) -> list[Tensor]:
    """`output` and every tensor behind it, once each, in the order they were made.

    A loop and not a recursion: an unrolled network is deeper than Python's stack.
    """
    seen: set[Node] = {output}
    found: list[Any] = [output]
    for node in found:
        for source in node.inputs:
            if isinstance(source, Node) and source not in seen:
                seen.add(source)
                if source.serial >= since and (source.requires_grad or not needing_grad):
                    found.append(source)
    return sorted(found, key=attrgetter("serial"))


def freeze(array: Array) -> Array:
    array.setflags(False)  # type: ignore[call-arg]  # write=False takes twice as long
    return array


def value_of(x: Value) -> Value:
    """The array inside a Tensor; anything else as it is."""
    return x._value if isinstance(x, Node) else x


def describe(x: Value) -> str:
    """A value as an error message names it, such as `W (4, 3)`."""
    if not isinstance(x, Node | np.ndarray):
        return repr(x)
    return f"{getattr(x, 'name', None) or 'a tensor of shape'} {value_of(x).shape}"


def to_array(data: Any, dtype: Any = None) -> Array:
    """A private copy of a user's numbers, so that their later writes cannot reach the graph."""
    array = np.array(data, dtype=dtype)
    if array.dtype.kind not in "biu" and array.dtype.char not in "fd":
        raise TypeError(
            f"a Tensor holds booleans, integers, float32 or float64, but this "
            f"{type(data).__name__} holds {array.dtype}. Convert it first."
        )
    return array
