"""The methods and operators that make a Tensor behave like a NumPy array. Each calls an op."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tinygrad_rnn.engine.details.conversions import Conversions
from tinygrad_rnn.engine.details.numpy_protocols import call_numpy
from tinygrad_rnn.engine.details.other_spellings import METHODS, Missing, refuse_setting
from tinygrad_rnn.engine.details.updates import in_place
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops import (
    elementwise,
    essentials,
    indexing,
    logic,
    rearranging,
    reductions,
    shapes,
    statistics,
)
from tinygrad_rnn.engine.ops.reductions import Axis
from tinygrad_rnn.engine.primitive import Primitive

if TYPE_CHECKING:
    from tinygrad_rnn.engine.tensor import Tensor

Operator = Callable[[Any, Value], "Tensor"]


def _on_left(op: Primitive) -> Operator:
    """The method behind `tensor - x`."""
    return lambda self, other: op(self, other)


def _on_right(op: Primitive) -> Operator:
    """The method behind `x - tensor`, which Python tries when `x` does not know Tensors."""
    return lambda self, other: op(other, self)


def _in_place(op: Primitive) -> Operator:
    """The method behind `tensor -= x`."""
    return lambda self, other: self._update_in_place(op, other)


def _equality(op: Primitive) -> Operator:
    """The method behind `tensor == x`. Beside `None` or text, Python's own answer stands."""

    def compare(self: Tensor, other: Value) -> Value:
        if other is None or isinstance(other, str):
            return NotImplemented
        return op(self, other)

    return compare


class ArrayMethods(Conversions):
    """What `Tensor` has in common with `np.ndarray`. NumPy's manual describes each method."""

    __slots__ = ()

    # Under `tg.jit`, a subclass takes the place of what the plain call would hold as an array.
    stands_for_array: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> int:
        return self._value.size

    def __len__(self) -> int:
        return len(self._value)

    @property
    def T(self) -> Tensor:
        return shapes.transpose(self)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """Both `t.reshape(2, 3)` and `t.reshape((2, 3))` work."""
        return shapes.reshape(self, shape=shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        """Both `t.transpose(1, 0)` and `t.transpose((1, 0))` work."""
        if len(axes) == 1 and not isinstance(axes[0], int):
            axes = axes[0]
        return shapes.transpose(self, axes=axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        return shapes.swapaxes(self, axis1, axis2)  # type: ignore[no-any-return]

    def squeeze(self, axis: Axis = None, **others: Any) -> Tensor:
        for name in others:
            refuse_setting("squeeze", name, ["axis"])
        return np.squeeze(self, axis)  # type: ignore[return-value]

    def flatten(self, order: str = "C") -> Tensor:
        return shapes.ravel(self, order)  # type: ignore[no-any-return]

    def astype(self, dtype: DTypeLike) -> Tensor:
        return elementwise.astype(self, dtype=dtype)

    def copy(self) -> Tensor:
        return elementwise.identity(self)

    def dot(self, b: Value) -> Tensor:
        return np.dot(self, b)  # type: ignore[no-any-return]

    # An op refuses each of `others` by name, and says how to spell PyTorch's `dim` and `keepdim`.

    def sum(self, axis: Axis = None, keepdims: bool = False, **others: Any) -> Tensor:
        return reductions.sum(self, axis=axis, keepdims=keepdims, **others)

    def mean(self, axis: Axis = None, keepdims: bool = False, **others: Any) -> Tensor:
        return reductions.mean(self, axis=axis, keepdims=keepdims, **others)

    def max(self, axis: Axis = None, keepdims: bool = False, **others: Any) -> Tensor:
        return reductions.max(self, axis=axis, keepdims=keepdims, **others)

    def min(self, axis: Axis = None, keepdims: bool = False, **others: Any) -> Tensor:
        return reductions.min(self, axis=axis, keepdims=keepdims, **others)

    def argmax(self, axis: int | None = None, keepdims: bool = False, **others: Any) -> Tensor:
        return logic.argmax(self, axis=axis, keepdims=keepdims, **others)

    def var(
        self, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False, **others: Any
    ) -> Tensor:
        return statistics.var(self, axis=axis, ddof=ddof, keepdims=keepdims, **others)

    def std(
        self, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False, **others: Any
    ) -> Tensor:
        return statistics.std(self, axis=axis, ddof=ddof, keepdims=keepdims, **others)

    def cumsum(self, axis: int | None = None, **others: Any) -> Tensor:
        return statistics.cumsum(self, axis=axis, **others)

    def repeat(self, repeats: ArrayLike, axis: int | None = None) -> Tensor:
        """NumPy's `repeat`, which copies each element. PyTorch's `repeat` is `tg.tile`."""
        return rearranging.repeat(self, repeats, axis)  # type: ignore[no-any-return]

    def __getitem__(self, key: Any) -> Tensor:
        return indexing.index(self, key)  # type: ignore[no-any-return]

    def __setitem__(self, key: Any, value: Value) -> None:
        raise TypeError(
            "a Tensor cannot be changed in part. Build a new one with tg.stack, tg.concat or "
            "tg.where; to set a parameter's numbers, write `p.data[...] = value`."
        )

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __neg__(self) -> Tensor:
        return elementwise.negative(self)

    def __abs__(self) -> Tensor:
        return elementwise.abs(self)

    def __invert__(self) -> Tensor:
        return logic.invert(self)

    # `Tensor` itself defines `+`, `*` and `@` with the Tensor on the left.
    __sub__ = _on_left(elementwise.subtract)
    __truediv__ = _on_left(elementwise.divide)
    __pow__ = _on_left(elementwise.power)
    __and__ = _on_left(logic.bitwise_and)
    __or__ = _on_left(logic.bitwise_or)
    __lt__ = _on_left(logic.less)
    __le__ = _on_left(logic.less_equal)

    __radd__ = _on_right(elementwise.add)
    __rsub__ = _on_right(elementwise.subtract)
    __rmul__ = _on_right(essentials.hadamard)
    __rtruediv__ = _on_right(elementwise.divide)
    __rpow__ = _on_right(elementwise.power)
    __rmatmul__ = _on_right(essentials.matmul)
    __rand__ = _on_right(logic.bitwise_and)
    __ror__ = _on_right(logic.bitwise_or)
    __gt__ = _on_right(logic.less)
    __ge__ = _on_right(logic.less_equal)

    __iadd__ = _in_place(elementwise.add)
    __isub__ = _in_place(elementwise.subtract)
    __imul__ = _in_place(essentials.hadamard)
    __itruediv__ = _in_place(elementwise.divide)
    __ipow__ = _in_place(elementwise.power)
    __imatmul__ = _in_place(essentials.matmul)
    __iand__ = _in_place(logic.bitwise_and)
    __ior__ = _in_place(logic.bitwise_or)

    __eq__ = _equality(logic.equal)  # type: ignore[assignment]
    __ne__ = _equality(logic.not_equal)  # type: ignore[assignment]
    __hash__ = object.__hash__  # In a set or as a key, a Tensor is still known by its identity.

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in METHODS]

    def _update_in_place(self: Any, op: Primitive, other: Value) -> Tensor:
        return in_place(op, self, other)

    def _call_numpy(self, *call: Any) -> Value:
        return call_numpy(*call)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Value, **options: Any) -> Value:
        return self._call_numpy(ufunc, method, args, options)

    def __array_function__(
        self,
        function: Callable[..., Value],
        types: Sequence[type],
        args: Sequence[Value],
        options: dict[str, Any],
    ) -> Value:
        return self._call_numpy(function, "__call__", args, options)


for _name in METHODS:
    setattr(ArrayMethods, _name, Missing(_name))
